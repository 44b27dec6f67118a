"""A cell's grades are a history. Checks, judges, trial judges and reviewers each add to it, and one entry counts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from anyio import to_thread

from pawbench_mcp.grading.scoring import combine
from pawbench_mcp.store.database import Row, Store, Transaction, json_list, rows
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage

REVIEWER_PREFIX = "reviewer:"
"""Starts the `judge_model` of a grade whose verdict came from `review_cell`. The reviewer's name follows."""
SELF_PREFIX = "self:"
"""The same, where a caller judged work that a caller did."""

_HISTORIES = """SELECT cell_id, number, graded_at, grade, trial FROM grades
    WHERE cell_id IN (SELECT value FROM json_each(?)) ORDER BY number"""


class GradeEntry(NamedTuple):
    number: int
    graded_at: datetime
    grade: Grade
    trial: int | None


def counting_entry(history: Sequence[GradeEntry]) -> GradeEntry | None:
    """Pick the latest entry, except that a trial never counts and an error in grading never displaces a score."""
    chosen = None
    for entry in history:
        is_failed_grading = entry.grade.status == "error" and not entry.grade.imported_from
        displaces_a_score = is_failed_grading and chosen and chosen.grade.status == "scored"
        if entry.trial is None and not displaces_a_score:
            chosen = entry
    return chosen


def is_reviewer(judge_model: str | None) -> bool:
    return (judge_model or "").startswith((REVIEWER_PREFIX, SELF_PREFIX))


def with_verdict(grade: Grade, task: Task, verdict: Verdict, judge_model: str) -> Grade:
    """Make a new grade from this one's checks and a reviewer's verdict, by the task's usual scoring rule."""
    score = combine(task.labels.grading, task.weights, grade.automated or 0, verdict.total)
    return grade.model_copy(
        update={
            "status": "scored",
            "score": score.value,
            "ungated_score": score.ungated,
            "verdict": verdict,
            "judge_model": judge_model,
            "judge_prompt_version": None,
            "error": None,
            "usage": Usage(),
        }
    )


async def read_counting_entry(transaction: Transaction, cell_id: str) -> GradeEntry | None:
    histories = await read_histories(transaction, [cell_id])
    return counting_entry(histories[cell_id])


async def read_histories(transaction: Transaction, cell_ids: Iterable[str]) -> dict[str, list[GradeEntry]]:
    """Do what `load_histories` does, inside a transaction."""
    return _by_cell(await rows(transaction, _HISTORIES, [json_list(cell_ids)]))


async def load_histories(store: Store, cell_ids: Iterable[str]) -> dict[str, list[GradeEntry]]:
    """Load each cell's grades, oldest first. A cell with no grade has an empty list."""
    return await to_thread.run_sync(_by_cell, await store.rows(_HISTORIES, [json_list(cell_ids)]))


async def load_trial_cells(store: Store, run_id: str, trial: int) -> dict[str, Grade]:
    """Load the grades of one trial of a run, by cell id."""
    found = await store.rows(
        "SELECT cell_id, grade FROM grades JOIN cells ON cells.id = cell_id WHERE run_id = ? AND grades.trial = ?",
        [run_id, trial],
    )
    return await to_thread.run_sync(lambda: {row[0]: Grade.model_validate_json(row[1]) for row in found})


def _by_cell(found: Iterable[Row]) -> dict[str, list[GradeEntry]]:
    histories = defaultdict[str, list[GradeEntry]](list)
    for row in found:
        graded_at = datetime.fromtimestamp(round(row["graded_at"]), UTC)
        grade = Grade.model_validate_json(row["grade"])
        histories[row["cell_id"]].append(GradeEntry(row["number"], graded_at, grade, row["trial"]))
    return histories
