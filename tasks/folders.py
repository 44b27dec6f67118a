"""Files on this host, read into a tree. Links stay links."""

import os
import shutil
from collections.abc import Set
from pathlib import Path

from .errors import InputError
from .files import FOLDER, Blobs, Entry, Tree
from .limits import ARCHIVE_MEMBERS, ASSET_BYTES, check_size

LITTER = frozenset({"__pycache__", ".DS_Store"})
_NOT_SOURCE = LITTER | {".git", ".venv", "venv", "node_modules", ".env"}


def read_file(file: Path, blobs: Blobs) -> Entry:
    size = check_size(file, ASSET_BYTES)
    with file.open("rb") as content:
        return Entry(
            digest=blobs.put(content), size=size, mode=0o755 if file.stat().st_mode & 0o100 else 0o644
        )


def read_folder(path: Path, blobs: Blobs, skip: Set[str] = LITTER) -> Tree:
    """Empty if there is no such folder."""
    found: list[Path] = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name not in skip]
        found += [Path(folder, name) for name in [*folders, *files] if name not in skip]
        if len(found) > ARCHIVE_MEMBERS:
            raise InputError(f"{path} holds more than {ARCHIVE_MEMBERS} files. Pack some into an archive.")

    tree: Tree = {}
    for file in sorted(found):
        name = file.relative_to(path).as_posix()
        if name != os.fsencode(name).decode(errors="replace"):
            raise InputError(f"The name {name!a} is not UTF-8. Rename the file, or pack it into an archive.")
        if file.is_symlink():
            tree[name] = Entry(kind="link", target=str(file.readlink()))
        elif file.is_file():
            tree[name] = read_file(file, blobs)
        elif file.is_dir():
            tree[name] = FOLDER
    return tree


def read_checkout(path: Path, blobs: Blobs) -> Tree:
    """One file, or a folder's files less its history, its installed packages and its `.env`."""
    if path.is_file():
        return {path.name: read_file(path, blobs)}
    if not path.is_dir():
        raise InputError(f"There is nothing at {path}. Correct the path in config.toml.")
    return {name: entry for name, entry in read_folder(path, blobs, _NOT_SOURCE).items() if entry != FOLDER}


def write_folder(tree: Tree, blobs: Blobs, path: Path) -> None:
    """Links are left out, since one from a sandbox or a suite could lead anywhere on this host."""
    for name, entry in tree.items():
        file = path / name
        (file if entry.kind == "folder" else file.parent).mkdir(parents=True, exist_ok=True)
        if entry.kind == "file":
            with blobs.open(entry.digest) as content, file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            file.chmod(entry.mode | 0o600)
