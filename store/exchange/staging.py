"""How every importer writes: in short transactions, to hidden runs that then appear all at once.

A run that is here already stays visible while it gains cells, so each transaction writes whole cells.
"""

import sqlite3
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from anyio import to_thread

from pawbench_mcp.store.database import (
    KEEP_EXISTING,
    Record,
    Store,
    Transaction,
    insert_rows,
    json_list,
    rows,
)
from pawbench_mcp.store.exchange.cell_rows import CellRows, total_usage
from pawbench_mcp.store.hidden_runs import (
    one_at_a_time,
    remove_hidden_runs,
    short_transaction,
    shrink_database,
)
from pawbench_mcp.store.inserts import insert_run_record
from pawbench_mcp.store.suites import task_records
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage

_Item = TypeVar("_Item")

BATCH_ROWS = 500
BATCH_BYTES = MEGABYTE // 8


class Staging:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add_run(self, record: Record) -> str:
        """Add a hidden run, and return its id."""
        async with short_transaction(self._store) as transaction:
            return await insert_run_record(transaction, record | {"is_hidden": True})

    async def add_rows(self, table: str, records: Sequence[Record], on_conflict: str = "") -> None:
        for batch in _batches(records, _size_of_record):
            async with short_transaction(self._store) as transaction:
                await insert_rows(transaction, table, batch, on_conflict)

    async def add_grades(self, grades: Sequence[Record], counting: Collection[int]) -> None:
        """Add grades under new numbers. Each one whose old number is in `counting` becomes its cell's grade."""
        for batch in _batches(grades, _size_of_record):
            async with short_transaction(self._store) as transaction:
                [[first]] = await rows(transaction, "SELECT coalesce(max(number), 0) + 1 FROM grades")
                numbered = list(enumerate(batch, start=first))
                await insert_rows(transaction, "grades", [grade | {"number": new} for new, grade in numbered])
                await transaction.execute(
                    """UPDATE cells SET grade_number = grades.number FROM grades
                       WHERE cells.id = cell_id AND grades.number IN (SELECT value FROM json_each(?))""",
                    [json_list(new for new, grade in numbered if grade["number"] in counting)],
                )

    async def add_tasks(self, tasks: Iterable[Task]) -> None:
        await self.add_rows("tasks", await to_thread.run_sync(task_records, tasks), KEEP_EXISTING)

    async def add_cells(self, run_id: str, cells: Sequence[CellRows]) -> None:
        """Add cells to a run, and what they spent to its totals. Their tasks must have been added."""
        for batch in await to_thread.run_sync(lambda: cell_batches([cell.in_run(run_id) for cell in cells])):
            usage = total_usage(batch)
            episodes = [{"cell_id": new.id, "episode": new.episode} for new in batch if new.episode]
            reviews = [{"cell_id": new.id, "review": review} for new in batch for review in new.reviews]
            async with short_transaction(self._store) as transaction:
                grades, numbers = await number_grades(transaction, batch)
                await insert_rows(
                    transaction, "cells", [new.cell | {"grade_number": numbers[new.id]} for new in batch]
                )
                await insert_rows(transaction, "grades", grades)
                await insert_rows(transaction, "episodes", episodes)
                await insert_rows(transaction, "reviews", reviews)
                await add_usage(transaction, run_id, usage)

    async def publish(self, along_with: Callable[[Transaction], Awaitable[None]] | None = None) -> None:
        """Make the runs visible. `along_with` writes whatever must appear at the same moment."""
        async with self._store.transaction() as transaction:
            await transaction.execute(
                "UPDATE runs SET is_hidden = 0, ended_at = ? WHERE is_hidden", [time.time()]
            )
            if along_with:
                await along_with(transaction)


@asynccontextmanager
async def open_staging(store: Store) -> AsyncGenerator[Staging]:
    """Wait until no other import or deletion is going on. Runs that the block does not publish are removed."""
    async with one_at_a_time(store):
        await remove_hidden_runs(store)
        try:
            yield Staging(store)
        except Exception:
            await to_thread.run_sync(store.reserve.release)  # The cause may be a full disk.
            with suppress(sqlite3.Error):  # The next import or deletion tries again.
                await remove_hidden_runs(store)
                await shrink_database(store)
            raise
        finally:
            await to_thread.run_sync(store.reserve.fill)


async def number_grades(
    transaction: Transaction, cells: Sequence[CellRows]
) -> tuple[list[Record], dict[str, int]]:
    """Give imported grades the next free numbers. Also returns the number of each cell's last one, which counts."""
    [[number]] = await rows(transaction, "SELECT coalesce(max(number), 0) FROM grades")
    grades: list[Record] = []
    counting: dict[str, int] = {}
    for cell in cells:
        for grade in cell.grades:
            number += 1
            grades.append(grade | {"number": number, "cell_id": cell.id})
        counting[cell.id] = number
    return grades, counting


async def add_usage(transaction: Transaction, run_id: str, usage: Usage, sign: int = 1) -> None:
    assignments = ", ".join(f"{name} = max(0, {name} + :sign * :{name})" for name in Usage.model_fields)
    await transaction.execute(
        f"UPDATE runs SET {assignments} WHERE id = :id", usage.model_dump() | {"sign": sign, "id": run_id}
    )


def cell_batches(cells: Sequence[CellRows]) -> list[list[CellRows]]:
    return _batches(cells, _size_of_cell)


def _size_of_cell(cell: CellRows) -> tuple[int, int]:
    """Count the rows, and the characters in them."""
    texts = [*(grade["grade"] for grade in cell.grades), *cell.reviews]
    if cell.episode:
        texts.append(cell.episode)
    return 1 + len(texts), _size_of_record(cell.cell)[1] + sum(map(len, texts))


def _size_of_record(record: Record) -> tuple[int, int]:
    return 1, sum(len(value) for value in record.values() if isinstance(value, str))


def _batches(items: Sequence[_Item], size_of: Callable[[_Item], tuple[int, int]]) -> list[list[_Item]]:
    batches: list[list[_Item]] = []
    row_count = size = 0
    for item in items:
        if not batches or row_count >= BATCH_ROWS or size >= BATCH_BYTES:
            batches.append([])
            row_count = size = 0
        batches[-1].append(item)
        more_rows, more_size = size_of(item)
        row_count += more_rows
        size += more_size
    return batches
