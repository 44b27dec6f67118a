"""Whether a candidate does better than a baseline within one subset: overall, by slice and by task."""

from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean

from ...store.records import UNDER_WAY, Run
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from .changes import Change, change_in_means, change_on, corrected
from .differences import Difference, differences_between, with_variation
from .fork_origins import ORIGIN_NOTE, origins_of
from .pairing import Matches, Pairing, beside_submissions, pair_up
from .pairs import PairResults, name_of
from .results import Part, Results
from .retries import Retries, on_retries, split_by_retry
from .rows import Figure
from .sides import latest_configurations, match
from .wording import Needs, in_words, needs_of, on_pairs, on_slices, on_unfinished

MAX_TASKS_SHOWN = 8
MAX_PAIRS_SHOWN = 12
MAX_DIFFERENCES_SHOWN = 20

AFTER_TASKS = "get_trace on a moved task's two cells shows what changed, and diagnose looks for known faults."
AFTER_MEANS = (
    "To test the gap and see its causes, run both sides here: start_run with one model and both harnesses."
)


class Moved(Frozen):
    task: str
    baseline_score: Figure
    candidate_score: Figure
    difference: Figure
    baseline_cell: str
    candidate_cell: str


class Matched(Frozen):
    baseline: str
    candidate: str
    difference: Figure


class FindingCount(Frozen):
    """How many cells on each side have a kind of finding."""

    kind: str
    baseline: int
    candidate: int


class Comparison(Change):
    suite: str
    subset: str | None
    baseline: str
    candidate: str
    differences: list[Difference] = []
    """The settings that differ between the sides."""
    summary: str
    provisional: bool = False
    """A run on either side is unfinished, so the verdict may change."""
    needed: Needs | None
    is_complete: bool
    """False while a run is under way, or if the candidate failed to get a score where the baseline has one."""
    slices_tested: int
    by_slice: list[Change]
    """The clearest changes first."""
    by_pair: list[Matched] = []
    """Where each side has several pairs."""
    moved_most: list[Moved]
    findings: list[FindingCount] = []
    """Counted over the paired tasks, with the greatest change first."""
    examined_cells: dict[str, int] = {}
    """How many of the baseline's and the candidate's cells `findings` covers."""
    retries: Retries | None = None
    warnings: list[str]
    next: str


def compare_part(baseline: Part, candidate: Part, chosen: Slice) -> Comparison:
    """Compare two sides on a slice of one subset. This is CPU-bound, so call it in a thread.

    Raises InputError if the sides cannot be matched or have no scores in common.
    """
    before, after = baseline.results, candidate.results
    baseline_side, baseline_left_out = latest_configurations(before)
    candidate_side, candidate_left_out = latest_configurations(after)
    matches = match(baseline_side, candidate_side)
    baseline_pairs = [pair for pair, _ in matches]
    candidate_pairs = [pair for _, pair in matches]
    matched = list(chain.from_iterable(matches))
    tasks = list(dict.fromkeys([*baseline.tasks, *candidate.tasks]))

    is_by_means = any(pair.submission for pair in matched)
    if is_by_means:
        pairing = beside_submissions(matches, tasks)
        side_with_most_tasks = max(before, after, key=lambda side: len(side.labels))
        overall, slices = _by_means(side_with_most_tasks, matches, chosen)
    else:
        pairing = pair_up(matches, tasks)
        overall, slices = _by_tasks(after, pairing, chosen)
    slices.sort(key=_clearest_first)
    by_pair = _by_pair(matches, chosen, tasks, is_by_means)

    needed = None
    if overall.verdict == "inconclusive":
        needed = needs_of(list(pairing.tasks.values()))
    runs = before.runs | after.runs
    stopped_runs = _stopped_runs(matched, tasks, runs)
    unfinished_runs = [run_id for run_id in _run_ids(matched) if runs[run_id].status in UNDER_WAY]
    is_provisional = bool(unfinished_runs or stopped_runs)
    retries = split_by_retry(pairing, chosen)

    summary = on_unfinished([*unfinished_runs, *stopped_runs])
    summary += in_words(overall, needed, is_provisional=is_provisional) + on_retries(retries)
    summary += on_pairs([pair.difference for pair in by_pair]) + on_slices(slices)
    if not pairing.is_candidate_complete:
        summary += " The candidate's results are incomplete: see warnings."

    warnings: list[str] = []
    if unfinished_runs:
        warnings.append(f"Still under way, so this may change: {some_of(unfinished_runs, 5)}.")
    warnings += _configuration_warnings("baseline", baseline_left_out)
    warnings += _configuration_warnings("candidate", candidate_left_out)
    warnings += _unmatched_warnings([*baseline_side, *candidate_side], matched)
    warnings += pairing.warnings
    if origins_of([after]) & {cell.cell_id for cell in pairing.baseline_cells}:
        warnings.append(ORIGIN_NOTE)
    candidate_runs = _run_ids(candidate_pairs)
    is_part_of_a_run = any(not pair.run_ids.isdisjoint(candidate_runs) for pair in candidate_left_out)

    return Comparison(
        **dict(overall),
        suite=after.suite,
        subset=candidate.subset or None,
        baseline=_describe(baseline_pairs),
        candidate=_describe(candidate_pairs),
        differences=_differences(matches)[:MAX_DIFFERENCES_SHOWN],
        summary=summary,
        provisional=is_provisional,
        needed=needed,
        retries=retries,
        is_complete=pairing.is_candidate_complete and not unfinished_runs and not is_part_of_a_run,
        slices_tested=sum(change.p_value is not None for change in slices),
        by_slice=slices,
        by_pair=by_pair[:MAX_PAIRS_SHOWN],
        moved_most=_moved_most(pairing),
        next=AFTER_MEANS if is_by_means else AFTER_TASKS,
        warnings=warnings,
    )


