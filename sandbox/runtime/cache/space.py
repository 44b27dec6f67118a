"""Listing what takes space, deciding what is unused, and removing that."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from docker.errors import DockerException

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker import ANSWER_SECONDS
from pawbench_mcp.sandbox.runtime.backends.docker.engine import connect
from pawbench_mcp.sandbox.runtime.cache.entries import CacheEntry, EngineContents, Kind, find_in_folder
from pawbench_mcp.sandbox.runtime.cache.uses import Uses
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import SandboxError

DAY_SECONDS = 24 * 3600
ENGINE_SECONDS = 300
"""Adding up or removing gigabytes of small files is slow."""


@dataclass(frozen=True)
class Policy:
    """What counts as unused, apart from not being in use now."""

    days: int
    """How long it must have gone unused."""
    includes_untracked: bool = False
    """Whether it may have neither a label nor a recorded use, as is the case with what release 0.1.0 made."""


class Item(Frozen):
    kind: Kind
    name: str
    size_bytes: int | None
    last_used: datetime
    """If no use is recorded, it is when the item was made."""
    is_unused: bool
    kept_because: str


class Contents(Frozen):
    cache: str
    items: list[Item]
    notes: list[str]

    @property
    def unused(self) -> list[Item]:
        return [item for item in self.items if item.is_unused]


class Freed(Frozen):
    removed: list[Item]
    freed_bytes: int
    problems: list[str]


def list_contents(settings: SandboxSettings, policy: Policy) -> Contents:
    """List what takes space, and say which of it is unused. Does blocking I/O."""
    with closing(_Survey(settings, policy)) as survey:
        items = [item for item, _ in survey.items()]
    return Contents(cache=str(settings.cache), items=items, notes=survey.notes)


def free(settings: SandboxSettings, policy: Policy, agreed: Collection[Item]) -> Freed:
    """Remove those of the agreed items that are still unused. Raises InputError during an install or a build.

    Does blocking I/O.
    """
    uses = Uses(settings.cache)
    wanted = {(item.kind, item.name) for item in agreed}
    removed: list[Item] = []
    problems: list[str] = []

    with uses.paused(), closing(_Survey(settings, policy)) as survey:
        for item, entry in survey.items():
            if (item.kind, item.name) not in wanted:
                continue
            if not item.is_unused:
                problems.append(f"{item.name} was kept: {item.kept_because}.")
                continue
            try:
                entry.remove()
            except (DockerException, OSError) as error:
                problems.append(
                    f"{item.name} could not be removed: {getattr(error, 'explanation', None) or error}"
                )
                continue
            removed.append(item)
            if entry.key:
                uses.forget(entry.key)

    if any(item.kind in ("volume", "image") for item in agreed):
        problems += survey.notes
    freed_bytes = sum(item.size_bytes or 0 for item in removed)
    return Freed(removed=removed, freed_bytes=freed_bytes, problems=problems)


class _Survey:
    """One look at the cache folder and the engine. Images and volumes can be removed until it is closed."""

    def __init__(self, settings: SandboxSettings, policy: Policy) -> None:
        self.notes: list[str] = []
        self._settings = settings
        self._policy = policy
        self._uses = Uses(settings.cache)
        self._held = self._uses.held_keys()
        self._api: Any = None

    def items(self) -> list[tuple[Item, CacheEntry]]:
        """Return the items in an order in which they can be removed."""
        in_folder = find_in_folder(self._settings.cache, is_installing=self._uses.is_installing())
        items = [(self._item(entry), entry) for entry in in_folder]
        try:
            return items + self._on_the_engine()
        except (DockerException, OSError, SandboxError) as error:
            self.notes.append(f"Docker's images and volumes are left out. {str(error)[:500]}")
            return items

    def close(self) -> None:
        if self._api:
            self._api.close()

    def _on_the_engine(self) -> list[tuple[Item, CacheEntry]]:
        self._api = connect(ANSWER_SECONDS)
        self._api.timeout = ENGINE_SECONDS
        engine = EngineContents(self._api, self._settings)
        items = [(self._item(volume), volume) for volume in engine.volumes()]

        images = engine.images()
        unused = {image.key for image in images if not self._why_kept(image)}
        bases = engine.bases_still_needed(unused)
        for image in images:
            items.append((self._item(image, is_a_base=image.key in bases), image))
        return items

    def _item(self, entry: CacheEntry, *, is_a_base: bool = False) -> Item:
        reason = "an image that stays is built on it" if is_a_base else self._why_kept(entry)
        return Item(
            kind=entry.kind,
            name=entry.name,
            size_bytes=entry.size_bytes,
            last_used=datetime.fromtimestamp(round(self._last_use(entry) or entry.made_at), UTC),
            is_unused=not reason,
            kept_because=reason,
        )

    def _last_use(self, entry: CacheEntry) -> float | None:
        return self._uses.last_use(entry.key) if entry.key else None

    def _why_kept(self, entry: CacheEntry) -> str:
        if entry.key in self._held:
            return "a run or an install is using it"
        if entry.obstacle or not entry.key:
            return entry.obstacle

        last_use = self._last_use(entry)
        if not (last_use or entry.is_labelled or self._policy.includes_untracked):
            return "it is untracked"
        if self._policy.days and (last_use or entry.made_at) > time.time() - self._policy.days * DAY_SECONDS:
            return "it was used recently"
        return ""
