"""The difference between two sides on the same tasks, and how much more data it would take to confirm it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, variance
from typing import Literal

from .intervals import ALPHA, Estimate, bounded_estimate

POWER = 0.8
NEGLIGIBLE = 1e-9

Outcome = Literal["better", "worse", "inconclusive", "untested"]

_ERRORS_APART = NormalDist().inv_cdf(1 - ALPHA / 2) + NormalDist().inv_cdf(POWER)
"""How many standard errors a true difference must span to be found with that power."""

_FEWEST_TASKS = 6
"""If fewer tasks change, even a change in the same direction on all of them happens by chance more often than ALPHA."""

_MAX_TASKS_ENUMERATED = 12


@dataclass(frozen=True)
class Paired:
    """One task's repeats on each side."""

    baseline: Sequence[float]
    candidate: Sequence[float]

    @property
    def difference(self) -> float:
        difference = fmean(self.candidate) - fmean(self.baseline)
        return difference if abs(difference) > NEGLIGIBLE else 0


def paired_difference(differences: Sequence[float]) -> Estimate:
    """Estimate the mean of the tasks' differences.

    The pseudo-observations are at plus and minus the largest difference seen, and not at the bounds, so that a
    small but consistent change can still be detected. The t test is too optimistic when few tasks changed, so the
    p-value is never below that of the exact test.
    """
    largest = max(map(abs, differences)) or 1
    estimate = bounded_estimate(differences, (-largest, largest), (-1, 1))
    if estimate.p_value is None or estimate.low is None or estimate.high is None:
        return estimate

    p_value = max(estimate.p_value, _exact_p_value(differences))
    if p_value < ALPHA:
        return replace(estimate, p_value=p_value)
    return replace(estimate, p_value=p_value, low=min(estimate.low, 0), high=max(estimate.high, 0))


def _exact_p_value(differences: Sequence[float]) -> float:
    """Return the share of all ways to flip the differences' signs that give a sum at least as far from 0.

    If too many tasks changed to try every way, this returns the smallest p-value that the test could give.
    """
    import numpy as np

    changes = [difference for difference in differences if abs(difference) > NEGLIGIBLE]
    if len(changes) > _MAX_TASKS_ENUMERATED:
        return 2.0 ** (1 - len(changes))

    sums = np.zeros(1)
    for change in changes:
        sums = np.concatenate([sums + change, sums - change])
    return float(np.mean(np.abs(sums) >= abs(sum(changes)) - NEGLIGIBLE))


def outcome_of(difference: float, p_value: float | None) -> Outcome:
    if p_value is None:
        return "untested"
    if p_value >= ALPHA:
        return "inconclusive"
    return "better" if difference > 0 else "worse"


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values by Holm's method, so that the chance of any false finding is at most ALPHA.

    None marks something that was not tested, and stays None.
    """
    tested = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p_value, index) in enumerate(tested):
        highest = max(highest, min(1, p_value * (len(tested) - rank)))
        adjusted[index] = highest
    return adjusted


def tasks_needed(tasks: Sequence[Paired]) -> int | None:
    """Estimate the total number of tasks needed to detect a difference of the size seen.

    Returns None if no difference was seen or there is only one task.
    """
    differences = [task.difference for task in tasks]
    mean = fmean(differences)
    if abs(mean) < NEGLIGIBLE or len(tasks) < 2:
        return None
    needed = math.ceil(variance(differences) * (_ERRORS_APART / mean) ** 2)
    changed = sum(difference != 0 for difference in differences)
    return max(needed, len(tasks) + 1, math.ceil(_FEWEST_TASKS * len(tasks) / changed))


def repeat_noise(tasks: Sequence[Paired]) -> tuple[float, float] | None:
    """Estimate the variance of a task's difference that is due to noise between repeats.

    Returns the variance with one repeat and with the present number of repeats, or None if a side has no repeats.
    """
    sides = [[task.baseline for task in tasks], [task.candidate for task in tasks]]
    single = present = 0.0
    for side in sides:
        variances = [variance(repeats) for repeats in side if len(repeats) > 1]
        if not variances:
            return None
        single += fmean(variances)
        present += fmean(variances) * fmean(1 / len(repeats) for repeats in side)
    return single, present


def repeats_needed(tasks: Sequence[Paired]) -> int | None:
    """Estimate how many repeats of these tasks are needed to detect a difference of the size seen.

    Returns None if that cannot be estimated, or if the tasks disagree so much that no number would be enough.
    """
    noise = repeat_noise(tasks)
    if noise is None or len(tasks) < _FEWEST_TASKS:
        return None
    single, present = noise
    if single == 0:
        return None

    differences = [task.difference for task in tasks]
    between_tasks = max(0, variance(differences) - present)
    allowed_noise = len(tasks) * (fmean(differences) / _ERRORS_APART) ** 2 - between_tasks
    if allowed_noise < NEGLIGIBLE:
        return None
    return max(math.ceil(single / allowed_noise), 1 + min(len(task.candidate) for task in tasks))
