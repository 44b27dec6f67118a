"""Writing a run's plan, and reading how it stands."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from pawbench_mcp.store.database import Row, Store, json_list
from pawbench_mcp.store.history import write_episode
from pawbench_mcp.store.inserts import NewCell, insert_cells, insert_run
from pawbench_mcp.store.lifecycle import START_SECONDS
from pawbench_mcp.store.records import UNDER_WAY, Plan, Run
from pawbench_mcp.tasks.common.errors import describe_invalid, unknown
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.usage import Usage

WORKER_GONE = "The worker stopped answering."


@dataclass(frozen=True)
class PlannedCell(NewCell):
    episode: Episode | None = None
    """Given when the work was done elsewhere, and only grading is left."""


async def create_run(store: Store, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]) -> str:
    """Store a run with no worker yet, and return its id."""
    async with store.transaction() as transaction:
        run_id = await insert_run(transaction, suite, label, plan)
        for cell_id, cell in zip(await insert_cells(transaction, run_id, cells), cells, strict=True):
            if cell.episode:
                await write_episode(transaction, cell_id, cell.episode)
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


# MERGED
# How far the runs are. The viewer asks this most often, so it reads indexes, and no cell's row or trace.


async def count_cells(store: Store, runs: Sequence[Run]) -> dict[str, dict[str, int]]:
    """Count each run's cells by status."""
    rows = await store.rows(
        """SELECT run_id, status, count(*) FROM cells WHERE run_id IN (SELECT value FROM json_each(?))
           GROUP BY run_id, status""",
        [json_list(run.id for run in runs)],
    )
    counts = defaultdict[str, dict[str, int]](dict)
    for run_id, status, count in rows:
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
    """Return a value that changes whenever a result or a run's state does. Finished runs' cells are not read."""
    [marks] = await store.rows(
        """SELECT (SELECT max(number) FROM grades), (SELECT max(number) FROM reviews),
                  (SELECT max(ended_at) FROM runs),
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
