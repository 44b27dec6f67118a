"""Finding a suite's files as macOS and Windows would, where many suites are written."""

import os
import unicodedata
from pathlib import Path


def as_text(name: str) -> str:
    """A file's name in a form that can be stored: a byte that is not UTF-8 is spelt out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def as_typed(name: str) -> str:
    """A file's name with its accents as they are typed. macOS may store each as a character of its own."""
    return unicodedata.normalize("NFC", as_text(name))


def as_saved(folder: Path, relative: str) -> Path:
    """`folder / relative`, where a name that does not exist gives way to the only one that differs just in case."""
    path = folder
    for name in relative.split("/"):
        alike = [] if exists(path / name) else _alike(path, name)
        path = alike[0] if len(alike) == 1 else path / name
    return path


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this does not raise for a name that is too long to exist."""
    return os.path.exists(path)  # noqa: PTH110


def _alike(folder: Path, name: str) -> list[Path]:
    if not exists(folder):
        return []
    wanted = unicodedata.normalize("NFC", name).casefold()
    return [entry for entry in folder.glob("*") if as_typed(entry.name).casefold() == wanted]
