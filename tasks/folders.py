"""Files on this host, read into a tree. Links stay links."""

import os
import shutil
from collections.abc import Set
from pathlib import Path

from .common.errors import InputError
from .common.files import FOLDER, Blobs, Entry, Tree
from .common.limits import ARCHIVE_MEMBERS, ASSET_BYTES, check_size

_NEVER_MEANT = frozenset({".DS_Store"})
LITTER = _NEVER_MEANT | {"__pycache__"}
"""What Python, pip and the Finder leave in a folder. It would change a task's hash."""

_NOT_SOURCE = LITTER | {".git", ".venv", "venv", "node_modules", ".env"}


def read_file(file: Path, blobs: Blobs) -> Entry:
    size = check_size(file, ASSET_BYTES)
    with file.open("rb") as content:
        return Entry(
            digest=blobs.put(content), size=size, mode=0o755 if file.stat().st_mode & 0o100 else 0o644
        )


def read_folder(path: Path, blobs: Blobs, skip: Set[str] = _NEVER_MEANT) -> Tree:
    """Empty if there is no such folder."""
    found: list[Path] = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name not in skip]
        found += [Path(folder, name) for name in [*folders, *files] if name not in skip]
        if len(found) > ARCHIVE_MEMBERS:
            raise InputError(f"{path} holds more than {ARCHIVE_MEMBERS} files. Pack some into an archive.")

    tree: Tree = {}
    for file in sorted(one for one in found if not _is_cache(one)):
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


def _is_cache(path: Path) -> bool:
    """Bytecode whose source is there too. Without its source, it may be what a task is about."""
    source = path.parent.parent / f"{path.name.partition('.')[0]}.py"
    return path.name == "__pycache__" or (path.parent.name == "__pycache__" and source.exists())


def read_checkout(path: Path, blobs: Blobs) -> Tree:
    """One file, or a folder's files less its history, its installed packages and its `.env`."""
    if path.is_file():
        return {path.name: read_file(path, blobs)}
    if not path.is_dir():
        raise InputError(f"There is nothing at {path}. Correct the path in config.toml.")
    return {name: entry for name, entry in read_folder(path, blobs, _NOT_SOURCE).items() if entry != FOLDER}


def write_folder(tree: Tree, blobs: Blobs, path: Path, *, with_links: bool = False) -> None:
    """Links are left out unless asked for, and even then if they lead out of `path`."""
    for name, entry in tree.items():
        file = path / name
        (file if entry.kind == "folder" else file.parent).mkdir(parents=True, exist_ok=True)
        if entry.kind == "file":
            with blobs.open(entry.digest) as content, file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            file.chmod(entry.mode | 0o600)

    links = {path / name: entry.target for name, entry in tree.items() if with_links and entry.kind == "link"}
    for link, target in links.items():
        link.symlink_to(target)
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(path.resolve())]:
        link.unlink()
