"""The page's queries about a set of results: some runs, or all the runs of a suite."""

import math
from dataclasses import replace

from anyio import to_thread
from pydantic import NonNegativeInt

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell, summarise
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.selection import read_side, run_number
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.comparisons import first_subset
from pawbench_mcp.server.viewer.scopes import Scope, Scopes
from pawbench_mcp.server.viewer.views import (
    cell_line,
    cells_in,
    overview_of,
    run_choice,
    side_choices,
    slice_choices,
    subset_boards,
)
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.tasks.common.json_values import Json

PAGE_CELLS = 50


class ResultQueries:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._scopes = Scopes(context)

    async def scope(self, suite: str = "", runs: str = "") -> Json:
        """List what there is to choose from: the slices, and the sides that can be compared."""
        scope = await self._scopes.load(suite, runs)
        sides = await to_thread.run_sync(side_choices, scope.own_views)
        for run in await load_runs(self._context.store):
            if run.suite == scope.results.suite:
                sides.append(run_choice(run))
        return {
            "suite": scope.results.suite,
            "runs": sorted(scope.results.runs, key=run_number),
            "slices": await to_thread.run_sync(slice_choices, scope.views),
            "sides": [side.shown() for side in sides],
            "has_cells": any(pair.cells for pair in scope.results.pairs),
        }

    async def overview(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """Rank a slice and compare its pairs. This reads no trace."""
        scope = await self._scopes.load(suite, runs)
        return await to_thread.run_sync(_overview, scope, slice)

    async def compare(
        self, baseline: str, candidate: str, suite: str = "", runs: str = "", slice: str = ""
    ) -> Json:
        """Give what `compare` gives. A side that names no run stands for its results in the runs on screen."""
        scope = await self._scopes.load(suite, runs)
        sides = [await read_side(self._context, baseline), await read_side(self._context, candidate)]
        if scope.results.are_runs_named:
            sides = [
                side if side.names_runs else replace(side, run_ids=tuple(scope.results.runs))
                for side in sides
            ]
        view = await to_thread.run_sync(scope.view, slice)
        found = await compare(self._context, sides[0], sides[1], str(view.slice), scope.results.suite)
        return {"comparison": first_subset(found).model_dump(mode="json")}

    async def findings(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """Diagnose a slice's cells. `cells_left` is above 0 until all have been examined."""
        scope = await self._scopes.load(suite, runs)
        examined, left = await self._scopes.examine(await to_thread.run_sync(_cells_in, scope, slice))
        findings = [] if left else await to_thread.run_sync(summarise, list(examined.values()))
        return {"findings": [finding.model_dump(mode="json") for finding in findings], "cells_left": left}

    async def cells(
        self,
        suite: str = "",
        runs: str = "",
        slice: str = "",
        pair: str = "",
        status: str = "",
        kind: str = "",
        search: str = "",
        offset: NonNegativeInt = 0,
    ) -> Json:
        """List a page of a slice's cells, the lowest score first and those with no score last."""
        scope = await self._scopes.load(suite, runs)
        rows_of = await to_thread.run_sync(_cells_in, scope, slice)
        names = await self._scopes.task_names(rows_of)

        def select() -> list[CellScore]:
            wanted: list[CellScore] = []
            for cell, rows in rows_of.items():
                is_found = search.lower() in f"{cell.cell_id} {names[cell.task_hash]}".lower()
                if is_found and status in ("", cell.status) and (not pair or pair in rows):
                    wanted.append(cell)
            return sorted(wanted, key=lambda cell: math.inf if cell.score is None else cell.score)

        matching = await to_thread.run_sync(select)
        if kind:
            examined, left = await self._scopes.examine(matching)
            if left:
                return {"cells_left": left}
            matching = [cell for cell in matching if _has_finding(examined.get(cell.cell_id), kind)]

        page = matching[offset : offset + PAGE_CELLS]
        examined, _ = await self._scopes.examine(page)
        lines = [
            cell_line(cell, rows_of[cell], names[cell.task_hash], examined.get(cell.cell_id)) for cell in page
        ]
        return {"cells": lines, "total": len(matching), "page_size": PAGE_CELLS}


def _overview(scope: Scope, slice_text: str) -> Json:
    return overview_of(scope.view(slice_text)) | {
        "subsets": subset_boards(scope.views),
        "version": scope.results.suite_version,
        "hashes": dict(scope.results.catalogue.versions),
    }


def _cells_in(scope: Scope, slice_text: str) -> dict[CellScore, list[str]]:
    """Map a slice's cells to the names of their rows. The page's menu has the names that the rows have on all tasks."""
    view = scope.view(slice_text)
    rows_of = cells_in([view])
    if slice_text:
        for cell, rows in cells_in(scope.own_views).items():
            if cell in rows_of:
                rows_of[cell] = list(dict.fromkeys(rows_of[cell] + rows))
    return rows_of


def _has_finding(examined: DiagnosedCell | None, kind: str) -> bool:
    return examined is not None and any(finding.kind == kind for finding in examined.findings)
