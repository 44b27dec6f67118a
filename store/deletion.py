"""Deleting a run, and freeing the blobs that nothing else refers to."""

import time

from anyio import to_thread

from ..tasks.errors import InputError
from .database import Store, rows
from .references import blobs_named_in

# Every column that can name a blob.
_REFERENCES = """
    SELECT definition FROM tasks UNION ALL SELECT plan FROM runs UNION ALL SELECT episode FROM episodes
    UNION ALL SELECT grade FROM grades UNION ALL SELECT '{"workspace":"' || workspace || '"}' FROM requests
"""

BUSY_SPARE_SECONDS = 24 * 3600
IDLE_SPARE_SECONDS = 60


async def delete_run(store: Store, run_id: str) -> None:
    """Raises InputError while a worker has it."""
    async with store.transaction() as transaction:
        gone = "DELETE FROM runs WHERE id = ? AND coalesce(leased_until, 0) < ? RETURNING id"
        if not await rows(transaction, gone, [run_id, time.time()]):
            raise InputError(f"{run_id} is under way. Stop it with cancel_run first.")
        await transaction.execute(
            "DELETE FROM tasks WHERE hash NOT IN (SELECT task_hash FROM cells UNION SELECT hash FROM suite_tasks)"
            " AND hash NOT IN (SELECT json_extract(grade, '$.task_hash') FROM grades)"
        )


async def free_blobs(store: Store) -> int:
    """Return the bytes freed. A blob is written before the row that names it, so recent ones are spared."""
    is_busy = await store.rows("SELECT 1 FROM runs WHERE leased_until > ?", [time.time()])
    cutoff = time.time() - (BUSY_SPARE_SECONDS if is_busy else IDLE_SPARE_SECONDS)
    references = [row[0] for row in await store.rows(_REFERENCES)]
    return await to_thread.run_sync(
        lambda: store.blobs.sweep(blobs_named_in(references, store.blobs), cutoff)
    )
