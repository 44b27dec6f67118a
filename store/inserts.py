"""The rows of a new run and its cells, and the ids that they get, inside a transaction that the caller holds."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..tasks.model import Task
from .database import Transaction, rows
from .records import Plan
from .suites import save_tasks


@dataclass(frozen=True)
class NewCell:
    task: Task
    model: str
    harness: str
    repeat: int = 1
    memory_mb: int = 0


async def insert_run(transaction: Transaction, suite: str, label: str, plan: Plan) -> str:
    """Add a queued run, and return its id."""
    [[number]] = await rows(
        transaction,
        "INSERT INTO runs (suite, label, plan, status, created_at) VALUES (?, ?, ?, 'queued', ?) RETURNING number",
        [suite, label, plan.model_dump_json(exclude_defaults=True), time.time()],
    )
    run_id = f"run-{number}"
    await transaction.execute("UPDATE runs SET id = ? WHERE number = ?", [run_id, number])
    return run_id


async def insert_cells(transaction: Transaction, run_id: str, cells: Sequence[NewCell]) -> list[str]:
    """Add all of a run's cells, queued, with their tasks. Returns their ids, in the same order."""
    await save_tasks(transaction, {cell.task.hash: cell.task for cell in cells}.values())

    cell_ids = _cell_ids(run_id, cells)
    await transaction.executemany(
        """INSERT INTO cells (id, run_id, task, task_hash, model, harness, repeat, memory_mb)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        [
            (
                cell_id,
                run_id,
                cell.task.id,
                cell.task.hash,
                cell.model,
                cell.harness,
                cell.repeat,
                cell.memory_mb,
            )
            for cell_id, cell in zip(cell_ids, cells, strict=True)
        ],
    )
    return cell_ids


def _cell_ids(run_id: str, cells: Sequence[NewCell]) -> list[str]:
    """`run-3.T053.2` is the second cell for T053 in run 3."""
    seen = Counter[str]()
    ids: list[str] = []
    for cell in cells:
        seen[cell.task.id] += 1
        ids.append(f"{run_id}.{cell.task.id}.{seen[cell.task.id]}")
    return ids
