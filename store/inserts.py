"""The rows of a new run and its cells, and the ids that they get."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pawbench_mcp.store.database import Record, Transaction, insert_rows, rows
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.suites import save_tasks
from pawbench_mcp.tasks.model.task import Task


@dataclass(frozen=True)
class NewCell:
    task: Task
    model: str
    harness: str
    repeat: int = 1
    memory_mb: int = 0


def run_record(suite: str, label: str, plan: Plan) -> Record:
    """Make the row of a queued run, which has no id yet."""
    return {
        "suite": suite,
        "label": label,
        "plan": plan.model_dump_json(exclude_defaults=True),
        "status": "queued",
        "created_at": time.time(),
    }


def cell_records(run_id: str, cells: Sequence[NewCell]) -> list[Record]:
    """Make the rows of all of a run's cells. The id `run-3.T053.2` is that of the second cell for T053 in run 3."""
    seen = Counter[str]()
    records: list[Record] = []
    for cell in cells:
        seen[cell.task.id] += 1
        records.append(
            {
                "id": f"{run_id}.{cell.task.id}.{seen[cell.task.id]}",
                "run_id": run_id,
                "task": cell.task.id,
                "task_hash": cell.task.hash,
                "model": cell.model,
                "harness": cell.harness,
                "repeat": cell.repeat,
                "memory_mb": cell.memory_mb,
            }
        )
    return records


async def insert_run(transaction: Transaction, suite: str, label: str, plan: Plan) -> str:
    """Add a queued run, and return its id."""
    return await insert_run_record(transaction, run_record(suite, label, plan))


async def insert_run_record(transaction: Transaction, record: Record) -> str:
    """Add a run under the next number, and return its id."""
    await insert_rows(transaction, "runs", [record | {"number": None, "id": None}])
    [[run_id]] = await rows(
        transaction, "UPDATE runs SET id = 'run-' || number WHERE number = last_insert_rowid() RETURNING id"
    )
    return run_id


async def insert_cells(transaction: Transaction, run_id: str, cells: Sequence[NewCell]) -> list[str]:
    """Add all of a run's cells, queued, with their tasks. Returns their ids, in the same order."""
    await save_tasks(transaction, (cell.task for cell in cells))
    records = cell_records(run_id, cells)
    await insert_rows(transaction, "cells", records)
    return [record["id"] for record in records]
