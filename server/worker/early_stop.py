"""Stops a run when a model's cells keep failing in the same way, whatever words the provider uses."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby

from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.model.failure import Failure

FIRST_FAILURES_TO_STOP = 3
LATER_FAILURES_TO_STOP = 5
TASKS_TO_STOP = 3
"""Later failures must cover this many tasks, since one bad task fails in every repeat and every harness."""


class FailureStreaks:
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
