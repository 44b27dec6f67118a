"""What the cache folder holds. The user may keep other files there, so ours are known by their exact layout."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

# MERGED
# One thing that takes space, as it is found in the cache folder or on the Docker engine.


Kind = Literal["folder", "downloads", "leftover", "volume", "image"]


@dataclass(frozen=True)
class CacheEntry:
    kind: Kind
    name: str
    size_bytes: int | None
    made_at: float
    remove: Callable[[], None]
    key: str = ""
    """Its key in the record of uses. It is empty for what only an install uses."""
    is_labelled: bool = False
    """A label says that it was made for this cache folder."""
    obstacle: str = ""
    """Why it must stay, whatever the record says."""


TOOLKIT_KEY = re.compile(r".+-(linux|osx)-(64|aarch64|arm64)-[0-9a-f]{10}")
"""The form that `Toolkit.key` gives."""

_DOWNLOAD = re.compile(r"packages|shards-v\d+|[0-9a-f]{8}\.[\w.-]+")
"""What rattler keeps: the packages, and the index of each channel."""


def find_in_folder(cache: Path, *, is_installing: bool) -> list[CacheEntry]:
    """Does blocking I/O."""
    if not (cache / "receipts").is_dir():  # Every install makes this first.
        return []

    found: list[CacheEntry] = []
    for folder in _real_folders(cache.glob("toolkits/*")):
        if TOOLKIT_KEY.fullmatch(folder.name):
            # Without its receipt, an installation that is half removed is never used.
            receipt = cache / "receipts" / folder.name
            found.append(_found("folder", f"toolkits/{folder.name}", [receipt, folder], key=folder.name))

    obstacle = "an install or a build is under way" if is_installing else ""
    if downloads := [path for path in cache.glob("conda/*") if _DOWNLOAD.fullmatch(path.name)]:
        found.append(_found("downloads", "conda", downloads, obstacle=obstacle))
    for folder in _real_folders(cache.glob("tmp????????")):
        if (folder / "conda-meta").is_dir():  # An install puts a runtime together here.
            found.append(_found("leftover", folder.name, [folder], obstacle=obstacle))
    return found


def _real_folders(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.is_dir() and not path.is_symlink())


def _found(kind: Kind, name: str, paths: Sequence[Path], key: str = "", obstacle: str = "") -> CacheEntry:
    size, made_at = 0, 0.0
    for path in paths:
        with suppress(FileNotFoundError):
            made_at = max(made_at, path.lstat().st_mtime)
            size += _size_on_disk(path)
    return CacheEntry(kind, name, size, made_at, partial(_remove, paths), key, obstacle=obstacle)


def _size_on_disk(path: Path) -> int:
    blocks = path.lstat().st_blocks
    for folder, folders, files in os.walk(path):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                blocks += Path(folder, name).lstat().st_blocks
    return blocks * 512


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            continue
        for folder, _, _ in os.walk(path):  # Some packages make their folders read-only.
            Path(folder).chmod(0o700)
        shutil.rmtree(path)
