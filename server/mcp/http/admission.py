"""Which paths and URLs a caller may name over HTTP."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from anyio import to_thread

from ....tasks.common.errors import InputError, some_of
from ....tasks.common.text import unquoted
from ....tasks.sources import KNOWN_SOURCES, is_git_url, without_password
from ...core.context import Admission, ServerContext
from ...core.settings import Settings


class OnlyAllowed(Admission):
    """A path comes back with its links resolved, so that what is read is what was checked."""

    async def source(self, context: ServerContext, given: str) -> str:
        source, settings = _bare(given), context.settings
        if source.lower() in KNOWN_SOURCES | settings.sources:
            return source
        if "://" in source or is_git_url(source):
            _check_url(source, settings)
            return source
        return str(await to_thread.run_sync(_fence(settings).admit_suite, source))

    async def path(self, context: ServerContext, given: str) -> str:
        return str(await to_thread.run_sync(_fence(context.settings).admit, _bare(given)))


def _fence(settings: Settings) -> "_Fence":
    folders = [(settings.home / Path(name).expanduser()).resolve() for name in settings.allowed_folders]
    if not folders:
        raise InputError(
            "Over HTTP, files are read only from PAWBENCH_ALLOWED_FOLDERS, which is not set. "
            "Ask whoever runs the server to set it, or to use the command line there."
        )
    return _Fence(folders, settings.home)


def _bare(text: str) -> str:
    """The readers strip spaces and quotes too. They must find none left, or they would read another path."""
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
    """By whole parts of the path, and with nothing after them that a client or a server could read as 'up'."""
    rest = unquote(url.removeprefix(allowed))
    is_plain = re.fullmatch(r"(\.git)?|/[\w .~+@=&?/-]*", rest) is not None and ".." not in rest
    return url.startswith(allowed) and is_plain


@dataclass(frozen=True)
class _Fence:
    folders: list[Path]
    home: Path
    """Kept out even where an allowed folder holds it, since the keys and the token are in it."""

    def admit(self, given: str) -> Path:
        """A relative path starts at the first folder. Blocks."""
        path = self._inside(given)
        if not given or not path or str(path) != _bare(str(path)):
            # The same words whether or not it exists, so that a caller learns nothing of the rest of the disk.
            raise InputError(
                f"{given[:200]!r} is not a file or folder inside PAWBENCH_ALLOWED_FOLDERS ({self._listed}), "
                "clear of the server's home folder. Put the files there, on the server's machine."
            )

        self._check_links(path, set())
        return path

    def admit_suite(self, given: str) -> Path:
        path = self.admit(given)
        for other in _read_with(path):
            if not (target := self._inside(other)):
                raise InputError(
                    f"This suite is read together with {other}, which is outside PAWBENCH_ALLOWED_FOLDERS "
                    f"({self._listed}). Move the whole suite inside."
                )
            self._check_links(target, set())
        return path

    @property
    def _listed(self) -> str:
        return some_of(map(str, self.folders))

    def _inside(self, given: str | Path) -> Path | None:
        try:
            path = (self.folders[0] / Path(given).expanduser()).resolve(strict=True)
        except (OSError, RuntimeError, ValueError):  # Missing, a loop, an unknown ~user, or a null byte.
            return None

        touches_home = path.is_relative_to(self.home) or self.home.is_relative_to(path)
        return path if any(map(path.is_relative_to, self.folders)) and not touches_home else None

    def _check_links(self, start: Path, seen: set[Path]) -> None:
        if start in seen or not start.is_dir():
            return
        seen.add(start)

        for parent, folders, files in os.walk(start, onerror=_raise):
            for entry in (Path(parent, name) for name in [*folders, *files]):
                if not (entry.is_symlink() and entry.exists()):
                    continue
                if not (target := self._inside(entry)):
                    raise InputError(
                        f"The link {entry} leads out of PAWBENCH_ALLOWED_FOLDERS ({self._listed}). "
                        "Remove it, or put a copy in its place."
                    )
                self._check_links(target, seen)


def _read_with(path: Path) -> Iterator[Path]:
    """What the task formats read above the folder that they are given."""
    if not path.is_dir():
        return
    if path.name.lower() == "tasks":
        yield from _named(path.parent, "assets")
    for parent in path.parents[:2]:
        if files := _named(parent, "dataset.toml"):
            yield from [*files, *_named(parent, "shared")]


def _named(folder: Path, name: str) -> list[Path]:
    return [entry for entry in folder.glob("*") if entry.name.casefold() == name and entry.exists()]


def _raise(error: OSError) -> None:
    """A folder that cannot be listed could hide a link."""
    raise error
