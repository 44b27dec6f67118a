"""Whether two sides differ on one task, judging by their repeats of it."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import (
    Paired,
    PairedTest,
    match_interval_to_verdict,
    permutation_p_value,
)

MIN_REPEATS = 4
"""With fewer on each side, even all failures against all passes happen by chance more often than ALPHA."""


def repeats_test(task: Paired) -> PairedTest:
    """Test the difference between the repeats of one match, which needs a score on both sides.

    As in `paired_test`, a verdict must pass a t test and a permutation test, also with every gap filled against it.
    """
    [(baseline, candidate)] = task.scored
    if min(len(baseline), len(candidate)) < 2:
        return PairedTest(task.difference)

    against = task.at_worst if task.difference > 0 else task.at_best
    p_value_of_scored = _p_value(task, task.difference)
    p_value = max(p_value_of_scored, _p_value(against, task.difference))
    tests = [_welch_test(*case.scored[0]) for case in (task, task.at_worst, task.at_best)]
    low = min(task.difference, *(low for low, _, _ in tests))
    high = max(task.difference, *(high for _, high, _ in tests))

    low, high = match_interval_to_verdict(low, high, task.difference, p_value)
    return PairedTest(task.difference, max(low, -1), min(high, 1), p_value, p_value_of_scored)


def _p_value(task: Paired, seen: float) -> float:
    if task.difference * seen <= 0:
        return 1
    _, _, by_t_test = _welch_test(*task.scored[0])
    return max(by_t_test, permutation_p_value([(task.task, task.scored)], task.difference))


def _welch_test(baseline: Sequence[float], candidate: Sequence[float]) -> tuple[float, float, float]:
    """Return the interval and the p-value. Each side gets a 0 and a 1 more, since its repeats are often all equal."""
    from scipy.special import stdtr, stdtrit

    sides = [[*scores, 0, 1] for scores in (baseline, candidate)]
    centre = fmean(sides[1]) - fmean(sides[0])
    parts = [variance(side) / len(side) for side in sides]
    error = math.sqrt(sum(parts))
    freedom = error**4 / sum(part**2 / (len(side) - 1) for part, side in zip(parts, sides, strict=True))
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return centre - margin, centre + margin, 2 * float(stdtr(freedom, -abs(centre) / error))
