"""Files on this host, read into a tree."""

import os
from pathlib import Path

from .errors import InputError
from .files import Blobs, Entry, Tree
from .limits import ARCHIVE_MEMBERS, ASSET_BYTES, check_size

_NOT_SOURCE = {".git", ".venv", "venv", "node_modules", "__pycache__", ".env", ".DS_Store"}


def read_file(file: Path, blobs: Blobs) -> Entry:
    size = check_size(file, ASSET_BYTES)
    with file.open("rb") as content:
        return Entry(
            digest=blobs.put(content), size=size, mode=0o755 if file.stat().st_mode & 0o100 else 0o644
        )


def read_checkout(path: Path, blobs: Blobs) -> Tree:
    """One file, or a folder less its history, its installed packages and its `.env`. Links stay links."""
    if path.is_file():
        return {path.name: read_file(path, blobs)}
    if not path.is_dir():
        raise InputError(f"There is nothing at {path}. Correct the path in config.toml.")

    found: list[Path] = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name not in _NOT_SOURCE]
        found += [Path(folder, name) for name in [*folders, *files] if name not in _NOT_SOURCE]
        if len(found) > ARCHIVE_MEMBERS:
            raise InputError(
                f"{path} holds more than {ARCHIVE_MEMBERS} files. Point at a wheel or a smaller folder."
            )

    return {
        file.relative_to(path).as_posix(): (
            Entry(kind="link", target=str(file.readlink())) if file.is_symlink() else read_file(file, blobs)
        )
        for file in found
        if file.is_symlink() or file.is_file()
    }
