"""Writing a run's plan, and reading how it stands."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from ..grading.scoring import PASS
from ..sandbox.episode.records import Episode
from ..sandbox.gateway.spending import Usage
from ..tasks.common.errors import describe_invalid, unknown
from .database import Row, Store, json_list
from .inserts import NewCell, insert_cells, insert_run
from .lifecycle import START_SECONDS
from .records import UNDER_WAY, Plan, Run
from .results import write_episode

WORKER_GONE = "The worker stopped answering."


@dataclass(frozen=True)
class PlannedCell(NewCell):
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
    cache_hit_rate: float | None = None
    """The share of the agents' input tokens that were read from the prompt cache."""
    mixed_pairs: tuple[tuple[str, str], ...] = ()
    """Each model and harness that has results of more than one configuration."""
    overridden: int = 0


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


async def tally(store: Store, run_id: str, task_hashes: Sequence[str] = ()) -> Tally:
    """Count and average a run's cells, or those on these tasks.

    Repeats are averaged first, so that each task has the same weight.
    """
    cells = "cells WHERE run_id = ? AND (? OR task_hash IN (SELECT value FROM json_each(?)))"
    chosen = [run_id, not task_hashes, json_list(task_hashes)]

    counts = await store.rows(f"SELECT status, count(*) FROM {cells} GROUP BY status", chosen)
    [means] = await store.rows(
        f"""SELECT avg(score), avg(score_of_scored), avg(automated), avg(passed), avg(steps) FROM (
               SELECT avg(coalesce(score, 0)) AS score, avg(score) AS score_of_scored, avg(automated) AS automated,
                      avg(coalesce(score, 0) >= ?) AS passed, avg(steps) AS steps
               FROM {cells} GROUP BY task, model, harness)""",
        [PASS, *chosen],
    )
    [[cache_hit_rate]] = await store.rows(
        f"SELECT total(cached_tokens) / sum(input_tokens) FROM {cells} AND cached_tokens IS NOT NULL", chosen
    )
    [[overridden]] = await store.rows(f"SELECT count(override) FROM {cells}", chosen)
    mixed = await store.rows(
        f"""SELECT model, harness FROM {cells} AND status NOT IN ('error', 'cancelled')
            GROUP BY model, harness HAVING min(configuration_id) != max(configuration_id)""",
        chosen,
    )
    return Tally(
        {row[0]: row[1] for row in counts},
        *means,
        cache_hit_rate=cache_hit_rate,
        overridden=overridden,
        mixed_pairs=tuple((row[0], row[1]) for row in mixed),
    )
