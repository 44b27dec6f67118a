"""Deleting a run, and freeing the tasks and blobs that nothing else refers to."""

import sqlite3
import time
from collections.abc import Sequence

from anyio import to_thread

from pawbench_mcp.store.database import Store, Transaction, is_disk_full, json_list, rows
from pawbench_mcp.store.hidden_runs import (
    one_at_a_time,
    remove_hidden_runs,
    remove_in_batches,
    shrink_database,
)
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.references import Document, referenced_blobs
from pawbench_mcp.store.studies import StudyRun, write_deleted_runs
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode, Progress
from pawbench_mcp.tasks.model.files import TreeRef
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.harness import Variant
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Step

SPARE_SECONDS = 3600
"""Blobs younger than this are kept. A blob is written before the row that names it, so that row may still come."""


class _SavedWorkspace(Frozen):
    workspace: TreeRef


_CELL_IS_KEPT = "EXISTS (SELECT 1 FROM cells WHERE id = cell_id)"
_TASK_IS_KEPT = f"""hash IN (
    SELECT task_hash FROM cells UNION SELECT hash FROM suite_tasks
    UNION SELECT json_extract(grade, '$.task_hash') FROM grades WHERE json_valid(grade) AND {_CELL_IS_KEPT})"""

# Every column that can name a blob, by the model that it holds: the column, its table, and which rows are kept.
_DOCUMENTS: dict[type[Frozen], tuple[str, str, str]] = {
    Task: ("definition", "tasks", _TASK_IS_KEPT),
    Plan: ("plan", "main.runs", "NOT is_hidden"),
    Variant: ("definition", "variants", "TRUE"),
    # A cell's progress is read before its episode, which replaces it.
    Progress: ("progress", "progress", _CELL_IS_KEPT),
    Step: ("step", "progress_steps", _CELL_IS_KEPT),
    Episode: ("episode", "episodes", _CELL_IS_KEPT),
    Grade: ("grade", "grades", _CELL_IS_KEPT),
    _SavedWorkspace: ("json_object('workspace', workspace)", "requests", _CELL_IS_KEPT),
}


async def delete_run(store: Store, run_id: str, kept: Sequence[StudyRun] = ()) -> int:
    """Delete a run, and return the bytes freed. Raises InputError while a worker has the run.

    `kept` is what its studies keep of it. It works on a full disk: the reserve gives the room to hide the run, and its
    files go before its rows do.
    """
    await to_thread.run_sync(store.reserve.release)
    try:
        async with one_at_a_time(store):
            await store.checkpoint()
            await _hide(store, run_id, kept)
            freed = await to_thread.run_sync(_remove_log, store, run_id)
            freed += await _sweep_blobs(store)
            await remove_hidden_runs(store)
            await _remove_unused_tasks(store)
            await _remove_unused_configurations(store)
            return freed + await shrink_database(store)
    except (OSError, sqlite3.OperationalError) as error:
        if not is_disk_full(error):
            raise
        raise InputError(
            f"The disk is too full to finish deleting {run_id}. Remove a few megabytes by hand, such as old files in "
            f"{store.home / 'exports'} or {store.home / 'logs'}. Then delete it again, if it is still listed."
        ) from error
    finally:
        await to_thread.run_sync(store.reserve.fill)


async def _hide(store: Store, run_id: str, kept: Sequence[StudyRun]) -> None:
    async with store.transaction() as transaction:
        has_worker = "SELECT 1 FROM runs WHERE id = ? AND leased_until > ?"
        if await rows(transaction, has_worker, [run_id, time.time()]):
            raise InputError(f"{run_id} is under way. Stop it with cancel_run first.")
        # A worker that was presumed dead must not write to it either.
        hiding = "UPDATE runs SET is_hidden = 1, lease = NULL WHERE id = ? AND NOT is_hidden RETURNING id"
        if await rows(transaction, hiding, [run_id]):
            await write_deleted_runs(transaction, kept)


def _remove_log(store: Store, run_id: str) -> int:
    log = store.home / "logs" / f"{run_id}.log"
    size = log.stat().st_size if log.exists() else 0
    log.unlink(missing_ok=True)
    return size


async def _sweep_blobs(store: Store) -> int:
    """Delete the blobs that are not in use, unless a row that names them may be about to be written."""
    now = time.time()
    is_busy = bool(await store.rows("SELECT 1 FROM runs WHERE leased_until > ?", [now]))
    last_write = await _last_write_of_hidden_runs(store)
    given_up = await _blobs_of_rows(store, are_kept=False)
    in_use = await blobs_in_use(store)

    def is_garbage(digest: str, put_at: float) -> bool:
        if digest in in_use:
            return False
        was_only_this_runs = digest in given_up and put_at <= last_write and not is_busy
        return was_only_this_runs or put_at < now - SPARE_SECONDS

    return await to_thread.run_sync(store.blobs.sweep, is_garbage)


async def _last_write_of_hidden_runs(store: Store) -> float:
    """A blob that was put after this time was put by something else."""
    [times] = await store.rows(
        """SELECT max(ended_at), max(leased_until), (
               SELECT max(graded_at) FROM grades JOIN main.cells ON cells.id = cell_id
               WHERE run_id IN (SELECT id FROM main.runs WHERE is_hidden))
           FROM main.runs WHERE is_hidden"""
    )
    return max(moment or 0 for moment in times)


async def blobs_in_use(store: Store) -> set[str]:
    return await _blobs_of_rows(store, are_kept=True)


async def _blobs_of_rows(store: Store, *, are_kept: bool) -> set[str]:
    documents: list[Document] = []
    for model, (column, table, is_kept) in _DOCUMENTS.items():
        found = await store.rows(f"SELECT {column} FROM {table} WHERE (({is_kept}) IS TRUE) = ?", [are_kept])
        documents += [(model, row[0]) for row in found]
    return await to_thread.run_sync(referenced_blobs, documents, store.blobs)


async def _remove_unused_tasks(store: Store) -> None:
    unused = [
        row[0] for row in await store.rows(f"SELECT hash FROM tasks WHERE ({_TASK_IS_KEPT}) IS NOT TRUE")
    ]

    async def delete_tasks(transaction: Transaction, size: int) -> bool:
        """A suite or a run may have taken one of them up since the list was made."""
        deleted = await transaction.execute(
            """DELETE FROM tasks WHERE hash IN (
                   SELECT hash FROM tasks AS listed WHERE hash IN (SELECT value FROM json_each(?))
                   AND NOT EXISTS (SELECT 1 FROM cells WHERE task_hash = listed.hash)
                   AND NOT EXISTS (SELECT 1 FROM suite_tasks WHERE hash = listed.hash) LIMIT ?)""",
            [json_list(unused), size],
        )
        return deleted.rowcount > 0

    await remove_in_batches(store, delete_tasks)


async def _remove_unused_configurations(store: Store) -> None:
    await store.execute(
        """DELETE FROM configurations
           WHERE id NOT IN (SELECT configuration_id FROM cells WHERE configuration_id IS NOT NULL)"""
    )
