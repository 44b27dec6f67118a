"""The answers to the page's queries about a set of results. The live viewer gives them, and a report records them.

Each but `findings_in` is a plain function of loaded results, and is CPU-bound.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pawbench_mcp.grading.diagnosis.findings import CAVEAT, DiagnosedCell
from pawbench_mcp.server.analysis.compare import (
    SideBySide,
    compare,
    compare_related_pairs,
    sides_of_pairs,
)
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.diagnosis import Examination, sum_up
from pawbench_mcp.server.analysis.experiments import TestableFinding
from pawbench_mcp.server.analysis.leaderboard import rank
from pawbench_mcp.server.analysis.results import Results, View, read_slice_of
from pawbench_mcp.server.analysis.selection import Side, read_side, run_number
from pawbench_mcp.server.api.spelling import command_for
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.runs import shown_status
from pawbench_mcp.server.viewer.wording import for_people, shown
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.slices import Slice


@dataclass(frozen=True)
class Scope:
    """The results that a screen is about."""

    views: Sequence[View]
    """A view of all the tasks of each selected suite and subset."""
    results: Results
    """The suite that is on screen."""

    @property
    def own_views(self) -> list[View]:
        return [view for view in self.views if view.results is self.results]

    @cached_property
    def rows_on_all_tasks(self) -> dict[CellScore, list[str]]:
        return cells_in(self.own_views)

    def view(self, slice_text: str) -> View:
        """Select a slice, in the first subset that has any of it. Raises InputError."""
        chosen = read_slice_of([self.results], slice_text)
        view = self.results.views(chosen)[0] if chosen.terms else self.own_views[0]
        if self.results.catalogue.labels and not (view.pairs or view.slice_tasks):
            raise InputError(f"No task of these results is in the slice '{chosen}'.")
        return view


def scopes_of(views: Sequence[View]) -> dict[str, Scope]:
    """Return the scope of each suite, given a view of all the tasks of each suite and subset."""
    return {view.results.suite: Scope(views, view.results) for view in views}


def choices(scope: Scope, runs: Iterable[Run]) -> Json:
    """List what there is to choose from: the slices, and the sides that can be compared, which include `runs`.

    A slice with no dimension is a whole suite or a whole subset.
    """
    slices: list[Json] = []
    for view in scope.views:
        place = {"suite": view.results.suite, "subset": view.subset}
        for chosen in slices_of(view):
            dimension = "" if chosen == view.slice else chosen.terms[-1][0]
            slices.append({**place, "slice": str(chosen), "dimension": dimension})

    groups = side_groups(scope.own_views)
    groups["Runs"] = {
        Side(run_ids=(run.id,)): f"{run.id} ({run.label})" if run.label else run.id for run in runs
    }
    sides: list[Json] = []
    for group, names in groups.items():
        sides += [{"text": str(side), "name": name, "group": group} for side, name in names.items()]

    return {
        "suite": scope.results.suite,
        "runs": sorted(scope.results.runs, key=run_number),
        "selection": _selection_of(scope.results),
        "slices": slices,
        "sides": sides,
        "has_cells": any(pair.cells for pair in scope.results.pairs),
    }


def subset_boards(views: Sequence[View]) -> Json:
    """Rank each suite and subset, so that the page can show them side by side. One alone is not listed."""
    if len(views) < 2:
        return {"subsets": []}
    return {"subsets": [{"subset": view.subset, "board": _board(view)} for view in views]}


def overview_of(view: View) -> Json:
    """Rank a slice, compare its related pairs, and list its tasks with their hashes."""
    return {
        "board": _board(view),
        "contests": [shown(change) for change in compare_related_pairs(view)],
        "version": view.results.suite_version,
        "tasks": [[task, view.results.catalogue.versions[task]] for task in view.tasks],
    }


def shown_comparison(found: Comparison | SideBySide) -> Json:
    """The page shows one subset at a time. If the sides have others too, their warnings are kept."""
    if isinstance(found, SideBySide):
        first = found.subsets[0]
        found = first.model_copy(update={"warnings": [*first.warnings, *found.warnings]})
    return {"comparison": shown(found), "flagged": {count.kind: count.cells for count in found.findings}}


async def findings_in(
    context: ServerContext, view: View, cells: Mapping[str, Cell], examination: Examination
) -> Json:
    """Give what `diagnose` gives for a view's cells, and the experiments that have been run.

    `cells` holds all of them by id, and `examination` those that are done.
    """
    runs = {cell.run_id: view.results.runs[cell.run_id] for cell in cells.values()}
    labels = {cell.task_hash: view.results.catalogue.labels[cell.task] for cell in cells.values()}
    diagnosis, _ = await sum_up(context, examination, cells, labels, runs, str(view.slice))
    stored = await load_runs(context.store) if diagnosis.findings else []

    answer = shown(diagnosis)
    answer["notes"] = [for_people(note) for note in diagnosis.notes if note != CAVEAT]
    for finding, fields in zip(diagnosis.findings, answer["findings"], strict=True):
        calls = filter(None, [finding.experiment, finding.control])
        fields["commands"] = [command_for("start_run", arguments) for arguments in calls]
        fields["tried"] = await _experiment_so_far(context, finding, stored)
    return answer


async def _experiment_so_far(
    context: ServerContext, finding: TestableFinding, stored: Sequence[Run]
) -> Json | None:
    """Find the runs of a finding's experiment, and compare its sides."""
    experiment, control = finding.experiment or {}, finding.control or {}
    run_ids: list[str] = []
    for run in reversed(stored):
        has_label = run.label in (experiment.get("label"), control.get("label"))
        if has_label or run.plan.fills_gaps_of == experiment.get("like"):
            run_ids.append(run.id)
    if not run_ids:
        return None

    tried: Json = {"runs": run_ids}
    if finding.compare:
        try:
            baseline = await read_side(context, finding.compare["baseline"])
            candidate = await read_side(context, finding.compare["candidate"])
            found = await compare(context, baseline, candidate, count_findings=False)
        except InputError:  # One of its two runs has yet to be started.
            return tried
        tried |= {"sides": finding.compare, "verdict": found.verdict, "summary": for_people(found.summary)}
    return tried


