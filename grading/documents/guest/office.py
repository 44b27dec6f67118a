"""What Word, Excel and PowerPoint files have in common: a ZIP archive of XML parts."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from typing import Any

from .preview import CannotConvertError, Preview

MAX_UNPACKED_MB = 256

# The text that stands for an empty element, by its local name.
_SYMBOLS = {"br": " ", "cr": " ", "noBreakHyphen": "-", "pic": "[picture]", "chart": "[chart]"}

# How text boxes and the parts of an equation are written on one line.
_TEMPLATES = {
    "num": "({})",
    "den": "/({})",
    "sup": "^({})",
    "sub": "_({})",
    "rad": "root({})",
    "d": "({})",
    "txbxContent": " [text box: {}] ",
}


def inspect_archive(path: str, preview: Preview) -> None:
    """Refuse an archive that is too large when unpacked, and note what a text preview cannot show."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
    if sum(part.file_size for part in parts) > MAX_UNPACKED_MB * 1024 * 1024:
        raise CannotConvertError(f"it unpacks to more than {MAX_UNPACKED_MB} MB")

    charts = sum(bool(re.search(r"/charts/chart[^/]*\.xml$", part.filename)) for part in parts)
    pictures = sum("/media/" in part.filename for part in parts)
    preview.notes.append("Converted to text, without its formatting and layout.")
    if charts or pictures:
        preview.notes.append(f"cut: its charts ({charts}) and pictures ({pictures}) were not rendered.")


def text_of(element: Any) -> str:
    """Return the text in an XML element. Unlike the libraries' `text`, it includes equations and insertions."""
    name = local_name(element)
    if name == "t":
        return element.text or ""
    if name in _SYMBOLS:
        return _SYMBOLS[name]
    if name == "tab":
        return "\t"
    if name == "Fallback" or name.endswith("Pr"):  # A second copy for old programs, or formatting.
        return ""

    inner = "".join(text_of(child) for child in element)
    if name == "p":
        return inner + " "
    if inner and name in _TEMPLATES:
        return _TEMPLATES[name].format(inner.strip())
    return inner


def local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def table_row(cells: Iterable[object]) -> str:
    texts = [" ".join(str(cell).split()) for cell in cells]
    return "| " + " | ".join(texts) + " |"
