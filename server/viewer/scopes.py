"""Loading the results that a screen is about, and keeping them until the store changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio
from anyio import to_thread

from ...grading.diagnosis.findings import Examined
from ...store.activity import revision
from ...store.bulk_reads import CellScore, load_records
from ...store.suites import load_task
from ...tasks.common.errors import InputError
from ...tasks.slices import read_slice
from ..analysis.diagnosis import DONE, examine_all
from ..analysis.results import Part, Results, gather
from ..core.context import ServerContext
from .runs import run_ids_in

MAX_SCOPES_KEPT = 4
MAX_CELLS_EXAMINED_AT_ONCE = 400
"""Examining a cell reads its trace. A query that needs more says how far it is, and the page asks again."""


@dataclass(frozen=True)
class Scope:
    gathered: list[Results]
    results: Results
    """The suite that is on screen."""

    def part(self, slice_text: str) -> Part:
        """Select a slice, in the first subset that has any of it. Raises InputError."""
        chosen = read_slice(slice_text, self.results.vocabulary)
        parts = self.results.parts(chosen)
        if self.results.labels and not any(pair.submission for pair in self.results.entrants):
            parts = [part for part in parts if part.tasks]
        if not parts:
            raise InputError(f"No task of these results is in the slice '{chosen}'.")
        return parts[0]


class Scopes:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._loading = anyio.Lock()
        self._revision = ""
        self._gathered: dict[tuple[str, str], list[Results]] = {}
        self._examined: dict[CellScore, Examined] = {}
        self._task_names: dict[str, str] = {}

    async def load(self, suite: str, runs: str) -> Scope:
        """Load the named runs, or else all of a suite's. With runs of several suites, `suite` picks one to show."""
        only_suite = "" if runs else suite
        key = (only_suite, runs)
        async with self._loading:
            latest = await revision(self._context.store)
            if latest != self._revision or len(self._gathered) > MAX_SCOPES_KEPT:
                self._revision, self._gathered = latest, {}
            if key not in self._gathered:
                self._gathered[key] = await gather(self._context, only_suite, run_ids_in(runs))
            gathered = self._gathered[key]

        by_suite = {results.suite: results for results in gathered}
        return Scope(gathered, by_suite.get(suite, gathered[0]))

    async def examine(self, cells: Sequence[CellScore]) -> tuple[dict[str, Examined], int]:
        """Diagnose some more of these cells. Returns the results so far by cell id, and how many cells are left."""
        done = [cell for cell in cells if cell.status in DONE]
        waiting = [cell for cell in done if cell not in self._examined]
        batch = {cell.cell_id: cell for cell in waiting[:MAX_CELLS_EXAMINED_AT_ONCE]}
        if batch:
            records = await load_records(self._context.store, batch)
            for examined in await to_thread.run_sync(examine_all, records, self._context.store.blobs):
                self._examined[batch[examined.cell_id]] = examined

        known = {cell.cell_id: self._examined[cell] for cell in done if cell in self._examined}
        return known, len(waiting) - len(batch)

    async def task_names(self, results: Results) -> dict[str, str]:
        """Map each task's id to its name."""
        for version in results.versions.values():
            if version not in self._task_names:
                self._task_names[version] = (await load_task(self._context.store, version)).name
        return {task: self._task_names[version] for task, version in results.versions.items()}
