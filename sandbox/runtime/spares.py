"""Sandboxes that are started before they are asked for, so that a cell does not wait for one.

A spare is a supervisor that has had no request yet. It holds no files and runs nothing, and it is used only once.
"""

import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from pawbench_mcp.sandbox.runtime.backends.base import Launch, Launched
from pawbench_mcp.sandbox.runtime.link import Link, connect
from pawbench_mcp.tasks.common.concurrency import task_group
from pawbench_mcp.tasks.model.failure import SandboxError

SPARES_OF_A_KIND = 2
"""A cell often needs two alike, one for its agent and one for its checks."""

MAX_SPARES = 8
"""Each takes about 15 MB."""

LAUNCHES_REMEMBERED = 32
"""A spare is removed if none of this many launches has been of its kind."""

logger = logging.getLogger(__name__)


class Supervisor(NamedTuple):
    launched: Launched
    link: Link


@dataclass
class _Spare:
    launch: Launch
    supervisor: Supervisor | None = None
    """None until it has started, and also if it could not start."""
    has_started_or_failed: anyio.Event = field(default_factory=anyio.Event)
    is_released: anyio.Event = field(default_factory=anyio.Event)
    has_ended: anyio.Event = field(default_factory=anyio.Event)


class Spares:
    """Starts supervisors. Inside `kept`, it has spares ready for each launch that has been repeated."""

    def __init__(self, launcher: Callable[[Launch], AbstractAsyncContextManager[Launched]]) -> None:
        self._launcher = launcher
        self._tasks: TaskGroup | None = None
        self._waiting: list[_Spare] = []
        self._recent = deque[Launch](maxlen=LAUNCHES_REMEMBERED)

    @asynccontextmanager
    async def kept(self) -> AsyncGenerator[None]:
        """Keep spares until the block ends, or until `stop_replacing`. The unused ones end with the block."""
        async with task_group() as tasks:
            self._tasks = tasks
            try:
                yield
            finally:
                self.stop_replacing()
                self._release_all()

    def stop_replacing(self) -> None:
        """Start no more spares. Those that are waiting can still be used."""
        self._tasks = None

    async def discard(self) -> None:
        """End the spares that are waiting, and return when they have ended."""
        for spare in self._release_all():
            await spare.has_ended.wait()

    @asynccontextmanager
    async def supervisor(self, launch: Launch) -> AsyncGenerator[Supervisor]:
        """Yield a supervisor that nothing else has used. It ends when the block does."""
        spare = self._take(launch)
        is_repeated = launch in self._recent
        self._recent.append(launch)
        self._remove_unwanted()
        if is_repeated:
            self._replenish(launch)

        if spare:
            try:
                await spare.has_started_or_failed.wait()
                if spare.supervisor and spare.supervisor.link.is_open:
                    yield spare.supervisor
                    return
            finally:
                spare.is_released.set()

        async with self._start(launch) as supervisor:
            yield supervisor

    def _take(self, launch: Launch) -> _Spare | None:
        for spare in self._waiting:
            if spare.launch == launch:
                self._waiting.remove(spare)
                return spare
        return None

    def _release_all(self) -> list[_Spare]:
        released, self._waiting = self._waiting, []
        for spare in released:
            spare.is_released.set()
        return released

    def _remove_unwanted(self) -> None:
        for spare in list(self._waiting):
            if spare.launch not in self._recent:
                self._waiting.remove(spare)
                spare.is_released.set()

    def _replenish(self, launch: Launch) -> None:
        if not self._tasks:
            return
        alike = [spare for spare in self._waiting if spare.launch == launch]
        room = MAX_SPARES - len(self._waiting)
        for _ in range(min(SPARES_OF_A_KIND - len(alike), room)):
            spare = _Spare(launch)
            self._waiting.append(spare)
            self._tasks.start_soon(self._keep_until_released, spare)

    async def _keep_until_released(self, spare: _Spare) -> None:
        """Start the spare, and remove it when it is released. So a cell waits for neither."""
        try:
            async with self._start(spare.launch) as supervisor:
                spare.supervisor = supervisor
                spare.has_started_or_failed.set()
                await spare.is_released.wait()
        except (SandboxError, OSError) as error:
            logger.warning("A spare sandbox could not start, so the next cell starts its own: %s", error)
        finally:
            spare.has_started_or_failed.set()
            spare.has_ended.set()

    @asynccontextmanager
    async def _start(self, launch: Launch) -> AsyncGenerator[Supervisor]:
        async with self._launcher(launch) as launched, connect(launched.wire) as link:
            yield Supervisor(launched, link)
