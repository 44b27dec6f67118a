"""The writes of an import: short transactions, to hidden runs that then appear all at once.

A run that is here already stays visible while its cells are added or updated, so each transaction writes whole cells.
"""

import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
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
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.history import (
    grade_columns,
    insert_grade,
    is_reviewer,
    read_histories,
    update_scores,
    with_verdict,
)
from pawbench_mcp.store.imports.records import CellRows, Updated, grade_record, total_usage
from pawbench_mcp.store.reviews import why_not_judgeable
from pawbench_mcp.store.runs import insert_run
from pawbench_mcp.store.suites import read_task, task_records
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.files import FileVersion
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage

_Item = TypeVar("_Item")

BATCH_ROWS = 500
BATCH_BYTES = MEGABYTE // 8

_WORK_COLUMNS = (
    "ended_by",
    "seconds",
    "steps",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "agent_cost_usd",
    "import_digest",
)
"""What an update takes from the incoming cell, besides its grade."""


@dataclass(frozen=True)
class CellUpdate:
    stored: CellRows
    incoming: CellRows
    versions: tuple[FileVersion, ...]
    """For the new grade's `imported_from`."""


class Staging:
    """Writes rows in batches. It is used only inside `open_writer`, which holds the lock on hidden runs."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def add_run(self, record: Record) -> str:
        """Add a hidden run, and return its id."""
        async with short_transaction(self._store) as transaction:
            return await insert_run(transaction, record | {"is_hidden": True})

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
        """Add numbered cells to a run, with their tasks, and add what they spent to its totals."""
        await self.add_tasks([new.task for new in cells if new.task])
        for batch in await to_thread.run_sync(_batches_in_run, cells, run_id):
            usage = total_usage(batch)
            episodes = [{"cell_id": new.id, "episode": new.episode} for new in batch if new.episode]
            reviews: list[Record] = []
            for new in batch:
                reviews += [{"cell_id": new.id, "review": review} for review in new.reviews]

            async with short_transaction(self._store) as transaction:
                records, grades = await _number_grades(transaction, batch)
                await insert_rows(transaction, "cells", records)
                await insert_rows(transaction, "grades", grades)
                await insert_rows(transaction, "episodes", episodes)
                await insert_rows(transaction, "reviews", reviews)
                await _add_usage(transaction, run_id, usage)

    async def update_cells(self, updates: Sequence[CellUpdate]) -> list[Updated]:
        """Give stored cells their new values. Their earlier grades and their reviews stay."""
        by_run = defaultdict[str, dict[str, CellUpdate]](dict)
        for update in updates:
            by_run[update.stored.run_id][update.stored.id] = update

        done: list[Updated] = []
        for run_id, by_cell in by_run.items():
            for batch in await to_thread.run_sync(_batches_of_changes, by_cell.values()):
                old = [by_cell[new.id].stored for new in batch]
                gained, lost = total_usage(batch), total_usage(old)
                async with short_transaction(self._store) as transaction:
                    await _overwrite_cells(transaction, batch)
                    reviewed = await _apply_reviews(transaction, [new.id for new in batch])
                    await _add_usage(transaction, run_id, gained)
                    await _add_usage(transaction, run_id, lost, sign=-1)

                for stored, new in zip(old, batch, strict=True):
                    old_score = stored.imported_grade.get("score")
                    done.append(Updated(new.id, old_score, new.cell["score"], new.id in reviewed))
        return done

    async def publish(self, along_with: Callable[[Transaction], Awaitable[None]]) -> None:
        """Make the runs visible. `along_with` writes whatever must appear at the same moment."""
        async with self._store.transaction() as transaction:
            await transaction.execute(
                "UPDATE runs SET is_hidden = 0, ended_at = ? WHERE is_hidden", [time.time()]
            )
            await along_with(transaction)


async def _number_grades(
    transaction: Transaction, batch: Sequence[CellRows]
) -> tuple[list[Record], list[Record]]:
    """Return the rows of the cells, and of their grades under the next free numbers. A cell's last grade counts."""
    [[number]] = await rows(transaction, "SELECT coalesce(max(number), 0) FROM grades")
    cells: list[Record] = []
    grades: list[Record] = []
    for new in batch:
        for grade in new.grades:
            number += 1
            grades.append(grade | {"number": number, "cell_id": new.id})
        cells.append(new.cell | {"grade_number": number})
    return cells, grades


