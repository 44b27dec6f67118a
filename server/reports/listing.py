"""Cells as lines of the page's list."""

from collections.abc import Iterator

from ...grading.diagnosis.findings import Examined
from ...store.bulk_reads import CellScore
from ...tasks.common.json_values import Json
from ..analysis.pairs import PairResults
from ..analysis.results import Results


def counted_cells(results: Results) -> Iterator[tuple[PairResults, CellScore]]:
    """Yield each cell that counts in the leaderboard, with the pair in whose row it counts."""
    for pair in results.entrants:
        for repeats in pair.cells.values():
            for cell in repeats:
                yield pair, cell


def cell_line(pair: PairResults, cell: CellScore, task_name: str, examined: Examined | None) -> Json:
    return {
        "cell_id": cell.cell_id,
        "task": cell.task,
        "name": task_name,
        "pair": pair.name,
        "status": cell.status,
        "score": cell.score,
        "kinds": [finding.kind for finding in examined.findings] if examined else [],
    }
