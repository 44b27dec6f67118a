"""Comparing two sides in each suite and subset that they share."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from anyio import to_thread

from pawbench_mcp.server.analysis.comparison import Comparison, describe_pairing
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_cells
from pawbench_mcp.server.analysis.pairing import Pairing, narrowed_to_origins
from pawbench_mcp.server.analysis.pairs import Pair, name_of
from pawbench_mcp.server.analysis.results import Results, View, load_results, read_slice_of
from pawbench_mcp.server.analysis.selection import Side, read_side, run_ids_in, selection_of
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import Slice, fold

MAX_CELLS = 1000
"""The most cells, on both sides together, whose traces one comparison reads."""


class SideBySide(Frozen):
    """A comparison for each subset. The overall figures are null, as subsets are never averaged together."""

    summary: str
    suite: str
    slice: str
    baseline_score: None = None
    candidate_score: None = None
    difference: None = None
    ci_low: None = None
    ci_high: None = None
    p_value: None = None
    verdict: None = None
    provisional: bool
    is_complete: bool
    subsets: list[Comparison]
    warnings: list[str]
    next: str = "A slice such as 'subset=...' shows one of these in full."

    def name_of(self, one: Comparison) -> str:
        return _name(one.suite, one.subset or "", is_only_suite=one.suite == self.suite)


async def compare_named(
    context: ServerContext, baseline: str, candidate: str, slice_text: str = "", suite: str = ""
) -> Comparison | SideBySide:
    """Compare two sides as a user names them. Raises InputError."""
    return await compare(
        context, await read_side(context, baseline), await read_side(context, candidate), slice_text, suite
    )


async def compare(
    context: ServerContext,
    baseline: Side,
    candidate: Side,
    slice_text: str = "",
    suite: str = "",
    *,
    count_findings: bool = True,
) -> Comparison | SideBySide:
    """Load two sides and compare them on a slice, separately for each subset. Raises InputError.

    Counting findings reads the cells' traces, and the rest reads only their scores.
    """
    # A side that names runs determines the suites, so it is loaded first.
    if candidate.names_runs or (candidate.configuration and not baseline.names_runs):
        after = await _load_side(context, candidate, suite, [], baseline)
        before = await _load_side(context, baseline, suite, after, candidate)
    else:
        before = await _load_side(context, baseline, suite, [], candidate)
        after = await _load_side(context, candidate, suite, before, baseline)

    def view_both() -> tuple[Slice, dict[tuple[str, str], View], dict[tuple[str, str], View]]:
        chosen = read_slice_of([*before, *after], slice_text)
        first = _views(narrowed_to_origins(before, after), baseline, chosen)
        return chosen, first, _views(narrowed_to_origins(after, before), candidate, chosen)

    chosen, baseline_views, candidate_views = await to_thread.run_sync(view_both)
    shared = baseline_views.keys() & candidate_views.keys()
    if not shared:
        raise InputError(
            f"No task in '{chosen}' was run by both sides. start_run(like=...) runs the same tasks again."
        )

    async def compare_views(key: tuple[str, str]) -> Comparison:
        pairing = await to_thread.run_sync(Pairing, baseline_views[key], candidate_views[key])
        sample = _sample(pairing, MAX_CELLS // len(shared)) if count_findings else []
        examination = await examine_cells(context, sample) if sample else Examination()
        return await to_thread.run_sync(describe_pairing, pairing, examination)

    views = dict(sorted((baseline_views | candidate_views).items()))
    if len(views) == 1:
        return await compare_views(*views)

    suites = list(dict.fromkeys(suite for suite, _ in views))
    compared: dict[str, Comparison] = {}
    warnings: list[str] = []
    for key, view in views.items():
        name = _name(view.results.suite, view.subset, is_only_suite=len(suites) == 1)
        if key not in shared:
            warnings.append(
                f"{name} is left out, as the {'candidate' if key in baseline_views else 'baseline'} lacks it."
            )
            continue
        try:
            compared[name] = await compare_views(key)
        except InputError as error:
            warnings.append(f"{name} is left out. {error}")
    if not compared:
        raise InputError(" ".join(warnings[:5]))

    return SideBySide(
        summary=_summary(compared),
        suite=", ".join(suites),
        slice=str(chosen),
        provisional=any(comparison.provisional for comparison in compared.values()),
        is_complete=len(compared) == len(shared)
        and all(comparison.is_complete for comparison in compared.values()),
        subsets=list(compared.values()),
        warnings=warnings,
    )


async def _load_side(
    context: ServerContext, side: Side, suite: str, loaded: Sequence[Results], other: Side
) -> list[Results]:
    """Load each suite in which a side has results. `loaded` is the other side, if that has been loaded.

    If only the other side names runs, and the two have a pair in common, this one leaves those runs out.
    """
    selection = await selection_of(context, side, ", ".join(results.suite for results in loaded) or suite)
    if loaded and not (selection.run_ids or loaded[0].are_runs_named):
        candidates = list(loaded)
    else:
        candidates = await load_results(context, selection)

    excluded: list[str] = []
    if other.names_runs and not side.names_runs and _pairs_on(side, candidates) & _pairs_on(other, loaded):
        excluded = [run_id for results in loaded for run_id in results.runs]
        candidates = await load_results(context, selection, leaving_out=excluded)

    if found := [results for results in candidates if _pairs_on(side, [results])]:
        return found

    # A side may have only results that stay out of leaderboards, such as a retry. It then stands for their runs.
    if chosen := [cell.run_id for results in candidates for cell in results.chosen_cells_of(side)]:
        return await _load_side(context, replace(side, run_ids=run_ids_in(*chosen)), suite, loaded, other)
    if side.configuration and _pairs_on(Side(model=side.model, harness=side.harness), candidates):
        raise InputError(
            f"Unknown configuration {side.configuration[:50]!r}. Each row of get_leaderboard has a configuration_id."
        )
    known = some_of(map(name_of, sorted(_pairs_on(Side(), candidates)))) or "nothing"
    apart = f", apart from {some_of(excluded, 3)}" if excluded else ""
    raise InputError(
        f"No result in the suite {some_of(results.suite for results in candidates)} fits {str(side)[:200]!r}{apart}. "
        f"There are results for: {known}. To use another suite, give suite."
    )


def _pairs_on(side: Side, loaded: Sequence[Results]) -> set[Pair]:
    return {pair.pair for results in loaded for pair in results.pairs if pair.is_on(side)}


def _views(loaded: Sequence[Results], side: Side, chosen: Slice) -> dict[tuple[str, str], View]:
    """Return the views in which a side has results, by suite and subset."""
    views: dict[tuple[str, str], View] = {}
    for results in loaded:
        for view in results.views(chosen, side):
            if view.pairs:
                views[results.suite, fold(view.subset)] = view
    return views


def _sample(pairing: Pairing, max_cells: int) -> list[str]:
    """Choose the cells of whole tasks, in an order that is fixed by the tasks' ids, until there are `max_cells`."""
    scored = {paired.task for paired in pairing.scored_tasks}
    cells = [cell for cell in pairing.all_cells if cell.task in scored and cell.status in DONE]
    sizes = Counter(cell.task for cell in cells)
    chosen: set[str] = set()
    room = max_cells
    for task in sorted(sizes, key=lambda task: hashlib.sha256(task.encode()).digest()):
        room -= sizes[task]
        if room < 0 and chosen:
            break
        chosen.add(task)
    return [cell.cell_id for cell in cells if cell.task in chosen]


def _summary(compared: dict[str, Comparison]) -> str:
    changes: list[str] = []
    for name, change in compared.items():
        if change.difference is None:
            changes.append(f"{name} has no verdict")
        else:
            changes.append(f"{name} {100 * change.difference:+.1f} ({change.verdict})")
    summary = f"Subsets are never averaged together. The candidate's change in points: {some_of(changes)}."
    if any(comparison.provisional for comparison in compared.values()):
        return f"These verdicts are provisional, as a run is unfinished. {summary}"
    return summary


def _name(suite: str, subset: str, *, is_only_suite: bool) -> str:
    return subset if is_only_suite and subset else f"{suite} {subset}".strip()
