"""Long work that is not a run, such as a download or an audit. Asking for it again joins the same job."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from anyio.abc import TaskGroup

from .faults import explain
from .waiting import Patience

T = TypeVar("T")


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
        self, key: Hashable, work: Callable[[Job[T]], Awaitable[T]], patience: Patience, *, keep: bool = False
    ) -> Job[T]:
        """Start the work unless it is under way, and wait for it. An outcome is handed over once, unless kept."""
        if key not in self._jobs:
            self._jobs[key] = Job()
            self._tasks.start_soon(self._run, self._jobs[key], work)
        job: Job[T] = self._jobs[key]

        async for _ in patience:
            if job.is_over:
                if job.error or not keep:
                    self._jobs.pop(key, None)
                break
            await patience.report(job.progress)
        return job

    @staticmethod
    async def _run(job: Job[T], work: Callable[[Job[T]], Awaitable[T]]) -> None:
        try:
            job.result = await work(job)
        except Exception as error:
            if not explain(error):
                logging.getLogger(__name__).exception("A job failed")
            job.error = explain(error) or f"An unexpected fault: {error!r}"