async def _add_usage(transaction: Transaction, run_id: str, usage: Usage, sign: int = 1) -> None:
    assignments = ", ".join(f"{name} = max(0, {name} + :sign * :{name})" for name in Usage.model_fields)
    await transaction.execute(
        f"UPDATE runs SET {assignments} WHERE id = :id", usage.model_dump() | {"sign": sign, "id": run_id}
    )


async def _overwrite_cells(transaction: Transaction, batch: Sequence[CellRows]) -> None:
    cells, grades = await _number_grades(transaction, batch)
    await insert_rows(transaction, "grades", grades)
    columns = [column for column in cells[0] if column != "id"]
    assignments = ", ".join(f"{column} = json_extract(new.value, '$.{column}')" for column in columns)
    await transaction.execute(
        f"UPDATE cells SET {assignments} FROM json_each(?) AS new WHERE cells.id = json_extract(new.value, '$.id')",
        [json.dumps(cells, ensure_ascii=False)],
    )
    episodes = [{"cell_id": new.id, "episode": new.episode} for new in batch if new.episode]
    await insert_rows(
        transaction, "episodes", episodes, "ON CONFLICT (cell_id) DO UPDATE SET episode = excluded.episode"
    )


async def _apply_reviews(transaction: Transaction, cell_ids: Sequence[str]) -> set[str]:
    """Apply the overrides and verdicts that are in force to updated cells, and return the cells that have one."""
    reviewed = await rows(
        transaction,
        """SELECT id, override FROM cells WHERE id IN (SELECT value FROM json_each(?))
           AND EXISTS (SELECT 1 FROM reviews WHERE cell_id = cells.id)""",
        [json_list(cell_ids)],
    )
    corrected: set[str] = set()
    for cell_id, override in reviewed:
        if await _keep_verdict(transaction, cell_id) or override is not None:
            corrected.add(cell_id)
    if corrected:
        await update_scores(transaction, *corrected)
    return corrected


async def _keep_verdict(transaction: Transaction, cell_id: str) -> bool:
    """Combine the cell's new grade with the reviewer's verdict that is in force, and tell whether there is one.

    A grade that can take no verdict, such as an error, only suspends it until the next update.
    """
    *earlier, new = [entry.grade for entry in (await read_histories(transaction, [cell_id]))[cell_id]]
    task = await read_task(transaction, new.task_hash)
    judgeable = [grade for grade in earlier if not why_not_judgeable(task, grade)]
    if not judgeable or why_not_judgeable(task, new):
        return False

    verdict, reviewer = judgeable[-1].verdict, judgeable[-1].judge_model
    if not (verdict and reviewer and is_reviewer(reviewer)):
        return False
    await insert_grade(transaction, cell_id, with_verdict(new, task, verdict, reviewer))
    return True


def _batches_in_run(cells: Iterable[CellRows], run_id: str) -> list[list[CellRows]]:
    placed: list[CellRows] = []
    for new in cells:
        ids = {"number": None, "id": run_id + new.id, "run_id": run_id}
        placed.append(replace(new, cell=new.cell | ids))
    return _batches(placed, _size_of_cell)


def _batches_of_changes(updates: Iterable[CellUpdate]) -> list[list[CellRows]]:
    """Make the columns that change, and the new episode and grade."""
    changed: list[CellRows] = []
    for update in updates:
        # It is still the same work, so it stays on its version of the task.
        marks = {"task_hash": update.stored.cell["task_hash"], "imported_from": update.versions}
        grade = Grade.model_validate(update.incoming.imported_grade | marks)
        cell = {column: update.incoming.cell.get(column) for column in _WORK_COLUMNS}
        cell |= grade_columns(grade) | {"id": update.stored.id}
        changed.append(CellRows(cell, update.incoming.episode, [grade_record(grade)]))
    return _batches(changed, _size_of_cell)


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
