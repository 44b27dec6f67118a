"""Ends a run with `until="settled"` at the first checkpoint that settles its comparison."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence

from anyio import to_thread

from pawbench_mcp.grading.statistics.paired import Paired
from pawbench_mcp.grading.statistics.sequential import Reason, plan_checkpoints
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import Cell, Sides

_REASONS: dict[Reason, str] = {
    "difference": "the difference was clear",
    "futility": "the remaining tasks were very unlikely to show a difference",
}

log = logging.getLogger(__name__)


class SequentialTest:
    """A checkpoint tests the first tasks of the run's order, once all of them are done.

    It never tests whatever has finished, since quick cells are not a fair sample.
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

    async def _stop(self, task_count: int, reason: Reason) -> None:
        self._checkpoints.clear()
        note = (
            f"Settled after {task_count} of {len(self._tasks)} tasks, because {_REASONS[reason]}. "
            "Tasks that had not begun by then were taken out of the run."
        )
        log.info("%s: %s", self._lease.run_id, note)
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
