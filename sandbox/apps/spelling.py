"""Compare text as people type it: without regard to case, accents, curly quotes or line wrapping."""

import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f]")

# Unicode does not decompose these into a plain character and an accent.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "'")
)


def fold(text: str) -> str:
    """Return the form in which two texts are compared."""
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return " ".join(unicodedata.normalize("NFC", unaccented).translate(_PLAIN).split())


def fold_name(name: str) -> str:
    """Fold a person's name, so that "Okafor, Jane" equals "Jane Okafor"."""
    family, _, given = name.partition(",")
    return fold(f"{given} {family}")
