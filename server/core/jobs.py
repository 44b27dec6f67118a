"""Waiting for work, and long work that is not a run, such as a download or an audit.

Asking for such a job again joins the one that is under way.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.tasks.common.errors import InputError

MAX_WAIT_SECONDS = 45
"""Hosts cut a tool call at about 60 s."""

Listener = Callable[[str], Awaitable[None]]


@dataclass
class Poller:
    """Iterating over it polls: once at once, then at growing intervals until the time is up.

    The time counts from its making, so a tool makes it before any slow preparation.
    """

    seconds: float
    listener: Listener | None = None
    _last_report: str = ""
    _since: float = field(default_factory=anyio.current_time)

    async def __aiter__(self) -> AsyncIterator[None]:
        deadline = self._since + self.seconds
        pause = 0.01
        yield
        while (left := deadline - anyio.current_time()) > 0:
            await anyio.sleep(min(pause, left))
            pause = min(pause * 1.3, 0.25)
            yield

    async def report(self, progress: str) -> None:
        if self.listener and progress and progress != self._last_report:
            self._last_report = progress
            await self.listener(progress)


T = TypeVar("T")

UNCLAIMED_SECONDS = 600
"""How long an outcome waits for a caller who has left. Whoever asks much later means the files as they are then."""


@dataclass
class Job(Generic[T]):
    progress: str = ""
    result: T | None = None
    error: str = ""

    @property
    def is_over(self) -> bool:
        return self.result is not None or bool(self.error)

    def report(self, progress: str) -> None:
        self.progress = progress


class Jobs:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._jobs: dict[Hashable, Job[Any]] = {}

    async def join(
        self, key: Hashable, work: Callable[[Job[T]], Awaitable[T]], poller: Poller, *, keep: bool = False
    ) -> Job[T]:
        """Start the work unless it is under way, and wait for it. Raises InputError if it has failed.

        An outcome is handed over once, unless it is kept.
        """
        if key not in self._jobs:
            self._jobs[key] = Job()
            self._tasks.start_soon(self._run, key, self._jobs[key], work, keep)
        job: Job[T] = self._jobs[key]

        async for _ in poller:
            await poller.report(job.progress)
            if job.is_over:
                if job.error or not keep:
                    self._forget(key, job)
                break
        if job.error:
            raise InputError(job.error)
        return job

    def _forget(self, key: Hashable, job: Job[Any]) -> None:
        if self._jobs.get(key) is job:  # Another caller may have started the next one.
            del self._jobs[key]

    async def _run(
        self, key: Hashable, job: Job[T], work: Callable[[Job[T]], Awaitable[T]], keep: bool
    ) -> None:
        try:
            job.result = await work(job)
        except Exception as error:
            if not explain(error):
                logging.getLogger(__name__).exception("A job failed")
            job.error = explain(error) or f"An unexpected fault: {error!r}"

        if job.error or not keep:
            await anyio.sleep(UNCLAIMED_SECONDS)
            self._forget(key, job)
