"""Comparing two sides in each suite and subset that they share, and telling whether the result fails a build.

This module finds the sides' results. `pairing` tests the change, and `comparison` works out the rest and words it.
"""

import hashlib
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from anyio import to_thread

from pawbench_mcp.grading.statistics.paired import MIN_TASKS, holm
from pawbench_mcp.server.analysis.comparison import Comparison, describe_pairing
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_cells
from pawbench_mcp.server.analysis.pairing import Change, Pairing, fork_origins, rounded_p_value
from pawbench_mcp.server.analysis.pairs import Pair, PairResults, name_of
from pawbench_mcp.server.analysis.results import Results, View, load_results, read_slice_of
from pawbench_mcp.server.analysis.scores import is_covered, reaches, signed_points
from pawbench_mcp.server.analysis.selection import Side, selection_of
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import Slice, fold

MAX_CELLS = 1000
"""The most cells, on both sides together, whose traces one comparison reads."""
FEWEST_FALLS = 3
"""If this many tasks fall and none rises, a regression cannot be ruled out, however few changed."""

NamedSide = tuple[Side, str]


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


class PairChange(Frozen):
    """The change from one pair of a leaderboard to another, as `compare` gives it."""

    baseline: str
    candidate: str
    sides: tuple[str, str]
    """The two as `compare` takes them."""
    change: Change
    adjusted_p_value: float | None
    """This allows for the number of pairs that are compared."""
    provisional: bool
    warnings: list[str]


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

    chosen = await to_thread.run_sync(read_slice_of, [*before, *after], slice_text)
    baseline_views = await to_thread.run_sync(_views, baseline, before, after, chosen)
    candidate_views = await to_thread.run_sync(_views, candidate, after, before, chosen)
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
            lacking = "candidate" if key in baseline_views else "baseline"
            warnings.append(f"{name} is left out, as the {lacking} lacks it.")
            continue
        try:
            compared[name] = await compare_views(key)
        except InputError as error:
            warnings.append(f"{name} is left out. {error}")
    if not compared:
        raise InputError(" ".join(warnings[:5]))

    is_provisional = any(comparison.provisional for comparison in compared.values())
    are_complete = all(comparison.is_complete for comparison in compared.values())
    return SideBySide(
        summary=_summary(compared, is_provisional),
        suite=", ".join(suites),
        slice=str(chosen),
        provisional=is_provisional,
        is_complete=are_complete and len(compared) == len(shared),
        subsets=list(compared.values()),
        warnings=warnings,
    )


def sides_of_pairs(view: View) -> list[NamedSide]:
    """Return the side that stands for each pair of a view, with the pair's name.

    A pair that ran under several conditions has a side for each.
    """
    results_by_pair = Counter(pair.pair for pair in view.results.pairs)
    sides: list[NamedSide] = []
    for pair in view.pairs:
        configuration = pair.conditions.id if results_by_pair[pair.pair] > 1 else ""
        sides.append((Side(model=pair.model, harness=pair.harness, configuration=configuration), pair.name))
    return sides


def compare_related_pairs(view: View) -> list[PairChange]:
    """Test the pairs of a view that share a model or a harness, and list the largest change first. It is CPU-bound."""
    compared: list[tuple[str, str, Pairing]] = []
    for (baseline, baseline_name), (candidate, candidate_name) in _related(sides_of_pairs(view)):
        pairing = Pairing(view.of(baseline), view.of(candidate))
        if pairing.tasks or pairing.overall.difference is not None:
            compared.append((baseline_name, candidate_name, pairing))
    compared.sort(key=lambda item: -abs(item[2].overall.difference or 0))

    changes: list[PairChange] = []
    adjusted = holm([pairing.overall.p_value for _, _, pairing in compared])
    for (baseline_name, candidate_name, pairing), p_value in zip(compared, adjusted, strict=True):
        changes.append(
            PairChange(
                baseline=baseline_name,
                candidate=candidate_name,
                sides=(str(pairing.baseline.side), str(pairing.candidate.side)),
                change=pairing.overall,
                adjusted_p_value=rounded_p_value(p_value),
                provisional=bool(pairing.unfinished_runs),
                warnings=[] if pairing.has_submission else pairing.warnings,
            )
        )
    return changes


def objections(
    comparison: Comparison | SideBySide, *, on_regression: bool, max_drop: float | None
) -> list[str]:
    """List the reasons to fail a build, if any. A gate that cannot tell fails, and says what it needs."""
    if not on_regression and max_drop is None:
        return []
    if isinstance(comparison, Comparison):
        return _objections_in_subset(comparison, on_regression, max_drop)

    found: list[str] = []
    for subset in comparison.subsets:
        for objection in _objections_in_subset(subset, on_regression, max_drop):
            found.append(f"in {comparison.name_of(subset)}, {objection}")
    if not (found or comparison.is_complete):
        found.append(f"a subset could not be compared. {' '.join(comparison.warnings)}")
    return found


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
    chosen = dict.fromkeys(cell.run_id for results in candidates for cell in results.chosen_cells_of(side))
    if chosen:
        return await _load_side(context, replace(side, run_ids=tuple(chosen)), suite, loaded, other)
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


