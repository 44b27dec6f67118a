"""One text as editors, shells and Windows save it."""

import pytest

READABLE = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
}
NOT_UTF_8 = {
    "utf-16": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
}


def saved_as(ways):
    """Gives the test `save`, which turns a text into a file's bytes."""
    return pytest.mark.parametrize("save", ways.values(), ids=list(ways))