def kinds_in(examined: Iterable[DiagnosedCell]) -> Json:
    """List the kinds of each cell's findings by its id. Cells with none are left out."""
    flagged = [cell for cell in examined if cell.findings]
    return {"kinds": {cell.cell_id: [finding.kind for finding in cell.findings] for cell in flagged}}


def cell_table(scope: Scope, view: View, task_names: Mapping[str, str]) -> Json:
    """List all of a slice's cells, which the page filters, sorts and pages. `task_names` is keyed by hash.

    There may be tens of thousands, so a cell is a list: its id, the index of its task's name, the index of the names
    of its rows, its status and its score.
    """
    names: dict[str, int] = {}
    rows: dict[tuple[str, ...], int] = {}
    cells: list[list[object]] = []
    for cell, own_rows in cells_in([view]).items():
        # The page's menu has the names that the rows have on all tasks.
        all_rows = (*own_rows, *scope.rows_on_all_tasks.get(cell, ()))
        name = names.setdefault(task_names[cell.task_hash], len(names))
        status = shown_status(cell.status, view.results.runs[cell.run_id])
        cells.append([cell.cell_id, name, rows.setdefault(all_rows, len(rows)), status, cell.score])
    return {"names": list(names), "rows": [list(dict.fromkeys(own)) for own in rows], "cells": cells}


def task_cells(cells: Iterable[tuple[Cell, str]], runs: Mapping[str, Run]) -> Json:
    """List cells of one task, each given with the name of its pair."""
    lines: list[Json] = []
    for cell, pair in cells:
        status = shown_status(cell.status, runs[cell.run_id])
        lines.append({"cell_id": cell.cell_id, "status": status, "score": cell.score, "pair": pair})
    return {"cells": lines}


def side_groups(views: Iterable[View]) -> dict[str, dict[Side, str]]:
    """Name each pair, each harness that ran several models, and each model that ran in several harnesses."""
    groups: dict[str, dict[Side, str]] = {"Pairs": {}, "Harnesses": {}, "Models": {}}
    models_by_harness = defaultdict[str, set[str]](set)
    harnesses_by_model = defaultdict[str, set[str]](set)
    for view in views:
        for side, name in sides_of_pairs(view):
            groups["Pairs"].setdefault(side, name)
            if side.model != NO_MODEL:
                models_by_harness[side.harness].add(side.model)
                harnesses_by_model[side.model].add(side.harness)

    for harness, models in models_by_harness.items():
        if len(models_by_harness) > 1 and len(models) > 1:
            groups["Harnesses"][Side(harness=harness)] = f"{harness}, with every model"
    for model, harnesses in harnesses_by_model.items():
        if len(harnesses_by_model) > 1 and len(harnesses) > 1:
            groups["Models"][Side(model=model)] = f"{model}, on every harness"
    return groups


def slices_of(view: View) -> list[Slice]:
    """List a view's own slice, and then those of its standard slices that have results."""
    catalogue, in_view = view.results.catalogue, set(view.tasks)
    has_submissions = any(pair.submission for pair in view.pairs)
    slices = [view.slice]
    for chosen in catalogue.standard_slices(view.slice):
        if chosen not in slices and (has_submissions or not in_view.isdisjoint(catalogue.tasks_in(chosen))):
            slices.append(chosen)
    return slices


def cells_in(views: Iterable[View]) -> dict[CellScore, list[str]]:
    """Map each cell that counts in any of the views to the names of its rows.

    It has several if a row is named differently in a slice, or if it needs no judge and its pair has had several.
    """
    names = defaultdict[CellScore, list[str]](list)
    for view in views:
        for pair in view.pairs:
            name = pair.name
            for cell in pair.all_cells:
                if name not in names[cell]:
                    names[cell].append(name)
    return names


def _board(view: View) -> Json:
    """The rows are just those of `get_leaderboard`. `stopped` counts each pair's queued cells in stopped runs."""
    ranked = rank([view], view.slice)
    board = shown(ranked) | ranked.model_dump(mode="json", include={"rows"})
    if not view.slice.terms:
        board["notes"] = [note.replace("the slice's", "the suite's") for note in board["notes"]]

    stopped = Counter[str]()
    for pair in view.pairs:
        for cell in pair.all_cells:
            if shown_status(cell.status, view.results.runs[cell.run_id]) == "stopped":
                stopped[pair.name] += 1
    return board | {"stopped": dict(stopped)}


def _selection_of(results: Results) -> str:
    """Say which tasks the named runs were asked to run, unless any of them ran all."""
    selections = dict.fromkeys(run.plan.slice for run in results.runs.values())
    if not results.are_runs_named or selections.keys() & {"", str(Slice())}:
        return ""
    return "; ".join(selections) if len(selections) <= 2 else "the tasks of these runs"
