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
        self._first_by_model = defaultdict[str, dict[str, Failure | None]](dict)

    def note_start(self, cell: Cell) -> None:
        first = self._first_by_model[cell.model]
        if len(first) < self._needed(cell.model):
            first[cell.cell_id] = None

    def note_failure(self, cell: Cell, failure: Failure) -> dict[str, Failure]:
        """Return the failures of the model's first cells, by cell id, if they are now all alike. Otherwise none."""
        first = self._first_by_model[cell.model]
        if cell.cell_id not in first or failure.kind != "provider" or failure.cause == "content_filter":
            return {}
        first[cell.cell_id] = failure

        failures = {cell_id: failure for cell_id, failure in first.items() if failure}
        wordings = {_without_ids(failure.message) for failure in failures.values()}
        return failures if len(failures) == self._needed(cell.model) and len(wordings) == 1 else {}

    def _needed(self, model: str) -> int:
        return FAILURES_TO_STOP + self._earlier_failures.get(model, 0)


def _without_ids(message: str) -> str:
    """Remove the words that hold a digit, since request ids and counts differ from call to call."""
    return re.sub(r"[\w-]*\d[\w-]*", "", message)
