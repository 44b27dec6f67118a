"""A mean with its 95% interval, for values that lie between two bounds.

Most scores are exactly 0 or 1. A small slice often contains none of the rare failures, and then a plain t interval is
far too narrow. To correct this, a pseudo-observation of weight 0.5 is added at each bound, much as Agresti and Coull
add trials for a proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    """The plain mean. The pseudo-observations affect only the interval and the p-value."""
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """The two-sided p-value against a mean of 0. It is below ALPHA exactly when the interval excludes 0."""


def score_interval(scores: Sequence[float]) -> Estimate:
    """Estimate the mean score from one score per task. A single task gives no interval."""
    return bounded_estimate(scores, (0, 1), (0, 1))


def bounded_estimate(
    values: Sequence[float], imagined: tuple[float, float], bounds: tuple[float, float]
) -> Estimate:
    """Estimate a mean with a t interval that is clipped to `bounds`.

    `imagined` gives the two pseudo-observations that are added, each with weight 0.5.
    """
    import numpy as np
    from scipy.special import stdtr, stdtrit

    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(mean)

    padded = np.array([*values, *imagined])
    weights = np.array([1.0] * count + [0.5, 0.5])
    centre = float(np.average(padded, weights=weights))
    error = float(np.sqrt(np.average((padded - centre) ** 2, weights=weights) / count))
    margin = float(stdtrit(count - 1, 1 - ALPHA / 2)) * error

    return Estimate(
        mean,
        low=max(bounds[0], centre - margin),
        high=min(bounds[1], centre + margin),
        p_value=2 * float(stdtr(count - 1, -abs(centre) / error)),
    )
