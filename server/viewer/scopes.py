"""Loading the results that a screen is about, and keeping them until the store changes."""

from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.server.analysis.diagnosis import DONE, examine_cells
from pawbench_mcp.server.analysis.results import Results, View, load_results, read_slice_of, whole_views
from pawbench_mcp.server.analysis.selection import Selection, run_ids_in
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.runs import revision
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError

MAX_SCOPES_KEPT = 4
MAX_CELLS_EXAMINED_AT_ONCE = 400
"""Examining a cell reads its trace. A query that needs more says how far it is, and the page asks again."""


@dataclass(frozen=True)
class Scope:
    views: list[View]
    """A view of all the tasks of each selected suite and subset."""
    results: Results
    """The suite that is on screen."""

    @property
    def own_views(self) -> list[View]:
        return [view for view in self.views if view.results is self.results]

    def view(self, slice_text: str) -> View:
        """Select a slice, in the first subset that has any of it. Raises InputError."""
        chosen = read_slice_of([self.results], slice_text)
        view = self.results.views(chosen)[0] if chosen.terms else self.own_views[0]
        if self.results.catalogue.labels and not (view.pairs or view.slice_tasks):
            raise InputError(f"No task of these results is in the slice '{chosen}'.")
        return view


class Scopes:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._loading = anyio.Lock()
        self._revision = ""
        self._views: dict[Selection, list[View]] = {}
        self._examined: dict[CellScore, DiagnosedCell] = {}
        self._task_names: dict[str, str] = {}

    async def load(self, suite: str, runs: str) -> Scope:
        """Load the named runs, or else all of a suite's. With runs of several suites, `suite` picks one to show."""
        selection = Selection("" if runs else suite, run_ids_in(runs))
        async with self._loading:
            latest = await revision(self._context.store)
            if latest != self._revision or len(self._views) > MAX_SCOPES_KEPT:
                self._revision, self._views = latest, {}
            if selection not in self._views:
                loaded = await load_results(self._context, selection)
                self._views[selection] = await anyio.to_thread.run_sync(whole_views, loaded)
            views = self._views[selection]

        by_suite = {view.results.suite: view.results for view in views}
        return Scope(views, by_suite.get(suite, views[0].results))

    async def examine(self, cells: Iterable[CellScore]) -> tuple[dict[str, DiagnosedCell], int]:
        """Diagnose some more of these cells. Returns the results so far by cell id, and how many cells are left."""
        done = [cell for cell in cells if cell.status in DONE]
        waiting = [cell for cell in done if cell not in self._examined]
        batch = {cell.cell_id: cell for cell in waiting[:MAX_CELLS_EXAMINED_AT_ONCE]}
        if batch:
            for cell_id, examined in (await examine_cells(self._context, batch)).cells.items():
                self._examined[batch[cell_id]] = examined

        known = {cell.cell_id: self._examined[cell] for cell in done if cell in self._examined}
        return known, len(waiting) - len(batch)

    async def task_names(self, cells: Iterable[CellScore]) -> dict[str, str]:
        """Map the hash of each cell's task, and perhaps of others, to the task's name."""
        for version in {cell.task_hash for cell in cells} - self._task_names.keys():
            self._task_names[version] = (await load_task(self._context.store, version)).name
        return self._task_names
