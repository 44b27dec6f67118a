"""Choosing which results count for a model and a harness when several runs have some."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from ...store.bulk_reads import CellScore
from ...store.exchange.submission import Submission
from ...store.records import Run
from ...tasks.common.errors import some_of

Pair = tuple[str, str]
"""A model and a harness."""

_PROGRESS = {"cancelled": 0, "queued": 1, "running": 1, "error": 2, "needs_judge": 3, "scored": 4}


@dataclass(frozen=True)
class PairResults:
    """The results of one model in one harness: either its cells by task, or a submission.

    A pair with a submission for each of several subsets has one of these for each.
    """

    model: str
    harness: str
    cells: Mapping[str, Sequence[CellScore]] = field(default_factory=dict[str, Sequence[CellScore]])
    outdated: frozenset[str] = frozenset()
    """The tasks for which the pair has results only on another version of the task."""
    submission: Submission | None = None
    submission_run: str = ""

    @property
    def pair(self) -> Pair:
        return self.model, self.harness


def enter(
    runs: Mapping[str, Run],
    cell_scores: Sequence[CellScore],
    submissions: Mapping[str, Submission],
    versions: Mapping[str, str],
) -> tuple[list[PairResults], list[str]]:
    """Group cells and submissions by pair. Returns each pair's results, and notes on what was left out.

    `cell_scores` must be oldest first. `versions` maps each task to the hash of the version that counts.
    """
    cells_by_pair = defaultdict[Pair, list[CellScore]](list)
    for cell in cell_scores:
        cells_by_pair[cell.model, cell.harness].append(cell)

    measured: dict[Pair, PairResults] = {}
    older_runs: list[str] = []
    for pair, cells in cells_by_pair.items():
        run_ids = dict.fromkeys(cell.run_id for cell in cells)
        current = _on_latest_version([runs[run_id] for run_id in run_ids], harness=pair[1])
        older_runs += [f"{run_id} ({name_of(pair)})" for run_id in run_ids if run_id not in current]
        measured[pair] = _pair_results(pair, [cell for cell in cells if cell.run_id in current], versions)
    submitted, superseded = _latest_submissions(submissions, measured)

    notes: list[str] = []
    if older_runs:
        notes.append(f"Left out, as the harness has since run in another version: {some_of(older_runs, 5)}.")
    if superseded:
        notes.append(f"Left out, as the pair has cells or a later submission: {some_of(superseded, 5)}.")
    return [*measured.values(), *submitted], notes


def _latest_submissions(
    submissions: Mapping[str, Submission], pairs_with_cells: Container[Pair]
) -> tuple[list[PairResults], list[str]]:
    """Keep the latest submission per subset of each pair that has no cells. Also returns the others' run ids."""
    latest: dict[tuple[Pair, str | None], PairResults] = {}
    superseded: list[str] = []
    by_date = sorted(submissions.items(), key=lambda item: item[1].updated or "")
    for run_id, submission in reversed(by_date):
        pair = submission.model, submission.harness.lower()
        if pair in pairs_with_cells or (pair, submission.subset) in latest:
            superseded.append(run_id)
        else:
            latest[pair, submission.subset] = PairResults(*pair, submission=submission, submission_run=run_id)
    return list(latest.values()), superseded


def name_of(pair: Pair) -> str:
    return f"{pair[0]} on {pair[1]}"


def _on_latest_version(runs: Sequence[Run], harness: str) -> set[str]:
    """Return the ids of the runs that used the same harness version as the latest finished run.

    If no run has finished, the latest run decides.
    """

    def version(run: Run) -> str:
        return run.plan.harnesses[harness].version if harness in run.plan.harnesses else ""

    finished = [run for run in runs if run.status == "finished"]
    latest = finished[-1] if finished else runs[-1]
    return {run.id for run in runs if version(run) == version(latest)}


def _pair_results(pair: Pair, cell_scores: Sequence[CellScore], versions: Mapping[str, str]) -> PairResults:
    by_task = defaultdict[str, list[CellScore]](list)
    outdated: set[str] = set()
    for cell in cell_scores:
        if versions.get(cell.task) == cell.task_hash:
            by_task[cell.task].append(cell)
        else:
            outdated.add(cell.task)

    cells = {task: _pooled(repeats) for task, repeats in by_task.items()}
    return PairResults(*pair, cells=cells, outdated=frozenset(outdated - cells.keys()))


def _pooled(repeats: list[CellScore]) -> list[CellScore]:
    """Choose which of a task's cells count as its repeats.

    Every scored cell counts, so a retry cannot erase a low score. A cell with no score is dropped if another run
    got further on the task.
    """
    if all(cell.status == "scored" for cell in repeats):
        return repeats

    furthest = defaultdict[str, int](int)
    for cell in repeats:
        furthest[cell.run_id] = max(furthest[cell.run_id], _PROGRESS[cell.status])

    def is_superseded(cell: CellScore) -> bool:
        other_runs = (progress for run_id, progress in furthest.items() if run_id != cell.run_id)
        return max(other_runs, default=0) > _PROGRESS[cell.status]

    return [cell for cell in repeats if not is_superseded(cell)]
