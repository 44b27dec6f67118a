"""Which paths and URLs a caller may name over HTTP."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from anyio import to_thread

from pawbench_mcp.server.core.context import Admission, ServerContext
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.git import data_folders, is_git_url, without_password
from pawbench_mcp.tasks.sources import KNOWN_SOURCES, is_task_file


class OnlyAllowed(Admission):
    """Accepts only the folders and URLs that the settings allow.

    Paths are returned with their links resolved, so that the path that is read is the path that was checked.
    """

    may_write = False

    async def source(self, context: ServerContext, given: str) -> str:
        source, settings = _bare(given), context.settings
        if source.lower() in KNOWN_SOURCES | settings.sources:
            return source
        if "://" in source or is_git_url(source):
            _check_url(source, settings)
            return source
        return str(await to_thread.run_sync(_allowed_folders(settings).admit_suite, source))

    async def path(self, context: ServerContext, given: str) -> str:
        return str(await to_thread.run_sync(_allowed_folders(context.settings).admit, _bare(given)))

    async def repository(self, context: ServerContext, given: str) -> str:
        location, settings = _bare(given), context.settings
        if "://" in location or is_git_url(location):
            _check_url(location.replace("#", "%23"), settings)
            return location
        return str(await to_thread.run_sync(_allowed_folders(settings).admit_repository, location))


def _allowed_folders(settings: Settings) -> "_AllowedFolders":
    folders = [(settings.home / Path(name).expanduser()).resolve() for name in settings.allowed_folders]
    if not folders:
        raise InputError(
            "Over HTTP, files are read only from PAWBENCH_ALLOWED_FOLDERS, which is not set. "
            "Ask whoever runs the server to set it, or to use the command line there."
        )
    return _AllowedFolders(folders, settings.home)


def _bare(text: str) -> str:
    """Strip all surrounding spaces and quotes.

    The code that reads the path strips them too. If any were left, it would read a path that was not checked.
    """
    while text != (stripped := unquoted(text)):
        text = stripped
    return text


def _check_url(source: str, settings: Settings) -> None:
    url = source.partition("#")[0]
    # A repository can send git to other folders in ways that are not links.
    if url.lower().startswith("file:"):
        raise InputError("Over HTTP, a file:// URL is not read. Give the path of the folder.")

    if not any(_is_under(url, allowed.rstrip("/")) for allowed in settings.allowed_urls):
        allowed = some_of(map(without_password, settings.allowed_urls)) or "none"
        raise InputError(
            f"{without_password(url)[:200]} is not under PAWBENCH_ALLOWED_URLS ({allowed}). Ask whoever runs "
            f"the server to add it, or give one of these names: {some_of(KNOWN_SOURCES | settings.sources)}."
        )


def _is_under(url: str, allowed: str) -> bool:
    """Tell whether a URL is the allowed URL or lies below it.

    Only whole path segments match, and the rest must have nothing that a client or a server could read as `..`.
    """
    rest = unquote(url.removeprefix(allowed))
    is_plain = re.fullmatch(r"(\.git)?|/[\w .~+@=&?/-]*", rest) is not None and ".." not in rest
    return url.startswith(allowed) and is_plain


@dataclass(frozen=True)
class _AllowedFolders:
    folders: list[Path]
    home: Path
    """The home folder is refused even inside an allowed folder, because it holds the keys and the token."""

    def admit(self, given: str) -> Path:
        """Resolve a path, and raise InputError if it or a link under it leaves the allowed folders.

        A relative path starts at the first allowed folder. Does blocking I/O.
        """
        path = self._resolve_if_allowed(given)
        if not given or not path or str(path) != _bare(str(path)):
            # The message does not say whether the path exists, so a caller learns nothing about the rest of the disk.
            raise InputError(
                f"{given[:200]!r} is not a file or folder inside PAWBENCH_ALLOWED_FOLDERS ({self._listed}), "
                "clear of the server's home folder. Put the files there, on the server's machine."
            )

        self._check_links(path, set())
        return path

    def admit_suite(self, given: str) -> Path:
        """Check a suite's path like `admit`, and also the files outside it that are read with it."""
        path = self.admit(given)
        for other in _read_with(path):
            target = self._resolve_if_allowed(other)
            if not target:
                raise InputError(
                    f"This suite is read together with {other}, which is outside PAWBENCH_ALLOWED_FOLDERS "
                    f"({self._listed}). Move the whole suite inside."
                )
            self._check_links(target, set())
        return path

    def admit_repository(self, given: str) -> Path:
        """Check a repository like `admit`, and also the folders elsewhere from which git would read its commits."""
        path = self.admit(given)
        folders = data_folders(path)
        if folders[0] != path and not (path / ".git").exists():  # git would look above it, and beside it.
            raise InputError(f"{path} is not the top folder of a git repository. Give that folder.")
        for folder in folders:
            target = self._resolve_if_allowed(folder)
            if not target:
                raise InputError(
                    f"This repository keeps its history outside PAWBENCH_ALLOWED_FOLDERS ({self._listed}). "
                    "Put a full clone there."
                )
            self._check_links(target, set())
        return path

    @property
    def _listed(self) -> str:
        return some_of(map(str, self.folders))

    def _resolve_if_allowed(self, given: str | Path) -> Path | None:
        try:
            path = (self.folders[0] / Path(given).expanduser()).resolve(strict=True)
        except (OSError, RuntimeError, ValueError):  # Missing, a loop, an unknown ~user, or a null byte.
            return None

        touches_home = path.is_relative_to(self.home) or self.home.is_relative_to(path)
        is_allowed = any(path.is_relative_to(folder) for folder in self.folders)
        return path if is_allowed and not touches_home else None

    def _check_links(self, start: Path, seen: set[Path]) -> None:
        if start in seen or not start.is_dir():
            return
        seen.add(start)

        for parent, folders, files in os.walk(start, onerror=_raise):
            for name in folders + files:
                entry = Path(parent, name)
                if not (entry.is_symlink() and entry.exists()):
                    continue
                target = self._resolve_if_allowed(entry)
                if not target:
                    raise InputError(
                        f"The link {entry} leads out of PAWBENCH_ALLOWED_FOLDERS ({self._listed}). "
                        "Remove it, or put a copy in its place."
                    )
                self._check_links(target, seen)


def _read_with(path: Path) -> Iterator[Path]:
    """Yield the paths outside a suite's folder that the task formats also read."""
    if is_task_file(str(path)):
        path = path.parent
        yield path
    if not path.is_dir():
        return
    # A task may lie up to two category folders below tasks/.
    above_tasks = [folder.parent for folder in [path, *path.parents[:3]] if folder.name.lower() == "tasks"]
    for parent in above_tasks:
        yield from _named(parent, "assets")
    for parent in [*path.parents[:2], *above_tasks]:
        if files := _named(parent, "dataset.toml"):
            yield from [*files, *_named(parent, "shared")]


def _named(folder: Path, name: str) -> list[Path]:
    return [entry for entry in folder.glob("*") if entry.name.casefold() == name and entry.exists()]


def _raise(error: OSError) -> None:
    """Stop `os.walk` at a folder that cannot be listed, because that folder could hide a link."""
    raise error
