"""Models and harnesses, ranked on one slice of one suite."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from ..store.cells import load_cells
from ..store.records import Cell
from ..store.runs import load_run, load_runs
from ..tasks.frozen import Frozen
from .bench import Bench
from .suites import find_suite, select_tasks


class Row(Frozen):
    model: str
    harness: str
    score: float | None
    automated: float | None
    counts: dict[str, int]
    run_ids: list[str]


class Leaderboard(Frozen):
    suite: str
    slice: str
    rows: list[Row]


async def leaderboard(bench: Bench, suite_name: str, slice_text: str, run_ids: Sequence[str]) -> Leaderboard:
    runs = [await load_run(bench.store, run_id) for run_id in run_ids] or await load_runs(bench.store)
    suite = await find_suite(bench, suite_name or (runs[0].suite if run_ids else ""))
    chosen, tasks = select_tasks(suite, slice_text)

    by_pair = defaultdict[tuple[str, str], list[Cell]](list)
    for run in runs:
        if run.suite == suite.name and run.status == "finished":
            for cell in await load_cells(bench.store, run.id):
                by_pair[cell.model, cell.harness].append(cell)

    rows = [_row(cells, [task.id for task in tasks]) for cells in by_pair.values()]
    rows.sort(key=lambda row: (row.score or 0, row.automated or 0), reverse=True)
    return Leaderboard(suite=suite.name, slice=str(chosen), rows=rows)


def _row(cells: list[Cell], tasks: list[str]) -> Row:
    """Errors and missing tasks count as 0, and repeats are averaged within their task."""
    by_task = [[cell for cell in cells if cell.task == task] for task in tasks]
    counts = Counter[str](cell.status for repeats in by_task for cell in repeats)
    counts["missing"] = by_task.count([])
    automated = [cell.automated for repeats in by_task for cell in repeats if cell.automated is not None]
    score = (
        fmean(fmean([cell.score or 0 for cell in repeats] or [0]) for repeats in by_task) if tasks else None
    )

    return Row(
        model=cells[0].model,
        harness=cells[0].harness,
        score=None if counts["needs_judge"] else score,
        automated=fmean(automated) if automated else None,
        counts=counts,
        run_ids=list(dict.fromkeys(cell.run_id for cell in cells)),
    )
