"""Setting two sides' results against each other task by task, and saying what makes them unlike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...grading.statistics.paired import Paired
from ...store.bulk_reads import CellScore
from ...store.records import UNDER_WAY
from ...tasks.common.errors import some_of
from .pairs import PairResults, name_of
from .rows import PUBLISHED_NOTE

Matches = Sequence[tuple[PairResults, PairResults]]

_CHANGED = "Left out, as the task's content changed"
_NO_BASELINE = "Left out, as the baseline has no score"
_NO_CANDIDATE = "Left out, as the candidate has no score"
_UNJUDGED = "Compared by the automated part, for want of a judge"


@dataclass
class Pairing:
    tasks: dict[str, Paired] = field(default_factory=dict[str, Paired])
    examples: dict[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """For each task, the two cells that differ most in the task's direction."""
    warnings: list[str] = field(default_factory=list[str])
    is_candidate_complete: bool = True
    """False if it planned a task that the baseline has a score for, and got none."""


def pair_up(matches: Matches, tasks: Sequence[str]) -> Pairing:
    """A failure is not a zero here: a cell with no score is left out, since an outage is no regression."""
    pairing = Pairing()
    remarks = defaultdict[str, list[str]](list)
    used: tuple[list[CellScore], list[CellScore]] = [], []

    for task in tasks:
        trials: list[Paired] = []
        for baseline, candidate in matches:
            before, after = baseline.cells.get(task, ()), candidate.cells.get(task, ())
            has_changed = task in baseline.outdated | candidate.outdated
            remark, trial, cells = (_CHANGED, None, None) if has_changed else _trial(before, after)
            if remark and (before or after or has_changed):
                remarks[remark].append(task)
            if remark == _NO_CANDIDATE and after:
                pairing.is_candidate_complete = False
            if trial and cells:
                if all(abs(trial.difference) > abs(other.difference) for other in trials):
                    pairing.examples[task] = cells
                trials.append(trial)
                used[0].extend(before)
                used[1].extend(after)

        if len(trials) == 1:
            pairing.tasks[task] = trials[0]
        elif trials:
            means = [(fmean(trial.baseline), fmean(trial.candidate)) for trial in trials]
            pairing.tasks[task] = Paired(
                [fmean(mean[0] for mean in means)], [fmean(mean[1] for mean in means)]
            )

    for remark, affected in remarks.items():
        distinct = list(dict.fromkeys(affected))
        pairing.warnings.append(f"{remark} ({len(distinct)}): {some_of(distinct, 5)}.")
    pairing.warnings += _unlike(*used)
    return pairing


def beside_submissions(matches: Matches, tasks: Sequence[str]) -> Pairing:
    """No task can be left out of a submission's mean, so on the other side one without a score counts as 0."""
    pairing = Pairing(warnings=[PUBLISHED_NOTE])
    for baseline, candidate in matches:
        for side in (one for one in (baseline, candidate) if not one.submission):
            scored = sum(any(mark.status == "scored" for mark in side.cells.get(task, ())) for task in tasks)
            if scored < len(tasks):
                pairing.is_candidate_complete &= side is baseline
                pairing.warnings.append(
                    f"{name_of(side.pair)} has a score for {scored} of the {len(tasks)} tasks. The rest count as 0."
                )
    return pairing


def _trial(
    before: Sequence[CellScore], after: Sequence[CellScore]
) -> tuple[str, Paired | None, tuple[str, str] | None]:
    if before and after and before[0].task_hash != after[0].task_hash:
        return _CHANGED, None, None

    is_unjudged = any(mark.status == "needs_judge" for mark in (*before, *after))
    baseline, candidate = _values(before, is_unjudged), _values(after, is_unjudged)
    if not (baseline and candidate):
        return _NO_CANDIDATE if _values(before, False) or baseline else _NO_BASELINE, None, None

    trial = Paired([value for value, _ in baseline], [value for value, _ in candidate])
    first, second = (
        (min(baseline), max(candidate)) if trial.difference > 0 else (max(baseline), min(candidate))
    )
    return _UNJUDGED if is_unjudged else "", trial, (first[1], second[1])


def _values(marks: Sequence[CellScore], is_unjudged: bool) -> list[tuple[float, str]]:
    graded = [mark for mark in marks if mark.status in ("scored", "needs_judge")]
    values = [(mark.automated if is_unjudged else mark.score, mark.cell_id) for mark in graded]
    return [(value, cell_id) for value, cell_id in values if value is not None]


def _unlike(before: Sequence[CellScore], after: Sequence[CellScore]) -> list[str]:
    warnings: list[str] = []
    for name, column in (("judge", "judge_model"), ("sandbox", "sandbox")):
        first, second = ({getattr(mark, column) for mark in side} - {None, ""} for side in (before, after))
        if first and second and len(first | second) > 1:
            warnings.append(
                f"The {name} differs: {some_of(sorted(first), 3)} for the baseline, "
                f"and {some_of(sorted(second), 3)} for the candidate."
            )

    marks = [*before, *after]
    if {mark.cell_id for mark in before} & {mark.cell_id for mark in after}:
        warnings.append("Some cells are on both sides. Name a run on each to keep them apart.")
    if ungraded := sum(mark.status in ("error", "cancelled", *UNDER_WAY) for mark in marks):
        warnings.append(f"{ungraded} repeats have no score, and are left out of their tasks' means.")
    if seen := sum(mark.saw_grading for mark in marks):
        warnings.append(f"In {seen} cells the agent saw the solution or the grading.")
    return warnings
