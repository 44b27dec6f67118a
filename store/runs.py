"""Adding a run with its cells, and reading how runs stand.

The viewer asks very often how far the runs are, so those queries read indexes, and no cell's row or trace.
"""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from pawbench_mcp.store.database import Record, Row, Store, Transaction, insert_rows, json_list, rows
from pawbench_mcp.store.history import write_episode
from pawbench_mcp.store.lifecycle import START_SECONDS
from pawbench_mcp.store.records import UNDER_WAY, Plan, Run
from pawbench_mcp.store.suites import save_tasks
from pawbench_mcp.tasks.common.errors import describe_invalid, unknown
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage

WORKER_GONE = "The worker stopped answering."


@dataclass(frozen=True)
class PlannedCell:
    task: Task
    model: str
    harness: str
    repeat: int = 1
    memory_mb: int = 0
    episode: Episode | None = None
    """Given when the work was done elsewhere, and only grading is left."""

    def as_record(self) -> Record:
        """Make the cell's row, without its id and its run's."""
        return {
            "task": self.task.id,
            "task_hash": self.task.hash,
            "model": self.model,
            "harness": self.harness,
            "repeat": self.repeat,
            "memory_mb": self.memory_mb,
        }


async def create_run(store: Store, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]) -> str:
    """Store a run with no worker yet, and return its id. The cell `run-3.T053.2` is run 3's second for T053."""
    async with store.transaction() as transaction:
        run_id = await insert_run(transaction, run_record(suite, label, plan))
        await save_tasks(transaction, (cell.task for cell in cells))

        seen = Counter[str]()
        records: list[Record] = []
        for cell in cells:
            seen[cell.task.id] += 1
            cell_id = f"{run_id}.{cell.task.id}.{seen[cell.task.id]}"
            records.append(cell.as_record() | {"id": cell_id, "run_id": run_id})
        await insert_rows(transaction, "cells", records)

        for cell, record in zip(cells, records, strict=True):
            if cell.episode:
                await write_episode(transaction, record["id"], cell.episode)
    return run_id


def run_record(suite: str, label: str, plan: Plan) -> Record:
    """Make the row of a queued run, which has no id yet."""
    return {
        "suite": suite,
        "label": label,
        "plan": plan.model_dump_json(exclude_defaults=True),
        "status": "queued",
        "created_at": time.time(),
    }


async def insert_run(transaction: Transaction, record: Record) -> str:
    """Add a run under the next number, and return its id."""
    await insert_rows(transaction, "runs", [record | {"number": None, "id": None}])
    [[run_id]] = await rows(
        transaction, "UPDATE runs SET id = 'run-' || number WHERE number = last_insert_rowid() RETURNING id"
    )
    return run_id


async def load_run(store: Store, run_id: str) -> Run:
    """Load a run. Raises InputError if there is none with this id."""
    if found := await store.rows("SELECT * FROM runs WHERE id = ?", [run_id.strip().lower()]):
        return _run(found[0])
    raise unknown(
        "run", run_id, [row["id"] for row in await store.rows("SELECT id FROM runs ORDER BY number DESC")]
    )


async def load_runs(store: Store) -> list[Run]:
    """Load every run, newest first."""
    return [_run(row) for row in await store.rows("SELECT * FROM runs ORDER BY number DESC")]


def _run(row: Row) -> Run:
    run = Run(
        id=row["id"],
        suite=row["suite"],
        label=row["label"],
        plan=Plan(),
        status=row["status"],
        message=row["message"],
        created_at=round(row["created_at"]),
        usage=Usage(**{name: row[name] for name in Usage.model_fields}),
        worker_pid=row["worker_pid"],
    )
    stopped = {"status": "interrupted", "worker_pid": None}
    try:
        plan = Plan.model_validate_json(row["plan"])
    except ValidationError as error:
        message = f"Its stored plan cannot be read ({describe_invalid(error)}). delete_run removes it."
        return run.model_copy(update=stopped | {"message": message, "is_readable": False})

    worker_due = row["leased_until"] or row["created_at"] + START_SECONDS
    if run.status in UNDER_WAY and worker_due < time.time():
        return run.model_copy(update=stopped | {"plan": plan, "message": WORKER_GONE})
    return run.model_copy(update={"plan": plan})


async def load_task_hashes(store: Store, run_id: str, *, with_suite: bool = False) -> list[str]:
    """List the task hashes of a run's cells. `with_suite` adds those of its suite's current tasks."""
    found = await store.rows(
        """SELECT task_hash FROM cells WHERE run_id = ?
           UNION SELECT hash FROM suite_tasks JOIN runs USING (suite) WHERE runs.id = ? AND ?""",
        [run_id, run_id, with_suite],
    )
    return [row[0] for row in found]


async def count_cells(store: Store, runs: Sequence[Run]) -> dict[str, dict[str, int]]:
    """Count each run's cells by status."""
    found = await store.rows(
        """SELECT run_id, status, count(*) FROM cells WHERE run_id IN (SELECT value FROM json_each(?))
           GROUP BY run_id, status""",
        [json_list(run.id for run in runs)],
    )
    counts = defaultdict[str, dict[str, int]](dict)
    for run_id, status, count in found:
        counts[run_id][status] = count
    return counts


async def is_busy(store: Store) -> bool:
    """Tell whether any run is under way, and not held by a worker that has stopped answering."""
    found = await store.rows(
        "SELECT 1 FROM runs WHERE status IN (?, ?) AND coalesce(leased_until, created_at + ?) >= ? LIMIT 1",
        [*UNDER_WAY, START_SECONDS, time.time()],
    )
    return bool(found)


async def revision(store: Store) -> str:
    """Return a value that changes with a result, a run's state or a study. Finished runs' cells are not read."""
    [marks] = await store.rows(
        """SELECT (SELECT max(number) FROM grades), (SELECT max(number) FROM reviews),
                  (SELECT max(ended_at) FROM runs), (SELECT max(noted_at) FROM notes),
                  (SELECT max(number) FROM variants),
                  (SELECT group_concat(name || version) FROM suites),
                  (SELECT group_concat(id || status || coalesce(leased_until < strftime('%s'), '')) FROM runs)"""
    )
    under_way = await store.rows(
        """SELECT run_id, status, count(*) FROM cells
           WHERE run_id IN (SELECT id FROM runs WHERE status IN (?, ?)) GROUP BY run_id, status""",
        UNDER_WAY,
    )
    state = json.dumps([list(marks), *map(list, under_way)])
    return hashlib.sha256(state.encode()).hexdigest()[:16]
