"""Where cells run. Every executor calls the same two functions, `run_agent` and `grade`."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import anyio

from ...grading.grade import Grade, grade
from ...sandbox.episode.records import CellResources, CellSpec, Episode
from ...sandbox.episode.run import run_agent
from ...sandbox.gateway import provider
from ...sandbox.gateway.models import Model
from ...sandbox.runtime.backends.base import USABLE_MEMORY
from ...sandbox.runtime.errors import SandboxError
from ...tasks.model import Task

MAX_SANDBOX_RETRIES = 2

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capacity:
    machine: str
    cells: int
    memory_mb: int


class Executor(Protocol):
    """Runs the two halves of a cell. When a call returns, the blobs that it made are in the worker's store."""

    async def capacity(self) -> Capacity: ...

    async def warm_up(self) -> None:
        """Get ready to call a model. This runs beside a cell, so that its first call need not wait."""
        ...

    async def run_agent(self, spec: CellSpec) -> Episode: ...

    async def grade(self, task: Task, episode: Episode, judge: Model | None) -> Grade: ...


@dataclass(frozen=True)
class LocalExecutor:
    resources: CellResources
    most_cells: int = 1

    async def capacity(self) -> Capacity:
        machine = await self.resources.sandboxes.machine()
        return Capacity("here", self.most_cells, int(machine.memory_mb * USABLE_MEMORY))

    async def warm_up(self) -> None:
        await provider.warm_up()

    async def run_agent(self, spec: CellSpec) -> Episode:
        return await self._in_a_working_sandbox(lambda: run_agent(spec, self.resources))

    async def grade(self, task: Task, episode: Episode, judge: Model | None) -> Grade:
        return await self._in_a_working_sandbox(lambda: grade(task, episode, judge, self.resources))

    async def _in_a_working_sandbox(self, step: Callable[[], Awaitable[T]]) -> T:
        """Run `step`, and retry it after a sandbox failure. There are few retries, since each may cost money."""
        retries = self.resources.retries
        failures = 0
        while True:
            try:
                return await step()
            except SandboxError as error:
                failures += 1
                if error.failure.stops_run:
                    raise
                if failures > min(retries.count, MAX_SANDBOX_RETRIES):
                    await self.resources.sandboxes.probe()  # If none can start, that stops the run.
                    raise
                log.warning("The sandbox failed, so the step is tried again: %s", error)
            await anyio.sleep(retries.wait(failures))
