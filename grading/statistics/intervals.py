"""A mean with its 95% interval, for values that lie between two bounds.

Scores pile up at 0 and 1. A small slice often misses its rare failures altogether, and then a plain t interval is far
too narrow. Half an imagined task at each bound mends that, as Agresti and Coull's added trials do for a proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    """The plain mean. The imagined tasks shape only the interval."""
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """Two-sided, against a mean of 0. It is below ALPHA just when the interval leaves 0 out."""


def score_interval(scores: Sequence[float]) -> Estimate:
    """One score for each task. A single task gives no interval."""
    return bounded_estimate(scores, (0, 1), (0, 1))


def bounded_estimate(
    values: Sequence[float], imagined: tuple[float, float], bounds: tuple[float, float]
) -> Estimate:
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
