"""Writing a run's plan, and reading how it stands."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..grading.scoring import PASS
from ..sandbox.episode import Episode
from ..sandbox.gateway.spending import Usage
from ..tasks.errors import unknown
from ..tasks.model import Task
from .database import Row, Store, rows
from .lifecycle import START_SECONDS
from .records import UNDER_WAY, Plan, Run
from .results import write_episode
from .suites import save_tasks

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


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int]
    score: float | None
    """Errors and missing cells count as 0."""
    score_of_scored: float | None
    automated: float | None
    success_rate: float | None
    mean_steps: float | None


async def create_run(store: Store, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]) -> str:
    """Store a run with no worker yet, and return its id."""
    async with store.transaction() as transaction:
        await save_tasks(transaction, {cell.task.hash: cell.task for cell in cells}.values())
        [[number]] = await rows(
            transaction,
            "INSERT INTO runs (suite, label, plan, status, created_at) VALUES (?, ?, ?, 'queued', ?) RETURNING number",
            [suite, label, plan.model_dump_json(exclude_defaults=True), time.time()],
        )
        run_id = f"run-{number}"
        await transaction.execute("UPDATE runs SET id = ? WHERE number = ?", [run_id, number])

        named = list(zip(_cell_ids(run_id, cells), cells, strict=True))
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
                for cell_id, cell in named
            ],
        )
        for cell_id, cell in named:
            if cell.episode:
                await write_episode(transaction, cell_id, cell.episode)
    return run_id


def _cell_ids(run_id: str, cells: Sequence[PlannedCell]) -> list[str]:
    """`run-3.T053.2` is the second cell for T053 in run 3."""
    seen = Counter[str]()
    ids: list[str] = []
    for cell in cells:
        seen[cell.task.id] += 1
        ids.append(f"{run_id}.{cell.task.id}.{seen[cell.task.id]}")
    return ids


async def load_run(store: Store, run_id: str) -> Run:
    """Raises InputError if there is none."""
    if found := await store.rows("SELECT * FROM runs WHERE id = ?", [run_id.strip().lower()]):
        return _run(found[0])
    raise unknown(
        "run", run_id, [row["id"] for row in await store.rows("SELECT id FROM runs ORDER BY number DESC")]
    )


async def load_runs(store: Store) -> list[Run]:
    """Newest first."""
    return [_run(row) for row in await store.rows("SELECT * FROM runs ORDER BY number DESC")]


def _run(row: Row) -> Run:
    is_abandoned = (
        row["status"] in UNDER_WAY
        and (row["leased_until"] or row["created_at"] + START_SECONDS) < time.time()
    )
    return Run(
        id=row["id"],
        suite=row["suite"],
        label=row["label"],
        plan=Plan.model_validate_json(row["plan"]),
        status="interrupted" if is_abandoned else row["status"],
        message=WORKER_GONE if is_abandoned else row["message"],
        created_at=round(row["created_at"]),
        usage=Usage(**{name: row[name] for name in Usage.model_fields}),
        worker_pid=None if is_abandoned else row["worker_pid"],
    )


async def tally(store: Store, run_id: str) -> Tally:
    """Repeats are averaged first, so that each task weighs the same."""
    counts = await store.rows("SELECT status, count(*) FROM cells WHERE run_id = ? GROUP BY status", [run_id])
    [means] = await store.rows(
        """SELECT avg(score), avg(score_of_scored), avg(automated), avg(passed), avg(steps) FROM (
               SELECT avg(coalesce(score, 0)) AS score, avg(score) AS score_of_scored, avg(automated) AS automated,
                      avg(coalesce(score, 0) >= ?) AS passed, avg(steps) AS steps
               FROM cells WHERE run_id = ? GROUP BY task, model, harness)""",
        [PASS, run_id],
    )
    return Tally({row[0]: row[1] for row in counts}, *means)