def paired_tasks(baseline: Part, candidate: Part) -> Pairing:
    """Pair two sides' cells as `compare_part` does. Nothing is paired with a submission."""
    baseline_side, _ = latest_configurations(baseline.results)
    candidate_side, _ = latest_configurations(candidate.results)
    matches = match(baseline_side, candidate_side)
    return pair_up(matches, list(dict.fromkeys([*baseline.tasks, *candidate.tasks])))


def _stopped_runs(pairs: Sequence[PairResults], tasks: Sequence[str], runs: Mapping[str, Run]) -> list[str]:
    """List the runs that were stopped before they reached some of these tasks, which no other run has made up for."""
    stopped: dict[str, None] = {}
    for pair in pairs:
        for cell in chain.from_iterable(pair.cells.get(task, ()) for task in tasks):
            if cell.status in ("cancelled", *UNDER_WAY) and runs[cell.run_id].status not in UNDER_WAY:
                stopped[cell.run_id] = None
    return list(stopped)


def _differences(matches: Matches) -> list[Difference]:
    found: list[Difference] = []
    for before, after in matches:
        for difference in differences_between(before.configured, after.configured):
            if difference not in found:
                found.append(difference)
    return found


def _configuration_warnings(side: str, left_out: Sequence[PairResults]) -> list[str]:
    if not left_out:
        return []
    names = [f"{pair.name} ({some_of(sorted(pair.run_ids), 3)})" for pair in left_out]
    return [
        f"The {side} has results with several configurations, and only the latest is used. Left out: "
        f"{some_of(names, 3)}. To use another, name its run, or 'configuration=ID' with an id from get_leaderboard."
    ]


def _clearest_first(change: Change) -> tuple[float, float]:
    """Sort by p-value, with an untested change as 1, and then by the size of the change."""
    p_value = 1 if change.p_value is None else change.p_value
    return p_value, -abs(change.difference)


