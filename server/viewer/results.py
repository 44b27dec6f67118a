"""The page's queries about a set of results: some runs, or all the runs of a suite."""

import math

from anyio import to_thread
from pydantic import NonNegativeInt

from ...grading.diagnosis.findings import Examined, summarise
from ...store.bulk_reads import CellScore
from ...store.runs import load_runs
from ...tasks.common.json_values import Json
from ..analysis import side_by_side
from ..analysis.pairs import PairResults, oldest_first
from ..analysis.results import Part
from ..analysis.sides import keys_in
from ..core.context import ServerContext
from ..reports.comparisons import first_subset
from ..reports.listing import cell_line, counted_cells
from ..reports.sides import run_side, sides_of
from ..reports.views import slice_choices, subset_boards, view_of
from .runs import run_ids_in
from .scopes import Scope, Scopes

PAGE_CELLS = 50


class ResultQueries:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._scopes = Scopes(context)

    async def scope(self, suite: str = "", runs: str = "") -> Json:
        """List what there is to choose from: the slices, and the sides that can be compared."""
        scope = await self._scopes.load(suite, runs)
        sides = sides_of(scope.results)
        for run in await load_runs(self._context.store):
            if run.suite == scope.results.suite:
                sides.append(run_side(run.id, run.label))
        return {
            "suite": scope.results.suite,
            "runs": oldest_first(scope.results.runs),
            "slices": await to_thread.run_sync(slice_choices, scope.gathered),
            "sides": [side.shown() for side in sides],
            "has_cells": any(pair.cells for pair in scope.results.entrants),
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
        shown_runs = [run_id for run_id in run_ids_in(runs) if run_id in scope.results.runs]
        baseline, candidate = _within(shown_runs, baseline), _within(shown_runs, candidate)
        chosen = str(scope.part(slice).slice)
        found = await side_by_side.compare(self._context, baseline, candidate, chosen, scope.results.suite)
        return {"comparison": first_subset(found).model_dump(mode="json")}

    async def findings(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """Diagnose a slice's cells. `cells_left` is above 0 until all have been examined."""
        scope = await self._scopes.load(suite, runs)
        examined, left = await self._scopes.examine([cell for _, cell in _cells_in(scope.part(slice))])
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
        names = await self._scopes.task_names(scope.results)

        def is_wanted(results: PairResults, cell: CellScore) -> bool:
            is_found = search.lower() in f"{cell.cell_id} {names[cell.task]}".lower()
            return is_found and status in ("", cell.status) and (not pair or pair == results.name)

        def select() -> list[tuple[PairResults, CellScore]]:
            wanted = [line for line in _cells_in(scope.part(slice)) if is_wanted(*line)]
            return sorted(wanted, key=_lowest_score_first)

        matching = await to_thread.run_sync(select)
        if kind:
            examined, left = await self._scopes.examine([cell for _, cell in matching])
            if left:
                return {"cells_left": left}
            matching = [
                (results, cell)
                for results, cell in matching
                if _has_finding(examined.get(cell.cell_id), kind)
            ]

        page = matching[offset : offset + PAGE_CELLS]
        examined, _ = await self._scopes.examine([cell for _, cell in page])
        lines = [
            cell_line(results, cell, names[cell.task], examined.get(cell.cell_id)) for results, cell in page
        ]
        return {"cells": lines, "total": len(matching), "page_size": PAGE_CELLS}


def _overview(scope: Scope, slice_text: str) -> Json:
    part = scope.part(slice_text)
    return view_of(part, part.slice, {}).model_dump(mode="json", exclude={"findings"}) | {
        "subsets": subset_boards(scope.gathered),
        "version": scope.results.suite_version,
        "hashes": scope.results.versions,
    }


def _within(run_ids: list[str], side: str) -> str:
    if keys_in(side) & {"run", "label"}:
        return side
    return ", ".join([*run_ids, side])


def _cells_in(part: Part) -> list[tuple[PairResults, CellScore]]:
    tasks = set(part.tasks)
    return [(pair, cell) for pair, cell in counted_cells(part.results) if cell.task in tasks]


def _lowest_score_first(line: tuple[PairResults, CellScore]) -> float:
    _, cell = line
    return math.inf if cell.score is None else cell.score


def _has_finding(examined: Examined | None, kind: str) -> bool:
    return examined is not None and any(finding.kind == kind for finding in examined.findings)
