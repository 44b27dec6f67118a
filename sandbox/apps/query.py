"""The search syntax that mail, events and contacts share.

Terms side by side must all match. OR binds more tightly, so `a b OR c` means `a (b OR c)`.
"""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import one_line

MAX_DEPTH = 20

Test = Callable[[Json], bool]

_OPERATOR = r"(?!re:|fwd?:)[a-z_]+:(?!//)"
_TOKEN = re.compile(
    rf"""
      "[^"]*" | '[^']+'(?![^\s)}}])  # A phrase.
    | -(?=[^\s)}}-])                 # A minus in front of a term.
    | {_OPERATOR}
    | [^\s"(){{}}]+ | \S
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CLOSING = {"(": ")", "{": "}"}
_OR = ("OR", "|", "||")
_AND = ("AND", "&&")
_USUAL_ELSEWHERE = ("has", "filename", "category", "newer_than", "older_than", "larger", "smaller")
_CURLY_QUOTES = re.compile("[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}]")

_ACCENTS = re.compile("[\u0300-\u036f]")

# Unicode does not decompose these into a plain character and an accent.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "'")
)


@dataclass(frozen=True)
class Term:
    """A word or a phrase, with the operator that applies to it, if any."""

    operator: str = ""
    value: str = ""
    is_phrase: bool = False
    is_negated: bool = False
    """Whether it stands under a minus. The parser applies the negation."""


def read_query(query: str, operators: Collection[str], test_for: Callable[[Term], Test]) -> Test:
    """Turn a query into one test, using `test_for` for each term. Raises InputError."""
    return _Parser(query, operators, test_for).group(Term(), "", depth=0)


def read_text_query(query: str, text_of: Callable[[Json], str]) -> Test:
    """Turn a query that has no operators into a test of an item's text. Raises InputError."""
    return read_query(query, (), lambda term: contains(term.value, text_of))


def contains(value: str, text_of: Callable[[Json], str]) -> Test:
    wanted = fold(value)
    return lambda item: wanted in fold(text_of(item))


def fold(text: str) -> str:
    """Normalise text, so that it compares without regard to case, accents, curly quotes or line wrapping."""
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return one_line(unicodedata.normalize("NFC", unaccented).translate(_PLAIN))


def fold_name(name: str) -> str:
    """Fold a person's name, so that "Okafor, Jane" equals "Jane Okafor"."""
    family, _, given = name.partition(",")
    return fold(f"{given} {family}")


class _Parser:
    """A recursive descent parser. `outer` carries the operator and the negation that apply to a whole group."""

    def __init__(self, query: str, operators: Collection[str], test_for: Callable[[Term], Test]) -> None:
        self._query = _CURLY_QUOTES.sub('"', query)
        self._tokens = list(_TOKEN.finditer(self._query))
        self._operators, self._test_for = operators, test_for

    def group(self, outer: Term, closing: str, depth: int) -> Test:
        tests: list[Test] = []
        while self._next() != closing:
            if not self._tokens:
                raise InputError(f"The search lacks a closing {closing}. Add it.")
            if tests and self._next() in _AND:
                self._tokens.pop(0)
            tests.append(self._alternatives(outer, depth))

        if closing:
            self._tokens.pop(0)
        combine = any if closing == "}" else all
        return lambda item: combine(test(item) for test in tests)

    def _next(self) -> str:
        return self._tokens[0][0] if self._tokens else ""

    def _alternatives(self, outer: Term, depth: int) -> Test:
        tests = [self._term(outer, depth)]
        while self._next() in _OR:
            self._tokens.pop(0)
            tests.append(self._term(outer, depth))
        return lambda item: any(test(item) for test in tests)

    def _term(self, outer: Term, depth: int) -> Test:
        text = self._next()
        if depth > MAX_DEPTH:
            raise InputError(f"The search is nested more than {MAX_DEPTH} levels deep. Simplify it.")
        if text == '"':
            raise InputError('The search lacks a closing ". Add it.')
        if text in ("", *_CLOSING.values(), *_OR, *_AND):
            place = f"before {text}" if text else "at its end"
            raise InputError(f"The search lacks a word {place}. Add one, or put plain text in double quotes.")

        end = self._tokens.pop(0).end()
        is_attached = bool(self._query[end : end + 1].strip())
        if text in _CLOSING:
            return self.group(outer, _CLOSING[text], depth + 1)
        if text == "NOT" or (text == "-" and is_attached):
            test = self._term(replace(outer, is_negated=not outer.is_negated), depth + 1)
            return lambda item: not test(item)
        if self._is_operator(text, is_attached):
            return self._term(replace(outer, operator=text[:-1].lower()), depth + 1)

        if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            return self._test_for(replace(outer, value=text[1:-1], is_phrase=True))
        # A word matches any part of the text, so a wildcard at its edge adds nothing.
        return self._test_for(replace(outer, value=text.strip("*,") or text))

    def _is_operator(self, text: str, is_attached: bool) -> bool:
        """Whether a token is a known operator. An unknown one is refused, unless a space follows it as in prose."""
        if not re.fullmatch(_OPERATOR, text, re.IGNORECASE):
            return False
        if text[:-1].lower() in self._operators:
            return True
        if not is_attached and text[:-1].lower() not in _USUAL_ELSEWHERE:
            return False

        known = ", ".join(["words", "phrases", "OR", *(f"{operator}:" for operator in self._operators)])
        raise InputError(
            f"This search has no operator {text!r}. It takes {known} and a minus. "
            "To find that text, put it in double quotes."
        )
