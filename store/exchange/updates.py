"""Giving imported cells their new values. The earlier grades and the reviews stay."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from anyio import to_thread

from pawbench_mcp.store.database import Record, Store, Transaction, insert_rows, json_list, rows
from pawbench_mcp.store.exchange.cell_rows import CellRows, total_usage
from pawbench_mcp.store.exchange.changes import Updated
from pawbench_mcp.store.exchange.staging import add_usage, cell_batches, number_grades
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.history import (
    grade_columns,
    insert_grade,
    is_reviewer,
    read_histories,
    update_scores,
    with_verdict,
)
from pawbench_mcp.store.reviews import why_not_judgeable
from pawbench_mcp.store.suites import read_task
from pawbench_mcp.tasks.model.files import FileVersion
from pawbench_mcp.tasks.model.grade import Grade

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


@dataclass(frozen=True)
class CellUpdate:
    stored: CellRows
    incoming: CellRows
    versions: tuple[FileVersion, ...]
    """For the new grade's `imported_from`."""


async def update_cells(store: Store, updates: Sequence[CellUpdate]) -> list[Updated]:
    """Update the cells in short transactions, each cell whole. The caller holds the staging."""
    by_run = defaultdict[str, dict[str, CellUpdate]](dict)
    for update in updates:
        by_run[update.stored.cell["run_id"]][update.stored.id] = update

    done: list[Updated] = []
    for run_id, by_cell in by_run.items():
        for batch in await to_thread.run_sync(_new_rows, list(by_cell.values())):
            old = [by_cell[new.id].stored for new in batch]
            gained, lost = total_usage(batch), total_usage(old)
            async with short_transaction(store) as transaction:
                reviewed = await _write(transaction, batch)
                await add_usage(transaction, run_id, gained)
                await add_usage(transaction, run_id, lost, sign=-1)

            for stored, new in zip(old, batch, strict=True):
                old_score = stored.imported_grade.get("score")
                done.append(Updated(new.id, old_score, new.cell["score"], new.id in reviewed))
    return done


def _new_rows(updates: Sequence[CellUpdate]) -> list[list[CellRows]]:
    """Make the columns that change, and the new episode and grade, in batches."""
    made: list[CellRows] = []
    now = time.time()
    for update in updates:
        # It is still the same work, so it stays on its version of the task.
        marks = {"task_hash": update.stored.cell["task_hash"], "imported_from": update.versions}
        grade = Grade.model_validate(update.incoming.imported_grade | marks)
        cell = {column: update.incoming.cell.get(column) for column in _WORK_COLUMNS}
        cell |= grade_columns(grade) | {"id": update.stored.id}
        record = {"graded_at": now, "grade": grade.model_dump_json(exclude_defaults=True)}
        made.append(CellRows(cell, update.incoming.episode, [record]))
    return cell_batches(made)


async def _write(transaction: Transaction, batch: Sequence[CellRows]) -> set[str]:
    """Returns the cells in which a reviewer's override or verdict still counts."""
    grades, numbers = await number_grades(transaction, batch)
    await insert_rows(transaction, "grades", grades)
    cells: list[Record] = [new.cell | {"grade_number": numbers[new.id]} for new in batch]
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

    reviewed = await rows(
        transaction,
        """SELECT id, override FROM cells WHERE id IN (SELECT value FROM json_each(?))
           AND EXISTS (SELECT 1 FROM reviews WHERE cell_id = cells.id)""",
        [json_list(numbers)],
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
