"""Importing or deleting a large run without making the workers of other runs wait.

SQLite has one writer at a time, so the work is split into short transactions. The run is hidden meanwhile, so that
no reader sees a part of it. One import or deletion goes on at a time, under a file lock. A run that is hidden when
that lock is taken was therefore left by a process that died, and can be removed.
"""

import sqlite3
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio

from pawbench_mcp.store.database import Store, Transaction, is_disk_full, rows
from pawbench_mcp.tasks.common.locks import async_file_lock

BATCH_ROWS = 2000
MAX_PAUSE_SECONDS = 0.1
"""The longest that SQLite sleeps between two tries to get the write lock."""

Batch = Callable[[Transaction, int], Awaitable[bool]]
"""Removes up to this many things, and returns whether it found any."""


def one_at_a_time(store: Store) -> AbstractAsyncContextManager[None]:
    """Return the lock that is held for as long as a run is hidden."""
    waiting = "Waiting for another import or deletion"
    return async_file_lock(store.home / "pawbench.changes.lock", waiting, lambda _: None)


@asynccontextmanager
async def short_transaction(store: Store) -> AsyncGenerator[Transaction]:
    """Open one of a series of transactions, and pause after it for as long as it took.

    Writers that wait for SQLite's lock poll it, and do not queue. Without the pause they would seldom get it.
    The log is emptied first, so that a disk that fills up is left with no more of it than the reserve has room for.
    """
    await store.checkpoint()
    async with store.transaction() as transaction:
        started = time.monotonic()
        yield transaction
    await anyio.sleep(min(time.monotonic() - started, MAX_PAUSE_SECONDS))


async def remove_in_batches(store: Store, batch: Batch) -> None:
    """Repeat `batch` until it finds nothing. If the disk has no room for the log of one, smaller ones are tried."""
    size = BATCH_ROWS
    while True:
        try:
            async with short_transaction(store) as transaction:
                if not await batch(transaction, size):
                    return
        except sqlite3.OperationalError as error:
            if size == 1 or not is_disk_full(error):
                raise
            size //= 2


async def remove_hidden_runs(store: Store) -> None:
    """Delete the rows of every hidden run. The caller holds `one_at_a_time`."""

    async def delete_cells(transaction: Transaction, size: int) -> bool:
        deleted = await transaction.execute(
            """DELETE FROM cells WHERE number IN (
                   SELECT number FROM cells WHERE run_id IN (SELECT id FROM runs WHERE is_hidden) LIMIT ?)""",
            [size],
        )
        return deleted.rowcount > 0

    async def delete_runs(transaction: Transaction, size: int) -> bool:
        deleted = await transaction.execute(
            "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE is_hidden LIMIT ?)", [size]
        )
        return deleted.rowcount > 0

    if await store.rows("SELECT 1 FROM main.runs WHERE is_hidden"):
        await remove_in_batches(store, delete_cells)
        await remove_in_batches(store, delete_runs)


async def shrink_database(store: Store) -> int:
    """Give the database's empty pages back to the disk, and return their size.

    A database that release 0.1.0 created cannot shrink. It fills its empty pages before it grows again.
    """

    async def free_pages(transaction: Transaction, size: int) -> bool:
        [[before]] = await rows(transaction, "PRAGMA page_count")
        # `execute` would stop after one page. A script runs to its end, in a transaction of its own.
        await transaction.executescript(f"PRAGMA incremental_vacuum({size})")
        [[after]] = await rows(transaction, "PRAGMA page_count")
        return after < before

    database_size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    [[before]] = await store.rows(database_size)
    await remove_in_batches(store, free_pages)
    [[after]] = await store.rows(database_size)
    return max(0, before - after)
