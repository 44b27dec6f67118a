"""Reviews: a verdict in place of the judge's, an override of the score, its withdrawal, or a note."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from pawbench_mcp.store.database import Store, Transaction, json_list, rows
from pawbench_mcp.store.history import (
    REVIEWER_PREFIX,
    SELF_PREFIX,
    GradeEntry,
    counting_entry,
    insert_grade,
    is_reviewer,
    read_counting_entry,
    read_histories,
    update_scores,
    with_verdict,
)
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.store.suites import read_task
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage


class Review(Frozen):
    reviewed_at: datetime
    reviewer: str
    judge: float | None = None
    """The judge's part of the score."""
    score: float | None = None
    """An override of the whole score."""
    withdraw: bool = False
    """Ends the override that was in force, or else the reviewer's verdict."""
    note: str = ""

    def __str__(self) -> str:
        actions: list[str] = []
        if self.judge is not None:
            actions.append(f"gave the judge's part as {self.judge:g}")
        if self.score is not None:
            actions.append(f"overrode the score with {self.score:g}")
        if self.withdraw:
            actions.append("withdrew a correction")
        summary = f"{self.reviewer} {' and '.join(actions) or 'noted'}"
        return f"{summary}: {self.note}" if self.note else f"{summary}."


async def save_review(store: Store, cell_id: str, review: Review, *, is_callers_work: bool) -> None:
    """Store a review and apply it to its cell. Raises InputError, and stores nothing, if it cannot be applied."""
    async with store.transaction() as transaction:
        if review.judge is not None or review.score is not None or review.withdraw:
            await _apply(transaction, cell_id, review, is_callers_work)
        await transaction.execute(
            "INSERT INTO reviews (cell_id, review) VALUES (?, ?)",
            [cell_id, review.model_dump_json(exclude_defaults=True)],
        )


async def _apply(transaction: Transaction, cell_id: str, review: Review, is_callers_work: bool) -> None:
    [[status, override]] = await rows(
        transaction, "SELECT status, override FROM cells WHERE id = ?", [cell_id]
    )
    if status in UNDER_WAY:
        raise InputError(
            f"{cell_id} is {status}. Review it once it is graded; get_cell with wait_seconds=45 waits."
        )
    entry = await read_counting_entry(transaction, cell_id)
    if not entry:
        raise InputError(
            f"{cell_id} was never graded, so only a note can be added. "
            "start_run(like=..., only='errored') runs an error cell again, and resume_run a cancelled one."
        )
    if review.withdraw and override is None:
        await _withdraw_verdict(transaction, cell_id, entry)

    if review.judge is not None:
        task = await read_task(transaction, entry.grade.task_hash)
        if obstacle := why_not_judgeable(task, entry.grade):
            raise InputError(f"{cell_id} takes no judge's part. {obstacle}")
        judge_model = (SELF_PREFIX if is_callers_work else REVIEWER_PREFIX) + review.reviewer
        verdict = Verdict(total=review.judge, notes=review.note)
        await insert_grade(transaction, cell_id, with_verdict(entry.grade, task, verdict, judge_model))

    if review.score is not None or review.withdraw:
        await transaction.execute("UPDATE cells SET override = ? WHERE id = ?", [review.score, cell_id])
    await update_scores(transaction, cell_id)


async def _withdraw_verdict(transaction: Transaction, cell_id: str, counting: GradeEntry) -> None:
    """Make the latest grade that no reviewer gave count again."""
    history = (await read_histories(transaction, [cell_id]))[cell_id]
    unreviewed = counting_entry([entry for entry in history if not is_reviewer(entry.grade.judge_model)])
    if not (unreviewed and is_reviewer(counting.grade.judge_model)):
        raise InputError(
            f"{cell_id} has no override to withdraw, and no reviewer's verdict. get_cell lists its reviews."
        )
    if unreviewed.grade.status == "error":
        raise InputError(f"{cell_id} has no other verdict, since its judge failed. Give another with judge.")
    await insert_grade(transaction, cell_id, unreviewed.grade.model_copy(update={"usage": Usage()}))


def why_not_judgeable(task: Task, grade: Grade) -> str:
    """Say why a reviewer's verdict could not complete this grade, or return ""."""
    if task.labels.grading == "automated":
        return "Its task is graded by checks alone. review_cell with score overrides their result."
    if task.labels.grading == "hybrid" and grade.automated is None:
        return "Its checks gave no result. regrade_run runs them again, and review_cell with score overrides the grade."
    return ""


async def load_reviews(store: Store, run_ids: Iterable[str]) -> dict[str, list[Review]]:
    """Load the reviews of these runs' cells, by cell id and oldest first."""
    found = await store.rows(
        """SELECT cell_id, review FROM reviews CROSS JOIN cells ON cells.id = cell_id
           WHERE run_id IN (SELECT value FROM json_each(?)) ORDER BY reviews.number""",
        [json_list(run_ids)],
    )
    reviews = defaultdict[str, list[Review]](list)
    for cell_id, review in found:
        reviews[cell_id].append(Review.model_validate_json(review))
    return dict(reviews)
