"""A mean with its interval, and the unbiased estimates of pass@k and pass^k.

Most scores are exactly 0 or 1. A small slice often contains none of the rare failures, and then a plain t interval is
far too narrow. To correct this, a pseudo-observation of weight 0.5 is added at each bound, much as Agresti and Coull
add trials for a proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    """The plain mean. The pseudo-observations affect only the interval and the p-value."""
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """The two-sided p-value against a mean of 0."""


def score_interval(scores: Sequence[float]) -> Estimate:
    """Estimate the mean score from one score for each task. A single task gives no interval."""
    return _bounded_estimate(scores, 0, 1, ALPHA)


def difference_interval(differences: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """Estimate the mean difference in score from one difference for each task."""
    return _bounded_estimate(differences, -1, 1, alpha)


def plain_interval(values: Sequence[float]) -> Estimate:
    """Estimate the mean of values that have no bounds, such as differences in cost, with a 95% t interval."""
    import numpy as np
    from scipy.special import stdtrit

    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(mean)
    margin = float(stdtrit(count - 1, 1 - ALPHA / 2) * np.std(values, ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - margin, mean + margin)


def pass_at(k: int, passes: int, tries: int) -> float | None:
    """Estimate the chance that at least one of k tries passes. Returns None with fewer than k tries."""
    if tries < k:
        return None
    return 1 - comb(tries - passes, k) / comb(tries, k)


def pass_hat(k: int, passes: int, tries: int) -> float | None:
    """Estimate the chance that all of k tries pass. Returns None with fewer than k tries."""
    if tries < k:
        return None
    return comb(passes, k) / comb(tries, k)


def _bounded_estimate(values: Sequence[float], lowest: float, highest: float, alpha: float) -> Estimate:
    import numpy as np
    from scipy.special import stdtr, stdtrit

    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(mean)

    padded = np.array([*values, lowest, highest])
    weights = np.array([1.0] * count + [0.5, 0.5]) / (count + 1)
    centre = float(weights @ padded)
    error = float(np.sqrt(weights @ (padded - centre) ** 2 / count))
    margin = float(stdtrit(count - 1, 1 - alpha / 2)) * error

    return Estimate(
        mean,
        low=max(lowest, centre - margin),
        high=min(highest, centre + margin),
        p_value=2 * float(stdtr(count - 1, -abs(centre) / error)),
    )
