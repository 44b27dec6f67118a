"""Ending a run early: when a model's cells keep failing in the same way, or when its comparison is settled."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import groupby

from anyio import to_thread

from pawbench_mcp.grading.statistics.paired import Paired
from pawbench_mcp.grading.statistics.sequential import StopReason, plan_checkpoints
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import Cell, Sides
from pawbench_mcp.tasks.model.failure import Failure

FIRST_FAILURES_TO_STOP = 3
LATER_FAILURES_TO_STOP = 5
TASKS_TO_STOP = 3
"""Later failures must cover this many tasks, since one bad task fails in every repeat and every harness."""


_REASONS: dict[StopReason, str] = {
    "difference": "the difference was clear",
    "futility": "the remaining tasks were very unlikely to show a difference",
}
logger = logging.getLogger(__name__)


class FailureStreaks:
    """Notices that a model's cells all fail alike, whatever words the provider uses."""

    def __init__(self, earlier_failures: Mapping[str, int]) -> None:
        """`earlier_failures` counts, by model, the cells that a resumed run will try again.

        They are added to the number that must fail, so that each resume reaches some new cells.
        """
        self._earlier_failures = earlier_failures
        self._started = defaultdict[str, list[Cell]](list)
        self._failures: dict[str, Failure] = {}
        self._wordings: dict[str, str] = {}

    def note_start(self, cell: Cell) -> None:
        self._started[cell.model].append(cell)

    def note_failure(self, cell: Cell, failure: Failure) -> dict[str, Failure]:
        """If the run should stop, return each of the model's failures that is like this one, by cell id.

        Cells count in the order in which they started, since a failure ends sooner than a success.
        """
        if failure.kind != "provider" or failure.cause == "content_filter":
            return {}
        wording = _without_ids(failure.message)
        self._failures[cell.cell_id], self._wordings[cell.cell_id] = failure, wording

        started = self._started[cell.model]
        alike = [other for other in started if self._wordings.get(other.cell_id) == wording]
        for is_alike, cells in groupby(started, lambda other: self._wordings.get(other.cell_id) == wording):
            if is_alike and self._is_too_long(list(cells), started[0]):
                return {other.cell_id: self._failures[other.cell_id] for other in alike}
        return {}

    def _is_too_long(self, streak: list[Cell], first: Cell) -> bool:
        new_failures = len(streak) - self._earlier_failures.get(first.model, 0)
        if streak[0] is first:
            return new_failures >= FIRST_FAILURES_TO_STOP
        return new_failures >= LATER_FAILURES_TO_STOP and len({cell.task for cell in streak}) >= TASKS_TO_STOP


def _without_ids(message: str) -> str:
    """Remove the words that hold a digit, since request ids and counts differ from call to call."""
    return re.sub(r"[\w-]*\d[\w-]*", "", message)


class SequentialTest:
    """Ends a run with `until="settled"` at the first checkpoint that settles its comparison.

    A checkpoint tests the first tasks of the run's order, once all of them are done. It never tests whatever has
    finished, since quick cells are not a fair sample.
    """

    def __init__(self, lease: Lease, sides: Sides, cells: Sequence[Cell]) -> None:
        self._lease = lease
        self._sides = sides
        self._tasks = list(dict.fromkeys(cell.task for cell in cells))
        self._checkpoints = deque(plan_checkpoints(len(self._tasks)))

    async def stop_if_settled(self) -> None:
        while self._checkpoints and self._checkpoints[0].task_count <= await self._count_done_tasks():
            checkpoint = self._checkpoints.popleft()
            cells = await load_cells(self._lease.store, self._lease.run_id)
            tasks = _paired(cells, self._tasks[: checkpoint.task_count], self._sides)
            if reason := await to_thread.run_sync(checkpoint.reason_to_stop, tasks):
                await self._stop(checkpoint.task_count, reason)

    async def _count_done_tasks(self) -> int:
        task = await self._lease.first_unfinished_task()
        return self._tasks.index(task) if task else len(self._tasks)

    async def _stop(self, task_count: int, reason: StopReason) -> None:
        self._checkpoints.clear()
        note = (
            f"Settled after {task_count} of {len(self._tasks)} tasks, because {_REASONS[reason]}. "
            "Tasks that had not begun by then were taken out of the run."
        )
        logger.info("%s: %s", self._lease.run_id, note)
        await self._lease.settle(note)


def _paired(cells: Sequence[Cell], tasks: Sequence[str], sides: Sides) -> list[Paired]:
    scores = defaultdict[tuple[str, tuple[str, str]], list[float | None]](list)
    for cell in cells:
        scores[cell.task, (cell.model, cell.harness)].append(cell.score)

    paired: list[Paired] = []
    for task in tasks:
        baseline, candidate = tuple(scores[task, sides.baseline]), tuple(scores[task, sides.candidate])
        if baseline and candidate:
            paired.append(Paired(task, ((baseline, candidate),)))
    return paired
