"""Finding a suite's files as macOS and Windows would, where many suites are written."""

import os
import unicodedata
from pathlib import Path

from pawbench_mcp.tasks.common.paths import exists


def as_text(name: str) -> str:
    """Make a file name safe to store, by escaping any byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def as_typed(name: str) -> str:
    """Normalise a file name to NFC, the form that keyboards give. macOS may store accents as separate characters."""
    return unicodedata.normalize("NFC", as_text(name))


def as_saved(folder: Path, relative: str) -> Path:
    """Return `folder / relative`, with a missing name replaced by the only one that differs just in case."""
    path = folder
    for name in relative.split("/"):
        path = _child(path, name)
    return path


def folder_above_tasks(task: Path) -> Path | None:
    """Return the parent of the `tasks` folder that holds a task, directly or within two category folders."""
    for folder in task.parents[:3]:
        if folder.name.lower() == "tasks":
            return folder.parent
    return None


def _child(folder: Path, name: str) -> Path:
    exact = folder / name
    if exists(exact) or not exists(folder):
        return exact
    wanted = unicodedata.normalize("NFC", name).casefold()
    matches = [entry for entry in folder.glob("*") if as_typed(entry.name).casefold() == wanted]
    return matches[0] if len(matches) == 1 else exact