def _views(
    side: Side, loaded: Sequence[Results], other: Sequence[Results], chosen: Slice
) -> dict[tuple[str, str], View]:
    """Return the views in which a side has results, by suite and subset.

    If the other side was forked from cells of this one, only those count. A fork may have another model or harness
    than its origin, so matching by name could choose the wrong pair.
    """
    if origins := fork_origins(other):
        narrowed = [_only_cells(results, origins) for results in loaded]
        loaded = [results for results in narrowed if results.pairs] or loaded

    views: dict[tuple[str, str], View] = {}
    for results in loaded:
        for view in results.views(chosen, side):
            if view.pairs:
                views[results.suite, fold(view.subset)] = view
    return views


def _only_cells(results: Results, cell_ids: set[str]) -> Results:
    pairs: list[PairResults] = []
    for pair in results.pairs:
        cells: dict[str, list[CellScore]] = {}
        for cell in pair.all_cells:
            if cell.cell_id in cell_ids:
                cells.setdefault(cell.task, []).append(cell)
        if cells:
            pairs.append(PairResults(pair.conditions, cells))
    return replace(results, pairs=pairs)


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


def _summary(compared: dict[str, Comparison], is_provisional: bool) -> str:
    changes: list[str] = []
    for name, change in compared.items():
        if change.difference is None:
            changes.append(f"{name} has no verdict")
        else:
            changes.append(f"{name} {signed_points(change.difference)} ({change.verdict})")
    summary = f"Subsets are never averaged together. The candidate's change in points: {some_of(changes)}."
    if is_provisional:
        return f"These verdicts are provisional, as a run is unfinished. {summary}"
    return summary


def _name(suite: str, subset: str, *, is_only_suite: bool) -> str:
    return subset if is_only_suite and subset else f"{suite} {subset}".strip()


def _related(sides: Sequence[NamedSide]) -> list[tuple[NamedSide, NamedSide]]:
    """Choose each baseline and its candidate among the sides of pairs.

    Each harness is compared with the first harness that its model ran in, and each model with the first model that
    its harness ran. Pairs that have neither in common are compared with the first pair. Scores play no part in the
    choice, because the best of several is partly lucky.
    """
    by_model = defaultdict[str, list[NamedSide]](list)
    by_harness = defaultdict[str, list[NamedSide]](list)
    with_model: list[NamedSide] = []
    for side, name in sides:
        by_model[side.model].append((side, name))
        if side.model != NO_MODEL:
            by_harness[side.harness].append((side, name))
            with_model.append((side, name))

    without_model = by_model.pop(NO_MODEL, [])
    groups = [group for group in [*by_model.values(), *by_harness.values()] if len(group) > 1]
    if not groups:
        groups = [with_model] if len(with_model) > 1 else [[*without_model, *with_model]]
    return list(dict.fromkeys((group[0], candidate) for group in groups for candidate in group[1:]))


def _objections_in_subset(comparison: Comparison, on_regression: bool, max_drop: float | None) -> list[str]:
    found: list[str] = []
    if max_drop is not None and comparison.difference is not None:
        lowest = comparison.difference_bounds[0] if comparison.difference_bounds else comparison.difference
        allowed = f"and {100 * max_drop:.1f} are allowed."
        if not reaches(comparison.difference, -max_drop):
            found.append(f"the score fell by {-100 * comparison.difference:.1f} points, {allowed}")
        elif not reaches(lowest, -max_drop):
            found.append(
                f"the gaps could hide a fall of {-100 * lowest:.1f} points, {allowed} {comparison.next}"
            )

    if on_regression:
        for change in [comparison, *comparison.by_slice]:
            if change.verdict == "worse" and change.difference is not None:
                drop = -100 * change.difference
                found.append(
                    f"a regression of {drop:.1f} points on {change.slice} (p = {change.p_value:.2g})."
                )

    doubt = _why_it_cannot_tell(comparison, needs_test=max_drop is None)
    return [*found, f"it cannot tell. {doubt}"] if doubt and not found else found


def _why_it_cannot_tell(comparison: Comparison, *, needs_test: bool) -> str:
    """Say why a regression cannot be ruled out, and what is needed. Returns "" if it can be."""
    if comparison.why_incomplete:
        return f"{comparison.why_incomplete} {comparison.next}"

    if needs_test and comparison.unadjusted_verdict == "worse":
        return "The score fell by more than chance explains, unless the baseline was the luckiest of its study's tries."

    compared = comparison.task_count or 0
    wanted = compared + comparison.tasks_not_run
    if wanted and not is_covered(compared / wanted):
        shared = comparison.shared_slice
        chosen = shlex.quote(shared) if shared else "with the candidate's tasks"
        return (
            f"The candidate ran {compared} of the baseline's {wanted} tasks. "
            f"Run the rest, or gate on these alone: add --slice {chosen}."
        )

    if not needs_test or comparison.verdict == "better":
        return ""
    if comparison.verdict == "untested":
        return f"{comparison.summary} --max-drop needs no test."
    if compared < MIN_TASKS:
        return f"{compared} tasks are too few for a verdict. Run {MIN_TASKS} or more, or give --max-drop."
    if comparison.tasks_lower >= FEWEST_FALLS and not comparison.tasks_higher:
        return (
            f"{comparison.tasks_lower} tasks fell and none rose, which is too little for a verdict. "
            "Run more tasks or repeats, or give --max-drop."
        )
    return ""
