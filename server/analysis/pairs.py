"""Which results stand for a model and a harness, when several runs hold some."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    """A pair with its cells by task, or else with a submission. It may have made one for each subset."""

    model: str
    harness: str
    cells: Mapping[str, Sequence[CellScore]] = field(default_factory=dict[str, Sequence[CellScore]])
    outdated: frozenset[str] = frozenset()
    """Tasks that it has run only in another version."""
    submission: Submission | None = None
    submission_run: str = ""

    @property
    def pair(self) -> Pair:
        return self.model, self.harness


def enter(
    runs: Mapping[str, Run],
    marks: Sequence[CellScore],
    submissions: Mapping[str, Submission],
    versions: Mapping[str, str],
) -> tuple[list[PairResults], list[str]]:
    """The entrants, and notes on what was left out. `marks` are oldest first; `versions` has each task's hash."""
    by_pair = defaultdict[Pair, list[CellScore]](list)
    for mark in marks:
        by_pair[mark.model, mark.harness].append(mark)

    entrants: dict[Pair, PairResults] = {}
    older: list[str] = []
    for pair, own in by_pair.items():
        own_runs = [runs[run_id] for run_id in dict.fromkeys(mark.run_id for mark in own)]
        current = _on_latest_version(own_runs, pair[1])
        older += [f"{run.id} ({name_of(pair)})" for run in own_runs if run.id not in current]
        entrants[pair] = _entrant(pair, [mark for mark in own if mark.run_id in current], versions)

    passed_over: list[str] = []
    submitted: dict[tuple[Pair, str | None], PairResults] = {}
    by_date = sorted(submissions.items(), key=lambda item: item[1].updated or "")
    for run_id, submission in reversed(by_date):
        pair = submission.model, submission.harness.lower()
        if pair in entrants or (pair, submission.subset) in submitted:
            passed_over.append(run_id)
        else:
            submitted[pair, submission.subset] = PairResults(
                *pair, submission=submission, submission_run=run_id
            )

    left_out = {
        "the harness has since run in another version": older,
        "the pair has cells or a later submission": passed_over,
    }
    notes = [f"Left out, as {reason}: {some_of(which, 5)}." for reason, which in left_out.items() if which]
    return [*entrants.values(), *submitted.values()], notes


def name_of(pair: Pair) -> str:
    return f"{pair[0]} on {pair[1]}"


def _on_latest_version(runs: Sequence[Run], harness: str) -> set[str]:
    """A new version takes over once a run of it has finished."""

    def version(run: Run) -> str:
        return run.plan.harnesses[harness].version if harness in run.plan.harnesses else ""

    latest = ([run for run in runs if run.status == "finished"] or runs)[-1]
    return {run.id for run in runs if version(run) == version(latest)}


def _entrant(pair: Pair, marks: Sequence[CellScore], versions: Mapping[str, str]) -> PairResults:
    by_task = defaultdict[str, list[CellScore]](list)
    outdated: set[str] = set()
    for mark in marks:
        if versions.get(mark.task) == mark.task_hash:
            by_task[mark.task].append(mark)
        else:
            outdated.add(mark.task)

    cells = {task: _pooled(repeats) for task, repeats in by_task.items()}
    return PairResults(*pair, cells=cells, outdated=frozenset(outdated - cells.keys()))


def _pooled(repeats: list[CellScore]) -> list[CellScore]:
    """Every run adds repeats, so retrying erases no low score. A cell with none gives way to a run that got further."""
    if all(mark.status == "scored" for mark in repeats):
        return repeats

    furthest = defaultdict[str, int](int)
    for mark in repeats:
        furthest[mark.run_id] = max(furthest[mark.run_id], _PROGRESS[mark.status])

    def is_superseded(mark: CellScore) -> bool:
        return any(got > _PROGRESS[mark.status] for run_id, got in furthest.items() if run_id != mark.run_id)

    return [mark for mark in repeats if not is_superseded(mark)]
