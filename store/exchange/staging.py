"""How every importer writes: in short transactions, to hidden runs that then appear all at once."""

import sqlite3
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from anyio import to_thread

from ...grading.grade import Grade
from ...sandbox.episode.records import Episode
from ...tasks.common.limits import MEGABYTE
from ..database import KEEP_EXISTING, Record, Store, Transaction, insert_rows, json_list, rows
from ..hidden_runs import one_at_a_time, remove_hidden_runs, short_transaction, shrink_database
from ..inserts import NewCell, cell_records, insert_run_record
from ..results import episode_columns, grade_columns
from ..suites import task_records

BATCH_ROWS = 500
BATCH_BYTES = MEGABYTE // 8


@dataclass(frozen=True)
class FinishedCell:
    cell: NewCell
    grade: Grade
    columns: Record
    """More values for the cell's row. All the cells of a run give the same columns."""
    episode: Episode | None = None


class Staging:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add_run(self, record: Record) -> str:
        """Add a hidden run, and return its id."""
        async with short_transaction(self._store) as transaction:
            return await insert_run_record(transaction, record | {"is_hidden": True})

    async def add_rows(self, table: str, records: Sequence[Record], on_conflict: str = "") -> None:
        for batch in _batches(records):
            async with short_transaction(self._store) as transaction:
                await insert_rows(transaction, table, batch, on_conflict)

    async def add_grades(self, grades: Sequence[Record], counting: Collection[int]) -> None:
        """Add grades under new numbers. Each one whose old number is in `counting` becomes its cell's grade."""
        for batch in _batches(grades):
            async with short_transaction(self._store) as transaction:
                [[first]] = await rows(transaction, "SELECT coalesce(max(number), 0) + 1 FROM grades")
                numbered = list(enumerate(batch, start=first))
                await insert_rows(transaction, "grades", [grade | {"number": new} for new, grade in numbered])
                await transaction.execute(
                    """UPDATE cells SET grade_number = grades.number FROM grades
                       WHERE cells.id = cell_id AND grades.number IN (SELECT value FROM json_each(?))""",
                    [json_list(new for new, grade in numbered if grade["number"] in counting)],
                )

    async def add_cells(self, run_id: str, finished: Sequence[FinishedCell]) -> list[str]:
        """Add all of a run's cells, with their tasks, episodes and grades. Returns their ids, in the same order."""
        tasks = await to_thread.run_sync(task_records, [result.cell.task for result in finished])
        cells, episodes, grades = await to_thread.run_sync(_records_of, run_id, finished)

        await self.add_rows("tasks", tasks, KEEP_EXISTING)
        await self.add_rows("cells", cells)
        await self.add_rows("episodes", episodes)
        await self.add_grades(grades, counting=range(len(grades)))
        return [cell["id"] for cell in cells]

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


def _records_of(
    run_id: str, finished: Sequence[FinishedCell]
) -> tuple[list[Record], list[Record], list[Record]]:
    """Make the rows of the cells, of their episodes and of their grades."""
    cells = cell_records(run_id, [result.cell for result in finished])
    episodes: list[Record] = []
    grades: list[Record] = []
    now = time.time()

    for number, (cell, result) in enumerate(zip(cells, finished, strict=True)):
        if result.episode:
            episode = result.episode.model_dump_json(exclude_defaults=True)
            episodes.append({"cell_id": cell["id"], "episode": episode})
            cell |= episode_columns(result.episode)
        grade = result.grade.model_dump_json(exclude_defaults=True)
        grades.append({"number": number, "cell_id": cell["id"], "graded_at": now, "grade": grade})
        cell |= grade_columns(result.grade) | result.columns
    return cells, episodes, grades


def _batches(records: Sequence[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += sum(len(value) for value in record.values() if isinstance(value, str))
        if len(batch) == BATCH_ROWS or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
