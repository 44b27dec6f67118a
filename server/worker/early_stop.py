"""Stops a run whose first cells of a model all fail in the same way, whatever words the provider uses."""

import re
from collections import defaultdict
from collections.abc import Mapping

from ...sandbox.runtime.errors import Failure
from ...store.records import Cell

FAILURES_TO_STOP = 3


class FirstCells:
    def __init__(self, earlier_failures: Mapping[str, int]) -> None:
        """`earlier_failures` counts, by model, the cells that a resumed run will try again.

        They are added to the number that must fail, so that each resume reaches some new cells.
        """
        self._earlier_failures = earlier_failures
        self._first_by_model = defaultdict[str, set[str]](set)
        self._failures_by_model = defaultdict[str, dict[str, Failure]](dict)

    def note_start(self, cell: Cell) -> None:
        first = self._first_by_model[cell.model]
        if len(first) < self._needed(cell.model):
            first.add(cell.cell_id)

    def note_failure(self, cell: Cell, failure: Failure) -> dict[str, Failure]:
        """If the model's first cells have now all failed like this one, return every such failure by cell id."""
        if failure.kind != "provider" or failure.cause == "content_filter":
            return {}
        failures = self._failures_by_model[cell.model]
        failures[cell.cell_id] = failure

        wording = _without_ids(failure.message)
        alike = {
            cell_id: other for cell_id, other in failures.items() if _without_ids(other.message) == wording
        }
        first = self._first_by_model[cell.model]
        return alike if len(first) == self._needed(cell.model) and first <= alike.keys() else {}

    def _needed(self, model: str) -> int:
        return FAILURES_TO_STOP + self._earlier_failures.get(model, 0)


def _without_ids(message: str) -> str:
    """Remove the words that hold a digit, since request ids and counts differ from call to call."""
    return re.sub(r"[\w-]*\d[\w-]*", "", message)
