"""Setting a fork against the cell that it was forked from."""

from collections.abc import Sequence
from dataclasses import replace

from .pairs import PairResults
from .results import Results

ORIGIN_NOTE = (
    "A fork is compared with its origin cell alone. A cell that was chosen for failing can improve by chance, "
    "so also fork it at the same step with no change."
)


def origins_of(side: Sequence[Results]) -> set[str]:
    """Return the ids of the cells that a side was forked from. It is empty unless all of its runs are forks."""
    origins: set[str] = set()
    for results in side:
        for run in results.runs.values():
            if not run.plan.fork:
                return set()
            origins.add(run.plan.fork.cell_id)
    return origins


def narrowed_to_origins(side: list[Results], other: Sequence[Results]) -> list[Results]:
    """If `other` was forked from cells of `side`, keep only those cells. Otherwise return `side` as it is.

    A fork may have another model or harness than its origin, so matching by name could choose the wrong pair.
    """
    origins = origins_of(other)
    if not origins:
        return side

    narrowed: list[Results] = []
    for results in side:
        pairs = [_with_only(pair, origins) for pair in results.entrants]
        if kept := [pair for pair in pairs if pair.cells]:
            narrowed.append(replace(results, entrants=kept))
    return narrowed or side


def _with_only(pair: PairResults, cell_ids: set[str]) -> PairResults:
    cells = {
        task: [cell for cell in repeats if cell.cell_id in cell_ids] for task, repeats in pair.cells.items()
    }
    return replace(
        pair, cells={task: kept for task, kept in cells.items() if kept}, outdated=frozenset[str]()
    )
