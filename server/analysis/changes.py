"""The difference between two sides on one slice."""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated

from pydantic import AfterValidator

from ...grading.statistics.paired import Outcome, Paired, holm, outcome_of, paired_difference
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from .pairing import Matches
from .rows import Figure, Rough, standing

Chance = Annotated[float, AfterValidator(lambda value: float(f"{value:.3g}"))]


class Change(Frozen):
    slice: str
    task_count: int | None
    baseline_score: Figure
    candidate_score: Figure
    difference: Figure
    """The candidate's score minus the baseline's."""
    ci_low: Rough | None = None
    ci_high: Rough | None = None
    p_value: Chance | None = None
    """When several slices are tested, this is adjusted for their number. The interval is not adjusted."""
    verdict: Outcome = "untested"


def change_on(chosen: Slice, tasks: Sequence[Paired]) -> Change:
    """Estimate the change on a slice from tasks that both sides have scores for."""
    estimate = paired_difference([task.difference for task in tasks])
    return Change(
        slice=str(chosen),
        task_count=len(tasks),
        baseline_score=fmean(fmean(task.baseline) for task in tasks),
        candidate_score=fmean(fmean(task.candidate) for task in tasks),
        difference=estimate.mean,
        ci_low=estimate.low,
        ci_high=estimate.high,
        p_value=estimate.p_value,
        verdict=outcome_of(estimate.mean, estimate.p_value),
    )


def change_in_means(matches: Matches, chosen: Slice, tasks: Sequence[str]) -> Change | None:
    """Subtract the two sides' mean scores, with no test. This is used when a side is a submission.

    Returns None if either side has no score for the slice.
    """
    before = standing([baseline for baseline, _ in matches], chosen, tasks).score
    after = standing([candidate for _, candidate in matches], chosen, tasks).score
    if before is None or after is None:
        return None
    return Change(
        slice=str(chosen),
        task_count=None,
        baseline_score=before,
        candidate_score=after,
        difference=after - before,
    )


def corrected(changes: Sequence[Change]) -> list[Change]:
    """Adjust the p-values for the number of changes tested (Holm's method), and update the verdicts."""
    p_values = holm([change.p_value for change in changes])
    adjusted: list[Change] = []
    for change, p_value in zip(changes, p_values, strict=True):
        verdict = outcome_of(change.difference, p_value)
        adjusted.append(Change.model_validate(dict(change) | {"p_value": p_value, "verdict": verdict}))
    return adjusted
