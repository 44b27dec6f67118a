"""Whether a candidate does better than a baseline within one subset: overall, by slice and by task."""

from collections.abc import Sequence
from statistics import fmean

from ...store.records import UNDER_WAY
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from .changes import Change, change_in_means, change_on, corrected
from .pairing import Matches, Pairing, beside_submissions, pair_up
from .pairs import PairResults, name_of
from .results import Part, Results
from .rows import Figure
from .sides import match
from .wording import Needs, in_words, needs_of, on_pairs, on_slices

MAX_TASKS_SHOWN = 8
MAX_PAIRS_SHOWN = 12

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


class Comparison(Change):
    suite: str
    subset: str | None
    baseline: str
    candidate: str
    summary: str
    needed: Needs | None
    is_complete: bool
    """False while a run is under way, or if the candidate failed to get a score where the baseline has one."""
    slices_tested: int
    by_slice: list[Change]
    """The clearest changes first."""
    by_pair: list[Matched] = []
    """Where each side has several pairs."""
    moved_most: list[Moved]
    warnings: list[str]
    next: str


def compare_part(baseline: Part, candidate: Part, chosen: Slice) -> Comparison:
    """Raises InputError. Blocks."""
    before, after = baseline.results, candidate.results
    matches = match(before.entrants, after.entrants)
    tasks = list(dict.fromkeys([*baseline.tasks, *candidate.tasks]))

    is_by_means = any(entrant.submission for pair in matches for entrant in pair)
    if is_by_means:
        pairing = beside_submissions(matches, tasks)
        overall, slices = _by_means(max(before, after, key=lambda side: len(side.labels)), matches, chosen)
    else:
        pairing = pair_up(matches, tasks)
        overall, slices = _by_tasks(after, pairing, chosen)

    runs = before.runs | after.runs
    used = _run_ids([entrant for pair in matches for entrant in pair])
    going = [run_id for run_id in used if runs[run_id].status in UNDER_WAY]
    slices.sort(key=lambda change: (1 if change.p_value is None else change.p_value, -abs(change.difference)))
    needed = needs_of(list(pairing.tasks.values())) if overall.verdict == "inconclusive" else None
    by_pair = _by_pair(matches, chosen, tasks, is_by_means) if len(matches) > 1 else []
    caveat = " The candidate's results are incomplete: see warnings." * (not pairing.is_candidate_complete)
    return Comparison(
        **dict(overall),
        suite=after.suite,
        subset=candidate.subset or None,
        baseline=_describe([pair[0] for pair in matches]),
        candidate=_describe([pair[1] for pair in matches]),
        summary=in_words(overall, needed)
        + on_pairs([one.difference for one in by_pair])
        + on_slices(slices)
        + caveat,
        needed=needed,
        is_complete=pairing.is_candidate_complete and not going,
        slices_tested=sum(change.p_value is not None for change in slices),
        by_slice=slices,
        by_pair=by_pair[:MAX_PAIRS_SHOWN],
        moved_most=_moved(pairing),
        next=AFTER_MEANS if is_by_means else AFTER_TASKS,
        warnings=[
            *([f"Still under way, so this may change: {some_of(going, 5)}."] if going else []),
            *_unmatched([*before.entrants, *after.entrants], matches),
            *pairing.warnings,
        ],
    )


def _by_tasks(results: Results, pairing: Pairing, chosen: Slice) -> tuple[Change, list[Change]]:
    if not pairing.tasks:
        raise InputError(
            f"No task in '{chosen}' has a score on both sides. {' '.join(pairing.warnings)} "
            "start_run(like=...) runs the same tasks again."
        )

    # Slices that hold the same tasks are one test, and one that holds them all is the overall test.
    distinct: dict[tuple[str, ...], Slice] = {}
    for part in results.standard_slices(chosen):
        tasks = tuple(task for task in results.tasks_in(part) if task in pairing.tasks)
        if 1 < len(tasks) < len(pairing.tasks):
            distinct.setdefault(tasks, part)

    slices = [change_on(part, [pairing.tasks[task] for task in tasks]) for tasks, part in distinct.items()]
    return change_on(chosen, list(pairing.tasks.values())), corrected(slices)


def _by_means(results: Results, matches: Matches, chosen: Slice) -> tuple[Change, list[Change]]:
    overall = change_in_means(matches, chosen, results.tasks_in(chosen))
    if not overall:
        raise InputError(
            f"A side has no figure for '{chosen}'. A submission holds only one mean for each value of a label, "
            "and cells that need a judge have no score. get_leaderboard shows which it is."
        )
    parts = [part for part in results.standard_slices(chosen) if part != chosen]
    changes = (change_in_means(matches, part, results.tasks_in(part)) for part in parts)
    return overall, [change for change in changes if change]


def _by_pair(matches: Matches, chosen: Slice, tasks: Sequence[str], is_by_means: bool) -> list[Matched]:
    def difference(one: Matches) -> float | None:
        if is_by_means:
            change = change_in_means(one, chosen, tasks)
            return change and change.difference
        paired = pair_up(one, tasks).tasks.values()
        return fmean(task.difference for task in paired) if paired else None

    found = [
        Matched(baseline=name_of(before.pair), candidate=name_of(after.pair), difference=gap)
        for before, after in matches
        if (gap := difference([(before, after)])) is not None
    ]
    return sorted(found, key=lambda one: -abs(one.difference))


def _moved(pairing: Pairing) -> list[Moved]:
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


def _run_ids(entrants: Sequence[PairResults]) -> list[str]:
    from_cells = [mark.run_id for one in entrants for repeats in one.cells.values() for mark in repeats]
    return list(dict.fromkeys([*from_cells, *(one.submission_run for one in entrants if one.submission)]))


def _describe(side: Sequence[PairResults]) -> str:
    models, harnesses = (some_of(dict.fromkeys(one.pair[part] for one in side), 3) for part in (0, 1))
    return f"{name_of((models, harnesses))} ({some_of(_run_ids(side), 5)})"


def _unmatched(entrants: Sequence[PairResults], matches: Matches) -> list[str]:
    matched = {one.pair for pair in matches for one in pair}
    alone = [name_of(one.pair) for one in entrants if one.pair not in matched]
    return [f"Left out, as the other side has no counterpart: {some_of(alone, 5)}."] if alone else []
