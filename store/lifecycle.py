"""How a run is handed to a worker, and how it ends."""

import secrets
import time
from collections.abc import Mapping

from ..grading.grade import Grade
from ..tasks.model import Task
from .database import Store, Transaction, rows
from .records import Plan, RunStatus
from .results import NO_RESULT, show_grade
from .suites import save_tasks

START_SECONDS = 25
"""How long a new worker has for its first heartbeat."""


async def hand_over(
    store: Store, run_id: str, plan: Plan, regrade: Mapping[str, Task] | None = None
) -> str | None:
    """Queue a run's unfinished cells, and return a lease for its next worker. None if it has a worker.

    With `regrade`, only those cells are queued, each with the version of its task to grade by.
    """
    token = secrets.token_hex(8)
    async with store.transaction() as transaction:
        taken = await rows(
            transaction,
            """UPDATE runs SET status = 'queued', message = '', plan = ?, lease = ?, leased_until = ?, worker_pid = NULL
               WHERE id = ? AND coalesce(leased_until, 0) < ? RETURNING id""",
            [
                plan.model_dump_json(exclude_defaults=True),
                token,
                time.time() + START_SECONDS,
                run_id,
                time.time(),
            ],
        )
        if not taken:
            return None

        if regrade:
            await save_tasks(transaction, {task.hash: task for task in regrade.values()}.values())
            await transaction.executemany(
                f"UPDATE cells SET status = 'queued', task_hash = ?, {NO_RESULT} WHERE id = ?",
                [(task.hash, cell_id) for cell_id, task in regrade.items()],
            )
        else:
            await transaction.execute(
                f"""UPDATE cells SET status = 'queued', {NO_RESULT} WHERE run_id = ?
                    AND (status IN ('running', 'cancelled') OR json_extract(error, '$.stops_run'))""",
                [run_id],
            )
    return token


async def cancel(store: Store, run_id: str) -> None:
    """Takes the lease away, which the worker notices at its next heartbeat. A finished run stays as it is."""
    async with store.transaction() as transaction:
        unfinished = "SELECT 1 FROM runs WHERE id = ? AND status != 'finished'"
        if await rows(transaction, unfinished, [run_id]):
            await end_run(transaction, run_id, "cancelled", "")


async def end_run(transaction: Transaction, run_id: str, status: RunStatus, message: str) -> None:
    await transaction.execute(
        "UPDATE cells SET status = ? WHERE run_id = ? AND status IN ('queued', 'running')",
        ["queued" if status == "interrupted" else "cancelled", run_id],
    )
    if status != "interrupted" and (restored := await _restore_grades(transaction, run_id)):
        message = f"The regrade was stopped ({status}), so {restored} cells keep their earlier grades."
        status = "cancelled"

    if status in ("finished", "cancelled"):  # A regrade can end either way, whatever was asked of it.
        gaps = await rows(
            transaction, "SELECT 1 FROM cells WHERE run_id = ? AND status = 'cancelled'", [run_id]
        )
        status = "cancelled" if gaps else "finished"
    await transaction.execute(
        """UPDATE runs SET status = ?, message = ?, lease = NULL, leased_until = NULL, worker_pid = NULL
           WHERE id = ?""",
        [status, message, run_id],
    )


async def _restore_grades(transaction: Transaction, run_id: str) -> int:
    """A cell that was only waiting to be graded again keeps the grade that it had. Returns how many did."""
    given_up = await rows(
        transaction,
        """SELECT cell_id, grade, max(grades.number) FROM grades JOIN cells ON cells.id = cell_id
           WHERE run_id = ? AND status = 'cancelled' GROUP BY cell_id""",
        [run_id],
    )
    for cell_id, grade, _ in given_up:
        await show_grade(transaction, cell_id, Grade.model_validate_json(grade))
    return len(given_up)
