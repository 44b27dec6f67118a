"""A cell's grades are a history. Checks, judges, trial judges and reviewers each add to it, and one entry counts.

This reads and writes that history and the cell's episode, and keeps the cell's row in step with both.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from anyio import to_thread

from pawbench_mcp.grading.scoring import combine
from pawbench_mcp.store.database import Record, Row, Store, Transaction, json_list, rows
from pawbench_mcp.store.progress import delete_progress
from pawbench_mcp.store.suites import read_task
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage

REVIEWER_PREFIX = "reviewer:"
"""Starts the `judge_model` of a grade whose verdict came from `review_cell`. The reviewer's name follows."""
SELF_PREFIX = "self:"
"""The same, where a caller judged work that a caller did."""

_HISTORIES = """SELECT cell_id, number, graded_at, grade, trial FROM grades
    WHERE cell_id IN (SELECT value FROM json_each(?)) ORDER BY number"""

NO_RESULT = "score = NULL, automated = NULL, judge = NULL, judge_model = NULL, error = NULL"

# An override takes the place of the grade's score, status and error.
_UPDATE_SCORES = """UPDATE cells SET grade_number = :number, trial = NULL, task_hash = :task_hash,
    automated = :automated, judge = :judge, judge_model = :judge_model, score = coalesce(override, :score),
    status = iif(override IS NULL, :status, 'scored'), error = iif(override IS NULL, :error, NULL) WHERE id = :id"""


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


def episode_columns(episode: Episode) -> Record:
    """Return what a cell's row copies from its episode."""
    counts = {"input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "estimated_calls"}
    return {
        **episode.usage.model_dump(include=counts),
        "agent_cost_usd": episode.usage.cost_usd,
        "user_cost_usd": episode.user_usage.cost_usd,
        "ended_by": episode.ended_by,
        "sandbox": episode.setting.sandbox,
        "seconds": episode.seconds,
        "steps": episode.steps,
    }


def grade_columns(grade: Grade) -> Record:
    """Return what a cell's row copies from the grade that counts."""
    return {
        **grade.model_dump(include={"status", "task_hash", "score", "automated", "judge_model"}),
        "judge": grade.verdict.total if grade.verdict else None,
        "error": grade.error.model_dump_json() if grade.error else None,
    }


async def write_episode(transaction: Transaction, cell_id: str, episode: Episode) -> None:
    await delete_progress(transaction, cell_id)
    await transaction.execute(
        "INSERT OR REPLACE INTO episodes VALUES (?, ?)",
        [cell_id, episode.model_dump_json(exclude_defaults=True)],
    )
    columns = episode_columns(episode)
    assignments = ", ".join(f"{column} = :{column}" for column in columns)
    await transaction.execute(f"UPDATE cells SET {assignments} WHERE id = :id", columns | {"id": cell_id})


async def append_grade(transaction: Transaction, cell_id: str, grade: Grade) -> None:
    """Add a grade to a cell's history, and update the cell. If the cell was queued for a trial, it is a trial grade."""
    earlier = await read_counting_entry(transaction, cell_id)
    entry = await insert_grade(transaction, cell_id, grade)
    if entry.trial is None:
        await transaction.execute(
            "UPDATE cells SET judge_cost_usd = judge_cost_usd + ? WHERE id = ?",
            [grade.usage.cost_usd, cell_id],
        )
        if earlier and grade.status != "error":
            await _keep_verdict(transaction, cell_id, earlier.grade, grade)
    await update_scores(transaction, cell_id)


async def insert_grade(transaction: Transaction, cell_id: str, grade: Grade) -> GradeEntry:
    """Add a grade to a cell's history, without updating the cell."""
    now = datetime.now(UTC)
    [[number, trial]] = await rows(
        transaction,
        """INSERT INTO grades (cell_id, graded_at, grade, trial) SELECT id, ?, ?, trial FROM cells WHERE id = ?
           RETURNING number, trial""",
        [now.timestamp(), grade.model_dump_json(exclude_defaults=True), cell_id],
    )
    return GradeEntry(number, now, grade, trial)


async def _keep_verdict(transaction: Transaction, cell_id: str, earlier: Grade, regraded: Grade) -> None:
    """Combine a regrade's checks with the earlier verdict, if that is a reviewer's or the regrade had no judge.

    A caller's verdict on its own work gives way to the first by a judge model. No verdict outlasts its rubric.
    """
    if not (earlier.verdict and earlier.judge_model):
        return
    if regraded.status == "scored":
        if not is_reviewer(earlier.judge_model):
            return
        history = (await read_histories(transaction, [cell_id]))[cell_id][:-1]
        corrects_a_judge = any(
            entry.trial is None and entry.grade.verdict and not is_reviewer(entry.grade.judge_model)
            for entry in history
        )
        if earlier.judge_model.startswith(SELF_PREFIX) and not corrects_a_judge:
            return

    before = await read_task(transaction, earlier.task_hash)
    after = await read_task(transaction, regraded.task_hash)
    if after.labels.grading != "automated" and before.judge_inputs == after.judge_inputs:
        kept = with_verdict(regraded, after, earlier.verdict, earlier.judge_model)
        kept = kept.model_copy(update={"judge_prompt_version": earlier.judge_prompt_version})
        await insert_grade(transaction, cell_id, kept)


async def update_scores(transaction: Transaction, *cell_ids: str) -> None:
    """Update each cell from its history. A cell with no grade stays as it is."""
    changes: list[Record] = []
    for cell_id, history in (await read_histories(transaction, cell_ids)).items():
        if entry := counting_entry(history):
            changes.append(grade_columns(entry.grade) | {"number": entry.number, "id": cell_id})
    await transaction.executemany(_UPDATE_SCORES, changes)


async def write_failure(transaction: Transaction, cell_id: str, failure: Failure) -> None:
    """Make a cell an error. If it was only being graded again, the failure is an entry in its history instead."""
    graded = await rows(
        transaction,
        "SELECT task_hash FROM cells WHERE id = ? AND EXISTS (SELECT 1 FROM grades WHERE cell_id = cells.id)",
        [cell_id],
    )
    if graded:
        await append_grade(transaction, cell_id, Grade(status="error", task_hash=graded[0][0], error=failure))
        return
    await transaction.execute(
        "UPDATE cells SET status = 'error', error = ? WHERE id = ?", [failure.model_dump_json(), cell_id]
    )
