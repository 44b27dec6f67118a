"""How much of the variance in a model x harness matrix goes with the model, with the harness, and with neither."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import TypeVar

from pawbench_mcp.tasks.model import Frozen

Matrix = Mapping[str, Mapping[str, float]]
"""Scores by model, then by harness."""
Line = TypeVar("Line")


class VarianceShares(Frozen):
    model: float
    harness: float
    interaction: float
    """The share that neither the model nor the harness explains alone. It includes sampling noise."""
    model_count: int
    harnesses: list[str]
    warning: str | None = None
    """Which pairs were left out."""


def variance_shares(matrix: Matrix) -> VarianceShares | None:
    """Divide the sum of squares between the model, the harness and their interaction.

    It uses the largest block of the matrix that has no gaps. Returns None if that is smaller than 2 x 2, or if all
    its scores are equal.
    """
    import numpy as np

    models, harnesses = largest_full_block(matrix, fewest_columns=2)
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


def largest_full_block(
    matrix: Mapping[Line, Collection[str]], *, fewest_columns: int
) -> tuple[list[Line], list[str]]:
    """Find the lines and columns of the largest block with no gaps, among the columns that any two lines share."""
    shared: set[tuple[str, ...]] = set()
    for first, second in combinations(matrix.values(), 2):
        shared.add(tuple(sorted(set(first).intersection(second))))

    best_lines: list[Line] = []
    best_columns: list[str] = []
    best_size = (0, 0)
    for columns in sorted(shared):
        lines = [line for line, present in matrix.items() if set(columns).issubset(present)]
        size = (len(lines) * len(columns), len(lines))
        if len(columns) >= fewest_columns and size > best_size:
            best_lines, best_columns, best_size = lines, list(columns), size
    return best_lines, best_columns
