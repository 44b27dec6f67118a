"""Ending a run early: when a model's cells keep failing alike, when its result is settled, or for a race's losers."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import groupby

from anyio import to_thread

from pawbench_mcp.grading.statistics.paired import Paired, Scores
from pawbench_mcp.grading.statistics.sequential import (
    Checkpoint,
    StopReason,
    plan_checkpoints,
    strictness_of_look,
)
from pawbench_mcp.server.analysis.pairs import Pair
from pawbench_mcp.server.analysis.scores import scores_by_pair
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import UNDER_WAY, Cell, Plan, Round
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
    """Decides each checkpoint of a run with `until="settled"`: whether it stops, or which sides its race drops.

    A checkpoint takes the first tasks of the run's order, once all of them are done. It never takes whatever has
    finished, since quick cells are not a fair sample.
    """

    def __init__(self, lease: Lease, plan: Plan, cells: Sequence[Cell]) -> None:
        assert plan.sides
        self._lease = lease
        self._plan = plan
        self._sides = plan.sides
        self._look = plan.look_of(plan.sides.candidate)
        self._tasks = list(dict.fromkeys(cell.task for cell in cells))
        strictness = strictness_of_look(self._look.number if self._look else 0)
        checkpoints = plan_checkpoints(len(self._tasks), len(plan.sides.candidates), strictness)
        self._checkpoints = deque(checkpoints[len(plan.rounds) :])

    async def decide(self) -> None:
        """Decide the checkpoints whose tasks are all done."""
        while await self._has_reached_checkpoint(*UNDER_WAY):
            checkpoint = self._checkpoints.popleft()
            tasks = self._tasks[: checkpoint.task_count]
            scores = scores_by_pair(await load_cells(self._lease.store, self._lease.run_id), tasks)
            if checkpoint.keeps:
                await self._end_round(checkpoint, scores)
            elif reason := await to_thread.run_sync(checkpoint.reason_to_stop, self._paired(tasks, scores)):
                await self._stop(checkpoint.task_count, reason)

    async def must_wait(self) -> bool:
        """A race starts no round until the one before is decided, so that a loser runs no cell in vain."""
        return self._plan.is_race and await self._has_reached_checkpoint("queued")

    @property
    def certain_tasks(self) -> list[str] | None:
        """The tasks that run whatever the next checkpoint decides. None means all."""
        return self._tasks[: self._checkpoints[0].task_count] if self._checkpoints else None

    async def _has_reached_checkpoint(self, *statuses: str) -> bool:
        """Tell whether no cell before the next checkpoint has one of these statuses."""
        if not self._checkpoints:
            return False
        task = await self._lease.first_task(*statuses)
        return not task or self._tasks.index(task) >= self._checkpoints[0].task_count

    def _paired(self, tasks: Sequence[str], scores: Mapping[Pair, Sequence[Scores]]) -> list[Paired]:
        """Pair the tasks on which the verdict will rest."""
        paired: list[Paired] = []
        for task, baseline, candidate in zip(
            tasks, scores[self._sides.baseline], scores[self._sides.candidate], strict=True
        ):
            if baseline and candidate and (not self._look or self._look.is_fair(task)):
                paired.append(Paired(task, ((baseline, candidate),)))
        return paired

    async def _end_round(self, checkpoint: Checkpoint, scores: Mapping[Pair, Sequence[Scores]]) -> None:
        losers = checkpoint.losers({pair: scores[pair] for pair in self._plan.finalists})
        rounds = (*self._plan.rounds, Round(task_count=checkpoint.task_count, dropped=tuple(losers)))
        self._plan = self._plan.model_copy(update={"rounds": rounds})
        logger.info("%s: dropped after %s tasks: %s", self._lease.run_id, checkpoint.task_count, losers)
        await self._lease.end_round(rounds)

    async def _stop(self, task_count: int, reason: StopReason) -> None:
        self._checkpoints.clear()
        note = (
            f"Settled after {task_count} of {len(self._tasks)} tasks, because {_REASONS[reason]}. "
            "Tasks that had not begun by then were taken out of the run."
        )
        logger.info("%s: %s", self._lease.run_id, note)
        await self._lease.settle(note)
