"""Paths on this machine: those that a user types, and those of the programs that run inside sandboxes."""

import os
import sys
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import unquoted

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1023 if sys.platform == "darwin" else 4095


def user_path(text: str) -> Path:
    """Strip quotes from a typed path, expand a leading `~` and make the path absolute.

    The path need not exist, and links are not resolved. Raises InputError if no file could have this path.
    """
    text = unquoted(text)
    if not text:
        raise InputError("The path is empty. Give the path of a file or a folder.")
    if "\0" in text:
        raise InputError(f"The path {text[:200]!r} contains a NUL character. Remove it.")

    try:
        path = Path(text)
        if text.startswith("~"):  # Path drops a leading "./", so it would also expand "./~name".
            path = path.expanduser()
        path = path.absolute()
        _check_length(path)
    except UnicodeEncodeError:
        raise InputError(f"The path {text[:200]!a} is not valid Unicode. Type it again.") from None
    except RuntimeError:
        prefix = Path(text).parts[0][:200]
        raise InputError(
            f"The path starts with {prefix!r}, which means a user's home folder, but there is no such user. "
            f"Start it with '~/' for your own home folder, or with './' if {prefix!r} is the name of a file or folder."
        ) from None
    return path


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this does not raise for a name that is too long, or a link that cannot be followed."""
    return os.path.exists(path)  # noqa: PTH110


def repository_of(path: Path) -> Path | None:
    """Return the top folder of the git repository that holds a path. Links are not resolved."""
    for folder in (path, *path.parents):
        if exists(folder / ".git"):
            return folder
    return None


def guest_source(module_file: str, name: str) -> str:
    """Read a program that runs inside sandboxes, from the `guest` folder beside a module. It is never imported."""
    return (Path(module_file).parent / "guest" / name).read_text(encoding="utf-8")


def _check_length(path: Path) -> None:
    if os.path.lexists(path):  # Some file systems count characters, and so allow more bytes.
        return

    for name in path.parts:
        size = len(os.fsencode(name))
        if size > MAX_NAME_BYTES:
            raise InputError(
                f"The file name that starts with {name[:40]!r} is too long: it has {size} bytes, "
                f"and the limit is {MAX_NAME_BYTES}. Use a shorter name."
            )

    size = len(os.fsencode(path))
    if size > MAX_PATH_BYTES:
        raise InputError(
            f"The path that starts with {str(path)[:40]!r} is too long: it has {size} bytes, "
            f"and the limit is {MAX_PATH_BYTES}. Use a shorter path."
        )
