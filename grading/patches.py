"""Reading the unified diffs in a text, such as a reference solution that applies one."""

import re
from typing import NamedTuple

_HUNKS_OF_A_FILE = re.compile(
    r"^\+\+\+ .*\n((?:[-+ @\\].*\n?|\r?\n)*?)(?=^--- |^[^-+ @\\\r\n]|\Z)", re.MULTILINE
)


class PatchedFile(NamedTuple):
    """The lines have no white space around them."""

    added: list[str]
    removed: list[str]


def patched_files(text: str) -> list[PatchedFile]:
    files: list[PatchedFile] = []
    for hunks in _HUNKS_OF_A_FILE.findall(text):
        lines = hunks.split("\n")
        added = [line[1:].strip() for line in lines if line.startswith("+")]
        removed = [line[1:].strip() for line in lines if line.startswith("-")]
        files.append(PatchedFile(added, removed))
    return files
