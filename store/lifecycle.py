"""How a run is handed to a worker, and how it ends."""

import secrets
import time
from collections.abc import Mapping

from pawbench_mcp.store.database import Store, Transaction, rows
from pawbench_mcp.store.history import NO_RESULT, update_scores
from pawbench_mcp.store.records import Plan, RunStatus
from pawbench_mcp.store.suites import save_tasks
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.task import Task

START_SECONDS = 25
"""How long a new worker has for its first heartbeat."""


async def queue_for_worker(
    store: Store, run_id: str, plan: Plan, regrade: Mapping[str, Task] | None = None, trial: int | None = None
) -> str | None:
    """Queue a run's unfinished cells, and return a lease for its next worker. None if it has a worker.

    With `regrade`, only those cells are queued, each with the version of its task to grade by. They keep
    their scores while they wait. With `trial`, their new grades belong to that trial, and do not count.
    """
    token = secrets.token_hex(8)
    async with store.transaction() as transaction:
        taken = await rows(
            transaction,
            """UPDATE runs SET status = 'queued', message = '', plan = ?, lease = ?, leased_until = ?, worker_pid = NULL
               WHERE id = ? AND coalesce(leased_until, 0) < ? AND NOT is_hidden RETURNING id""",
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
            await save_tasks(transaction, regrade.values())
            await transaction.executemany(
                "UPDATE cells SET status = 'queued', task_hash = ?, trial = ?, error = NULL WHERE id = ?",
                [(task.hash, trial, cell_id) for cell_id, task in regrade.items()],
            )
        else:
            await transaction.execute(
                f"""UPDATE cells SET status = 'queued', {NO_RESULT} WHERE run_id = ?
                    AND (status IN ('running', 'cancelled') OR json_extract(error, '$.stops_run'))""",
                [run_id],
            )
    return token


async def cancel(store: Store, run_id: str) -> None:
    """Revoke the lease, which the worker notices at its next heartbeat. A finished run stays as it is."""
    async with store.transaction() as transaction:
        unfinished = "SELECT 1 FROM runs WHERE id = ? AND status != 'finished'"
        if await rows(transaction, unfinished, [run_id]):
            await end_run(transaction, run_id, "cancelled", "")


async def end_run(transaction: Transaction, run_id: str, status: RunStatus, message: str) -> None:
    await transaction.execute(
        "UPDATE cells SET status = ? WHERE run_id = ? AND status IN ('queued', 'running')",
        ["queued" if status == "interrupted" else "cancelled", run_id],
    )
    if status != "interrupted":
        await _end_change_of_judge(transaction, run_id, is_given_up=status == "cancelled")
        if restored := await _restore_grades(transaction, run_id):
            cells = counted(restored, "cell")
            message += f" The regrade was stopped ({status}), so the earlier grade stands for {cells}."
            status = "cancelled"
        if failed := await _count_failed_regrades(transaction, run_id):
            cells = counted(failed, "cell")
            message += f" Grading failed, so the earlier score stands for {cells}. get_cell gives the cause."

    if status in ("finished", "cancelled"):  # A regrade can end either way, whatever was asked of it.
        gaps = await rows(
            transaction, "SELECT 1 FROM cells WHERE run_id = ? AND status = 'cancelled'", [run_id]
        )
        status = "cancelled" if gaps else "finished"
    await transaction.execute(
        """UPDATE runs SET status = ?, message = ?, ended_at = ?, lease = NULL, leased_until = NULL, worker_pid = NULL
           WHERE id = ?""",
        [status, message.strip(), time.time(), run_id],
    )


async def _end_change_of_judge(transaction: Transaction, run_id: str, *, is_given_up: bool) -> None:
    """A regrade's judge becomes the run's, unless it gave no verdict, as with a mistyped one."""
    regrading = "id = :run AND iif(json_valid(plan), json_type(plan, '$.earlier_judge'), '') = 'object'"
    if is_given_up:
        await transaction.execute(
            f"""UPDATE runs SET plan = json_set(plan, '$.judge', json_extract(plan, '$.earlier_judge.name'))
                WHERE {regrading} AND NOT EXISTS (
                    SELECT 1 FROM cells JOIN grades ON grades.number = grade_number WHERE run_id = :run
                    AND cells.judge IS NOT NULL AND graded_at >= json_extract(plan, '$.earlier_judge.replaced_at'))""",
            {"run": run_id},
        )
    await transaction.execute(
        f"UPDATE runs SET plan = json_remove(plan, '$.earlier_judge') WHERE {regrading}", {"run": run_id}
    )


async def _restore_grades(transaction: Transaction, run_id: str) -> int:
    """Give the cancelled cells of a regrade their earlier grades back, and return how many there were."""
    given_up = await rows(
        transaction,
        """SELECT DISTINCT cell_id FROM grades JOIN cells ON cells.id = cell_id
           WHERE run_id = ? AND status = 'cancelled'""",
        [run_id],
    )
    await update_scores(transaction, *(row[0] for row in given_up))
    return len(given_up)


async def _count_failed_regrades(transaction: Transaction, run_id: str) -> int:
    """Count the cells with a later grade than the one that counts. Apart from trials, only an error is passed over."""
    [[count]] = await rows(
        transaction,
        """SELECT count(DISTINCT cell_id) FROM grades JOIN cells ON cells.id = cell_id
           WHERE run_id = ? AND grades.number > grade_number AND grades.trial IS NULL""",
        [run_id],
    )
    return count
