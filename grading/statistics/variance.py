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
    """The share that neither the model nor the harness explains alone. It includes sampling noise."""
    model_count: int
    harnesses: list[str]
    warning: str | None = None
    """Why the shares may mislead."""


def variance_shares(matrix: Matrix) -> VarianceShares | None:
    """Divide the sum of squares between the model, the harness and their interaction.

    It uses the largest block of the matrix that has no gaps. Returns None if that is smaller than 2 x 2, or if all
    its scores are equal.
    """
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
    """Find the models and harnesses of the largest block with no gaps, among the harness sets that two models share."""
    shared: set[tuple[str, ...]] = set()
    for first, second in combinations(matrix.values(), 2):
        shared.add(tuple(sorted(first.keys() & second.keys())))

    best_models: list[str] = []
    best_harnesses: list[str] = []
    for harnesses in sorted(shared):
        models = [model for model, scores in matrix.items() if scores.keys() >= set(harnesses)]
        if len(harnesses) > 1 and len(models) * len(harnesses) > len(best_models) * len(best_harnesses):
            best_models, best_harnesses = models, list(harnesses)
    return best_models, best_harnesses
