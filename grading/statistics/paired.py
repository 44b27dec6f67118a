"""The difference between two sides on the same tasks, and how much more it would take to be sure of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance
from typing import Literal

from .intervals import ALPHA, Estimate, bounded_estimate

POWER = 0.8
NEGLIGIBLE = 1e-9

Outcome = Literal["better", "worse", "inconclusive", "untested"]

_ERRORS_APART = NormalDist().inv_cdf(1 - ALPHA / 2) + NormalDist().inv_cdf(POWER)
"""How many standard errors a true difference must span to be found with that power."""

_FEWEST_TASKS = 6
"""With fewer, even a gain on every task is a run of luck that comes up more often than ALPHA."""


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
    """The imagined tasks move as far as any real one did, so that a small and steady change can still be found."""
    reach = max(map(abs, differences)) or 1
    return bounded_estimate(differences, (-reach, reach), (-1, 1))


def outcome_of(difference: float, p_value: float | None) -> Outcome:
    if p_value is None:
        return "untested"
    if p_value >= ALPHA:
        return "inconclusive"
    return "better" if difference > 0 else "worse"


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted so that the chance of any false finding among them all is at most ALPHA. None was not tested."""
    tested = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for passed, (p_value, index) in enumerate(tested):
        highest = max(highest, min(1, p_value * (len(tested) - passed)))
        adjusted[index] = highest
    return adjusted


def tasks_needed(tasks: Sequence[Paired]) -> int | None:
    """How many tasks in all would show a difference of the size seen. None if none was seen."""
    differences = [task.difference for task in tasks]
    mean = fmean(differences)
    if abs(mean) < NEGLIGIBLE or len(tasks) < 2:
        return None
    needed = math.ceil(variance(differences) * (_ERRORS_APART / mean) ** 2)
    return max(needed, len(tasks) + 1, _FEWEST_TASKS)


def repeat_noise(tasks: Sequence[Paired]) -> tuple[float, float] | None:
    """The variance that chance gives a task's difference: with one repeat, and with the repeats that it has."""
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
    """How many repeats of these tasks would show a difference of the size seen.

    None if that is unknown, or if the tasks disagree so much that no number would.
    """
    noise = repeat_noise(tasks)
    if not noise or not noise[0] or len(tasks) < _FEWEST_TASKS:
        return None

    single, present = noise
    differences = [task.difference for task in tasks]
    between_tasks = max(0, variance(differences) - present)
    room = len(tasks) * (fmean(differences) / _ERRORS_APART) ** 2 - between_tasks
    if room < NEGLIGIBLE:
        return None
    return max(math.ceil(single / room), 1 + min(len(task.candidate) for task in tasks))
