"""Pairing two sides' scores task by task, with warnings about anything that makes them hard to compare."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...grading.statistics.paired import Paired
from ...store.bulk_reads import CellScore
from ...store.records import UNDER_WAY
from ...tasks.common.errors import some_of
from ...tasks.common.text import counted
from .pairs import PairResults
from .rows import PUBLISHED_NOTE, review_caveats, review_counts

Matches = Sequence[tuple[PairResults, PairResults]]

_CHANGED = "Left out, as the task's content changed"
_NO_BASELINE = "Left out, as the baseline has no score"
_NO_CANDIDATE = "Left out, as the candidate has no score"
_UNJUDGED = "Compared by the automated part, as a judge is still needed"


@dataclass
class Pairing:
    tasks: dict[str, Paired] = field(default_factory=dict[str, Paired])
    examples: dict[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """For each task, the ids of the baseline cell and the candidate cell that show its change most clearly."""
    warnings: list[str] = field(default_factory=list[str])
    is_candidate_complete: bool = True
    """False if the candidate has cells but no score for a task that the baseline has a score for."""
    baseline_cells: list[CellScore] = field(default_factory=list[CellScore])
    candidate_cells: list[CellScore] = field(default_factory=list[CellScore])
    """Each side's cells on the paired tasks."""


@dataclass(frozen=True)
class _Trial:
    """One task's scores for one baseline pair and its matching candidate pair."""

    scores: Paired
    example_cells: tuple[str, str]


def pair_up(matches: Matches, tasks: Sequence[str]) -> Pairing:
    """Pair the two sides' scores for each task.

    A cell with no score is left out instead of counting as 0, so that an outage does not look like a regression.
    """
    pairing = Pairing()
    tasks_by_remark = defaultdict[str, list[str]](list)

    for task in tasks:
        trials: list[_Trial] = []
        for baseline, candidate in matches:
            if task in baseline.outdated or task in candidate.outdated:
                tasks_by_remark[_CHANGED].append(task)
                continue

            before, after = baseline.cells.get(task, ()), candidate.cells.get(task, ())
            trial, remark = _trial(before, after)
            if remark and (before or after):
                tasks_by_remark[remark].append(task)
            if remark == _NO_CANDIDATE and after:
                pairing.is_candidate_complete = False
            if trial:
                trials.append(trial)
                pairing.baseline_cells += before
                pairing.candidate_cells += after

        if trials:
            pairing.tasks[task] = _combine(trials)
            pairing.examples[task] = max(trials, key=lambda trial: abs(trial.scores.difference)).example_cells

    for remark, affected in tasks_by_remark.items():
        distinct = list(dict.fromkeys(affected))
        pairing.warnings.append(f"{remark} ({len(distinct)}): {some_of(distinct, 5)}.")
    pairing.warnings += _comparability_warnings(pairing.baseline_cells, pairing.candidate_cells)
    return pairing


def beside_submissions(matches: Matches, tasks: Sequence[str]) -> Pairing:
    """Collect the warnings for a comparison in which a side is a submission. No tasks are paired.

    A task cannot be taken out of a submission's mean, so a task with no score on the other side counts as 0.
    """
    pairing = Pairing(warnings=[PUBLISHED_NOTE])
    for baseline, candidate in matches:
        for side in (baseline, candidate):
            scored = sum(_has_score(side.cells.get(task, ())) for task in tasks)
            if side.submission or scored == len(tasks):
                continue
            if side is not baseline:
                pairing.is_candidate_complete = False
            pairing.warnings.append(
                f"{side.name} has a score for {scored} of the {len(tasks)} tasks. The rest count as 0."
            )
    return pairing


def _has_score(repeats: Sequence[CellScore]) -> bool:
    return any(cell.status == "scored" for cell in repeats)


def _trial(before: Sequence[CellScore], after: Sequence[CellScore]) -> tuple[_Trial | None, str]:
    """Pair one task's repeats. Returns the trial, or None if they cannot be compared, and a remark or ""."""
    if before and after and before[0].task_hash != after[0].task_hash:
        return None, _CHANGED

    is_unjudged = any(cell.status == "needs_judge" for cell in (*before, *after))
    baseline = _scores_with_ids(before, automated_only=is_unjudged)
    candidate = _scores_with_ids(after, automated_only=is_unjudged)
    if not baseline and not _scores_with_ids(before, automated_only=False):
        return None, _NO_BASELINE
    if not baseline or not candidate:
        return None, _NO_CANDIDATE

    scores = Paired([score for score, _ in baseline], [score for score, _ in candidate])
    if scores.difference > 0:
        example_cells = min(baseline)[1], max(candidate)[1]
    else:
        example_cells = max(baseline)[1], min(candidate)[1]
    return _Trial(scores, example_cells), _UNJUDGED if is_unjudged else ""


def _combine(trials: Sequence[_Trial]) -> Paired:
    """Merge one task's trials. With several matches, each side gets the mean of its pairs' means."""
    if len(trials) == 1:
        return trials[0].scores
    baseline = fmean(fmean(trial.scores.baseline) for trial in trials)
    candidate = fmean(fmean(trial.scores.candidate) for trial in trials)
    return Paired([baseline], [candidate])


def _scores_with_ids(cells: Sequence[CellScore], *, automated_only: bool) -> list[tuple[float, str]]:
    scores: list[tuple[float, str]] = []
    for cell in cells:
        score = cell.automated if automated_only else cell.score
        if score is not None and cell.status in ("scored", "needs_judge"):
            scores.append((score, cell.cell_id))
    return scores


def _comparability_warnings(before: Sequence[CellScore], after: Sequence[CellScore]) -> list[str]:
    warnings: list[str] = []
    for name, column in (("judge", "judge_model"), ("sandbox", "sandbox")):
        first = {getattr(cell, column) for cell in before} - {None, ""}
        second = {getattr(cell, column) for cell in after} - {None, ""}
        if first and second and len(first | second) > 1:
            warnings.append(
                f"The {name} differs: {some_of(sorted(first), 3)} for the baseline, "
                f"and {some_of(sorted(second), 3)} for the candidate."
            )

    cells = [*before, *after]
    if {cell.cell_id for cell in before} & {cell.cell_id for cell in after}:
        warnings.append("Some cells are on both sides. Name a run on each to keep them apart.")
    if ungraded := sum(cell.status in ("error", "cancelled", *UNDER_WAY) for cell in cells):
        warnings.append(f"{ungraded} repeats have no score, and are left out of their tasks' means.")
    if seen := sum(cell.saw_grading for cell in cells):
        warnings.append(f"In {counted(seen, 'cell')} the agent saw the solution or the grading.")
    if retries := sum(cell.is_retry for cell in before):
        warnings.append(
            f"{retries} of the baseline's cells are retries, which followed feedback on their task."
        )
    return warnings + review_caveats(review_counts(cells))
