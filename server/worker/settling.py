"""Ends a run with `until="settled"` at the first planned look that settles its comparison."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence

from anyio import to_thread

from ...grading.statistics.paired import Paired
from ...grading.statistics.sequential import Reason, plan_looks
from ...store.cells import load_cells
from ...store.leases import Lease
from ...store.records import Cell, Sides

_REASONS: dict[Reason, str] = {
    "difference": "the difference was clear",
    "futility": "the remaining tasks were very unlikely to show a difference",
}

log = logging.getLogger(__name__)


class Settling:
    """A look tests the first tasks of the run's order, once all of them are done.

    It never tests whatever has finished, since quick cells are not a fair sample.
    """

    def __init__(self, lease: Lease, sides: Sides, cells: Sequence[Cell]) -> None:
        self._lease = lease
        self._sides = sides
        self._tasks = list(dict.fromkeys(cell.task for cell in cells))
        self._looks = deque(plan_looks(len(self._tasks)))

    async def take_due_looks(self) -> None:
        while self._looks and self._looks[0].task_count <= await self._count_done_tasks():
            look = self._looks.popleft()
            cells = await load_cells(self._lease.store, self._lease.run_id)
            differences = _differences(cells, self._tasks[: look.task_count], self._sides)
            if reason := await to_thread.run_sync(look.reason_to_stop, differences):
                await self._stop(look.task_count, reason)

    async def _count_done_tasks(self) -> int:
        task = await self._lease.first_unfinished_task()
        return self._tasks.index(task) if task else len(self._tasks)

    async def _stop(self, task_count: int, reason: Reason) -> None:
        self._looks.clear()
        note = (
            f"Settled after {task_count} of {len(self._tasks)} tasks, because {_REASONS[reason]}. "
            "Tasks that had not begun by then were taken out of the run."
        )
        log.info("%s: %s", self._lease.run_id, note)
        await self._lease.settle(note)


def _differences(cells: Sequence[Cell], tasks: Sequence[str], sides: Sides) -> list[float]:
    scores = defaultdict[tuple[str, tuple[str, str]], list[float]](list)
    for cell in cells:
        if cell.score is not None:
            scores[cell.task, (cell.model, cell.harness)].append(cell.score)

    pairs = [Paired(scores[task, sides.baseline], scores[task, sides.candidate]) for task in tasks]
    return [pair.difference for pair in pairs if pair.baseline and pair.candidate]
