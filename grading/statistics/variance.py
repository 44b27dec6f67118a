"""How much of the variance in a model x harness matrix goes with the model, with the harness, and with neither."""

from collections.abc import Mapping
from itertools import combinations

from ...tasks.common.frozen import Frozen

Matrix = Mapping[str, Mapping[str, float]]
"""Scores by model, then by harness."""


class VarianceShares(Frozen):
    model: float
    harness: float
    interaction: float
    """What is peculiar to pairs, which includes their sampling noise."""
    model_count: int
    harnesses: list[str]


def variance_shares(matrix: Matrix) -> VarianceShares | None:
    """Shares of the sum of squares, in the largest block with no gaps. None without a 2 x 2 block that varies."""
    import numpy as np

    models, harnesses = _full_block(matrix)
    if not models:
        return None

    scores = np.array([[matrix[model][harness] for harness in harnesses] for model in models])
    centred = scores - scores.mean()
    total = float((centred**2).sum())
    if total < 1e-12:
        return None

    by_model = len(harnesses) * float((centred.mean(axis=1) ** 2).sum()) / total
    by_harness = len(models) * float((centred.mean(axis=0) ** 2).sum()) / total
    return VarianceShares(
        model=round(by_model, 4),
        harness=round(by_harness, 4),
        interaction=round(max(0, 1 - by_model - by_harness), 4),
        model_count=len(models),
        harnesses=harnesses,
    )


def _full_block(matrix: Matrix) -> tuple[list[str], list[str]]:
    """Tries each set of harnesses that two models share."""
    shared = {tuple(sorted(one.keys() & other.keys())) for one, other in combinations(matrix.values(), 2)}
    blocks = [
        ([model for model, scores in matrix.items() if scores.keys() >= set(harnesses)], list(harnesses))
        for harnesses in sorted(shared)
        if len(harnesses) > 1
    ]
    return max(blocks, key=lambda block: len(block[0]) * len(block[1])) if blocks else ([], [])
