"""Finds what takes space, in the cache folder and on the Docker engine.

The user may keep other files in the folder, so ours are known by their exact layout.

Other users and other cache folders may share the engine. There a name tells whether something is ours, and a label
tells for which cache folder it was made. A label alone is not enough: release 0.1.0 set none, and a user's image
inherits the labels of the image that it is built on.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from docker.errors import APIError

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker import OWNER_LABEL, VOLUME_PREFIX
from pawbench_mcp.sandbox.runtime.backends.docker.images import Images
from pawbench_mcp.sandbox.runtime.cache.uses import MADE_FOR_LABEL, RECORDED_IN_LABEL, made_for, recorded_in

RECENT_SECONDS = 3600
"""A run has no container between two cells, so one that had a container this recently may still be going on."""

_TOOLKIT_KEY = re.compile(r".+-(linux|osx)-(64|aarch64|arm64)-[0-9a-f]{10}")
"""The form that `Toolkit.key` gives."""

_DOWNLOAD = re.compile(r"packages|shards-v\d+|[0-9a-f]{8}\.[\w.-]+")
"""What rattler keeps: the packages, and the index of each channel."""

_OUR_TAG = re.compile(r"pawbench-tasks:[0-9a-f]{12}|pawbench-(task|base):[0-9a-f]{20}")
_OTHERS_ARE_RUNNING = "another cache, or release 0.1.0, ran a sandbox in the last hour"

Kind = Literal["folder", "downloads", "leftover", "volume", "image"]

Description = dict[str, Any]
"""An image, a volume or a container, as the engine lists it."""


@dataclass(frozen=True)
class CacheEntry:
    """One thing that takes space."""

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


def find_in_folder(cache: Path, *, is_installing: bool) -> list[CacheEntry]:
    """List the toolkits, downloads and leftovers in the cache folder. Does blocking I/O."""
    if not (cache / "receipts").is_dir():  # Every install makes this first.
        return []

    found: list[CacheEntry] = []
    for folder in _real_folders(cache.glob("toolkits/*")):
        if _TOOLKIT_KEY.fullmatch(folder.name):
            # Without its receipt, an installation that is half removed is never used.
            receipt = cache / "receipts" / folder.name
            found.append(_entry_for("folder", f"toolkits/{folder.name}", [receipt, folder], key=folder.name))

    obstacle = "an install or a build is under way" if is_installing else ""
    if downloads := [path for path in cache.glob("conda/*") if _DOWNLOAD.fullmatch(path.name)]:
        found.append(_entry_for("downloads", "conda", downloads, obstacle=obstacle))
    for folder in _real_folders(cache.glob("tmp????????")):
        if (folder / "conda-meta").is_dir():  # An install puts a runtime together here.
            found.append(_entry_for("leftover", folder.name, [folder], obstacle=obstacle))
    return found


class EngineContents:
    """Our volumes and images, as the engine has them at one moment. Every method does blocking I/O."""

    def __init__(self, api: Any, settings: SandboxSettings) -> None:
        self._api = api
        self._settings = settings
        self._cache = made_for(settings.cache)[MADE_FOR_LABEL]
        self._containers: list[Description] = api.containers(all=True)
        self._images: dict[str, Description] = {image["Id"]: image for image in api.images(all=True)}

    def volumes(self) -> list[CacheEntry]:
        mounted: set[str | None] = set()
        for container in self._containers:
            mounts: list[Description] = container["Mounts"] or []
            mounted.update(mount.get("Name") for mount in mounts)

        volumes: list[Description] = self._api.volumes(filters={"name": VOLUME_PREFIX})["Volumes"] or []
        found: list[CacheEntry] = []
        for volume in sorted(volumes, key=lambda volume: volume["Name"]):
            name, key = volume["Name"], volume["Name"].removeprefix(VOLUME_PREFIX)
            if name == key or not _TOOLKIT_KEY.fullmatch(key):
                continue
            found.append(
                CacheEntry(
                    "volume",
                    name,
                    self._volume_sizes.get(name),
                    datetime.fromisoformat(volume["CreatedAt"]).timestamp(),
                    partial(self._remove_volume, key),
                    key,
                    is_labelled=_cache_of(volume) == self._cache,
                    obstacle="a container uses it" if name in mounted else self._volume_obstacle(volume),
                )
            )
        return found

    def images(self) -> list[CacheEntry]:
        """List our images, each before those that it is built on."""
        ours = [image for image in self._images.values() if any(map(_OUR_TAG.fullmatch, _tags(image)))]
        ours.sort(key=lambda image: (-len(list(self._ancestors(image["Id"]))), _tags(image)))
        return [
            CacheEntry(
                "image",
                next(filter(_OUR_TAG.fullmatch, _tags(image))),
                self._own_size(image),
                image["Created"],
                partial(self._remove_image, image),
                image["Id"],
                is_labelled=_cache_of(image) == self._cache,
                obstacle=self._image_obstacle(image),
            )
            for image in ours
        ]

    def bases_still_needed(self, unused: set[str]) -> set[str]:
        """Return the ids of the images on which some named image is built that is not among `unused`."""
        bases: set[str] = set()
        for image_id, image in self._images.items():
            if _tags(image) and image_id not in unused:
                bases.update(ancestor["Id"] for ancestor in self._ancestors(image_id))
        return bases

    def _volume_obstacle(self, volume: Description) -> str:
        cache = _cache_of(volume)
        if cache not in ("", self._cache):
            return f"it was made for the cache {cache}"
        # A volume's name depends on its cache folder's path, so a process with another path cannot be using ours.
        for record in self._other_records:
            if not cache or not record or record.endswith(f":{cache}"):
                return _OTHERS_ARE_RUNNING
        return ""

    def _image_obstacle(self, image: Description) -> str:
        if any(container["ImageID"] == image["Id"] for container in self._containers):
            return "a container uses it"
        if image["Id"] in self._configured_images:
            return "your settings name it"
        if others := [tag for tag in _tags(image) if not _OUR_TAG.fullmatch(tag)]:
            return f"it is also named {others[0]}"
        if _cache_of(image) not in ("", self._cache):
            return f"it was made for the cache {_cache_of(image)}"
        return _OTHERS_ARE_RUNNING if self._other_records else ""

    @cached_property
    def _other_records(self) -> set[str]:
        """Where recent sandboxes recorded their uses, if not in our cache folder. It is "" for release 0.1.0."""
        # The engine may be on another machine, with another clock.
        now = datetime.fromisoformat(self._api.info()["SystemTime"]).timestamp()
        events: Iterator[Description] = self._api.events(
            since=int(now - RECENT_SECONDS), until=f"{now:.6f}", filters={"type": "container"}, decode=True
        )
        all_labels: list[dict[str, str]] = [event["Actor"]["Attributes"] for event in events]
        all_labels += [
            container["Labels"] or {} for container in self._containers if container["State"] == "running"
        ]
        records = {labels.get(RECORDED_IN_LABEL, "") for labels in all_labels if OWNER_LABEL in labels}
        return records - set(recorded_in(self._settings.cache).values())

    @cached_property
    def _configured_images(self) -> set[str | None]:
        names = [self._settings.image, self._settings.base_image, *self._settings.images.values()]
        return set(map(Images(self._api, self._settings).id_of, names))

    @cached_property
    def _volume_sizes(self) -> dict[str, int]:
        """It is empty if the engine is too slow to add them up, or is doing so for someone else."""
        sizes: dict[str, int] = {}
        with suppress(APIError, OSError):
            volumes: list[Description] = self._api.df()["Volumes"] or []
            sizes = {volume["Name"]: volume["UsageData"]["Size"] for volume in volumes}
        return {name: size for name, size in sizes.items() if size >= 0}

    def _ancestors(self, image_id: str) -> Iterator[Description]:
        """Yield the image of each earlier step of the build, down to one that was pulled or imported."""
        image = self._images[image_id]
        while image := self._images.get(image["ParentId"]):
            yield image

    def _build_steps(self, image: Description) -> list[Description]:
        """List the nameless images that the build of this one made on top of its base, the latest first."""
        steps: list[Description] = []
        for ancestor in self._ancestors(image["Id"]):
            if _tags(ancestor) or not ancestor["ParentId"] or ancestor["Id"] in self._configured_images:
                break
            steps.append(ancestor)
        return steps

    def _own_size(self, image: Description) -> int:
        first_step = [image, *self._build_steps(image)][-1]
        base = self._images.get(first_step["ParentId"])
        return image["Size"] - base["Size"] if base else image["Size"]

    def _remove_volume(self, key: str) -> None:
        self._api.remove_volume(VOLUME_PREFIX + key)
        (self._settings.cache / "receipts" / key).unlink(missing_ok=True)

    def _remove_image(self, image: Description) -> None:
        """Docker's own pruning would also take a base image that has lost its name, so the steps go one by one."""
        for tag in _tags(image):
            self._api.remove_image(tag, noprune=True)
        with suppress(APIError):  # Another image shares this step, and so the earlier ones too.
            for step in self._build_steps(image):
                self._api.remove_image(step["Id"], noprune=True)


def _real_folders(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.is_dir() and not path.is_symlink())


def _entry_for(kind: Kind, name: str, paths: Sequence[Path], key: str = "", obstacle: str = "") -> CacheEntry:
    size, made_at = 0, 0.0
    for path in paths:
        with suppress(FileNotFoundError):
            made_at = max(made_at, path.lstat().st_mtime)
            size += _size_on_disk(path)
    return CacheEntry(kind, name, size, made_at, partial(_remove_paths, paths), key, obstacle=obstacle)


def _size_on_disk(path: Path) -> int:
    blocks = path.lstat().st_blocks
    for folder, folders, files in os.walk(path):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                blocks += Path(folder, name).lstat().st_blocks
    return blocks * 512


def _remove_paths(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            continue
        for folder, _, _ in os.walk(path):  # Some packages make their folders read-only.
            Path(folder).chmod(0o700)
        shutil.rmtree(path)


def _tags(image: Description) -> list[str]:
    tags: list[str] = image["RepoTags"] or []
    return sorted(tag for tag in tags if tag != "<none>:<none>")


def _cache_of(described: Description) -> str:
    labels: dict[str, str] = described["Labels"] or {}
    return labels.get(MADE_FOR_LABEL, "")
