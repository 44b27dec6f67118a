"""What a Markdown task takes from `assets/`: its files, its apps' state and its simulated web."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import ARCHIVE_MEMBERS, MEGABYTE, check_size
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.common.text import printable
from pawbench_mcp.tasks.folders import LITTER, link_target, read_file
from pawbench_mcp.tasks.formats.front_matter import DeclaredWeb, WorkspaceFile
from pawbench_mcp.tasks.formats.reading import as_saved, as_typed, folder_above_tasks, read_text
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, parents, relative_path
from pawbench_mcp.tasks.model.hosts import is_public_name
from pawbench_mcp.tasks.model.web import SEARCH_HOST, TAVILY_HOST, Web, is_page

MAX_SITES = 200
MAX_WEB_FILE_BYTES = 16 * MEGABYTE
MAX_WEB_BYTES = 256 * MEGABYTE


class Assets:
    """The assets of the task in one file. Each method raises InputError."""

    def __init__(self, task_file: Path, task_id: str, blobs: Blobs) -> None:
        self._suite = _folder_with_assets(task_file).resolve()
        self._folders = [task_id, "", task_file.stem]
        self._blobs = blobs

    def stage(self, declared_files: Sequence[WorkspaceFile]) -> tuple[Tree, list[str]]:
        """Read the declared files, and list those that are missing from the suite."""
        files: Tree = {}
        missing: list[str] = []

        for declared in declared_files:
            is_at_top = bool(declared.source) and declared.dest in (".", "./")
            destination = "." if is_at_top else relative_path(declared.dest or declared.path)
            if not declared.source:
                files[destination] = file_entry(self._blobs, declared.content.encode(errors="replace"))
                continue

            asset = self._find(declared.source)
            if not asset:
                missing.append(declared.source if is_at_top else destination)
                continue
            if is_at_top and asset.is_file():
                destination = asset.name
            for file in _files_in(asset, self._suite):
                name = printable(Path(destination, file.relative_to(asset)).as_posix())
                if exists(file):
                    files[name] = read_file(file, self._blobs)
                else:
                    missing.append(name)

        for name in files:
            for parent in parents(name):
                if parent in files:
                    raise InputError(
                        f"workspace_files makes {parent!r} both a file and a folder. Rename one of them."
                    )
        return files, missing

    def text_of(self, declared: str, most_bytes: int) -> str:
        asset = self._find(declared)
        if not asset or not asset.is_file():
            raise InputError(f"There is no file {declared} in assets/. Add it, or correct its name.")
        [file] = _files_in(asset, self._suite)
        return read_text(file, declared, most_bytes)

    def web(self, declared: DeclaredWeb) -> Web:
        """Read a folder that has one sub-folder for each host."""
        folder = self._find(declared.folder)
        if not folder or not folder.is_dir():
            raise InputError(
                f"There is no folder {declared.folder} in assets/. For web, name one with a sub-folder for each host."
            )

        files: Tree = {}
        room = MAX_WEB_BYTES
        for file in _files_in(folder, self._suite):
            path = _path_on_the_web(file, folder, declared.folder)
            check_size(file, MAX_WEB_FILE_BYTES)
            if is_page(path):  # As text, so that a checkout with other line ends has the same hash.
                content = read_text(file, f"{declared.folder}/{path}", MAX_WEB_FILE_BYTES).encode()
            else:
                content = file.read_bytes()
            if path in files:
                raise InputError(f"{declared.folder} has {path} twice, in two spellings. Remove one.")
            room -= len(content)
            if room < 0:
                raise InputError(
                    f"A web may hold {MAX_WEB_BYTES // MEGABYTE} MB. Leave out some of its files."
                )
            files[path] = file_entry(self._blobs, content)

        web = Web(files=files)
        if not 0 < len(web.sites) <= MAX_SITES:
            raise InputError(
                f"{declared.folder} has {len(web.sites)} sites. It needs 1 to {MAX_SITES}, each a folder with pages."
            )
        return Web(files=files, fails_once=tuple(_file_at(url, web) for url in declared.fails_once))

    def _find(self, declared: str) -> Path | None:
        """Look for an asset in each of the task's folders, first by its exact name and then ignoring case."""
        assets = as_saved(self._suite, "assets").resolve()
        source = re.sub(r"(?i)^assets/", "", relative_path(declared))
        exact = (assets / folder / source for folder in self._folders)
        alike = (as_saved(assets, f"{folder}/{source}") for folder in self._folders)
        return next(filter(exists, chain(exact, alike)), None)


def _path_on_the_web(file: Path, folder: Path, folder_name: str) -> str:
    """Return the host and the path under which a file is served."""
    relative = as_typed(file.relative_to(folder).as_posix())
    shown = f"{folder_name}/{relative}"
    host, _, path = relative.partition("/")
    host = host.lower()

    if not exists(file) or not file.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{shown} is a link that leads out of {folder_name}. Put a copy in its place.")
    if not path:
        raise InputError(f"{shown} belongs to no site. Move it into a folder that is named after a host.")
    if not is_public_name(host):
        raise InputError(
            f"{folder_name}/{host} is not named after a public host, and harnesses refuse any other. "
            "Give it a name such as shop.example."
        )
    if host in (SEARCH_HOST, TAVILY_HOST):
        raise InputError(f"{host} is the search engine's name. Give {folder_name}/{host} another.")
    return f"{host}/{path}"


def _file_at(url: str, web: Web) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        if path := web.file_at(parts.hostname or "", parts.path, parts.query):
            return path
    except ValueError:
        pass
    raise InputError(f"fails_once names {url[:200]}, and the web has no such page. Correct the URL.")


def _folder_with_assets(path: Path) -> Path:
    """Return the folder above `tasks/`. A task that is elsewhere, or in a category with assets, uses its own."""
    folder = path.parent
    if folder.name.lower() != "tasks" and exists(as_saved(folder, "assets")):
        return folder
    return folder_above_tasks(path) or folder


def _files_in(asset: Path, suite: Path) -> list[Path]:
    """List an asset's files and dead links, also those behind links. Raises InputError for a link out of the suite."""
    assets = as_saved(suite, "assets")
    files: list[Path] = []
    waiting: list[tuple[Path, tuple[Path, ...]]] = [(asset, ())]
    for _ in range(ARCHIVE_MEMBERS):
        if not waiting:
            return sorted(files)
        path, above = waiting.pop()
        if not exists(path):
            files.append(path)
            continue

        target = path.resolve()
        if not target.is_relative_to(suite):
            raise InputError(
                f"The asset {path.name} leads out of the suite's folder. Copy the file into assets/."
            )
        if not target.is_relative_to(assets):  # Among the assets, a secret is a made-up one.
            link_target(path, suite)
        if path.is_file():
            files.append(path)
        elif path.is_dir() and not any(folder.is_relative_to(target) for folder in above):
            waiting += [(child, (*above, target)) for child in path.iterdir() if child.name not in LITTER]
    raise InputError(
        f"The asset {asset.name} holds more than {ARCHIVE_MEMBERS} files. Pack some into an archive."
    )