def _by_tasks(results: Results, pairing: Pairing, chosen: Slice) -> tuple[Change, list[Change]]:
    """Test the overall change and each slice's change, task by task."""
    if not pairing.tasks:
        raise InputError(
            f"No task in '{chosen}' has a score on both sides. {' '.join(pairing.warnings)} "
            "start_run(like=...) runs the same tasks again."
        )

    # Slices with the same tasks are tested once. A slice with every task would repeat the overall test.
    distinct: dict[tuple[str, ...], Slice] = {}
    for part in results.standard_slices(chosen):
        tasks = tuple(task for task in results.tasks_in(part) if task in pairing.tasks)
        if 1 < len(tasks) < len(pairing.tasks):
            distinct.setdefault(tasks, part)

    slices: list[Change] = []
    for tasks, part in distinct.items():
        slices.append(change_on(part, [pairing.tasks[task] for task in tasks]))
    return change_on(chosen, list(pairing.tasks.values())), corrected(slices)


def _by_means(results: Results, matches: Matches, chosen: Slice) -> tuple[Change, list[Change]]:
    """Return the overall change and each slice's change as differences of means, with no test."""
    overall = change_in_means(matches, chosen, results.tasks_in(chosen))
    if not overall:
        for pair in chain.from_iterable(matches):
            if pair.submission and (doubt := pair.submission.doubt_about(chosen)):
                raise InputError(f"{pair.name} has no usable figure for '{chosen}'. {doubt}")
        raise InputError(
            f"A side has no figure for '{chosen}'. A submission holds only one mean for each value of a label, "
            "and cells that need a judge have no score. get_leaderboard shows which it is."
        )

    slices: list[Change] = []
    for part in results.standard_slices(chosen):
        change = change_in_means(matches, part, results.tasks_in(part))
        if change and part != chosen:
            slices.append(change)
    return overall, slices


def _by_pair(matches: Matches, chosen: Slice, tasks: Sequence[str], is_by_means: bool) -> list[Matched]:
    """Return each match's difference, largest first. A single match needs no breakdown, and gets none."""
    if len(matches) < 2:
        return []

    found: list[Matched] = []
    for before, after in matches:
        gap = _mean_difference([(before, after)], chosen, tasks, is_by_means)
        if gap is not None:
            found.append(Matched(baseline=before.name, candidate=after.name, difference=gap))
    return sorted(found, key=lambda matched: -abs(matched.difference))


def _mean_difference(
    matches: Matches, chosen: Slice, tasks: Sequence[str], is_by_means: bool
) -> float | None:
    if is_by_means:
        change = change_in_means(matches, chosen, tasks)
        return change.difference if change else None
    paired = pair_up(matches, tasks).tasks.values()
    return fmean(task.difference for task in paired) if paired else None


def _moved_most(pairing: Pairing) -> list[Moved]:
    moved = sorted(pairing.tasks.items(), key=lambda item: -abs(item[1].difference))
    return [
        Moved(
            task=task,
            baseline_score=fmean(paired.baseline),
            candidate_score=fmean(paired.candidate),
            difference=paired.difference,
            baseline_cell=pairing.examples[task][0],
            candidate_cell=pairing.examples[task][1],
        )
        for task, paired in moved[:MAX_TASKS_SHOWN]
        if paired.difference
    ]


def _run_ids(pairs: Sequence[PairResults]) -> list[str]:
    """List the runs that the pairs' cells and submissions come from, each once."""
    run_ids: list[str] = []
    for pair in pairs:
        run_ids += [cell.run_id for cell in chain.from_iterable(pair.cells.values())]
    run_ids += [pair.submission_run for pair in pairs if pair.submission]
    return list(dict.fromkeys(run_ids))


def _describe(side: Sequence[PairResults]) -> str:
    models = some_of(dict.fromkeys(pair.model for pair in side), 3)
    harnesses = some_of(dict.fromkeys(pair.harness for pair in side), 3)
    name = with_variation(name_of((models, harnesses)), str(side[0].variation) if len(side) == 1 else "")
    return f"{name} ({some_of(_run_ids(side), 5)})"


def _unmatched_warnings(pairs: Sequence[PairResults], matched: Sequence[PairResults]) -> list[str]:
    matched_pairs = {results.pair for results in matched}
    unmatched = [name_of(results.pair) for results in pairs if results.pair not in matched_pairs]
    if not unmatched:
        return []
    return [f"Left out, as the other side has no counterpart: {some_of(unmatched, 5)}."]
