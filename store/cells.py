"""Reading cells, with their episodes and grades."""

from dataclasses import dataclass
from datetime import datetime

from pawbench_mcp.store.database import Row, Store
from pawbench_mcp.store.history import SELF_PREFIX, load_histories
from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.grade import Grade

CELL_COLUMNS = f"""id AS cell_id, run_id, task, task_hash, model, harness, repeat, ended_by, score, automated,
    judge, judge_model, error, sandbox, seconds, steps, input_tokens, output_tokens, agent_cost_usd,
    user_cost_usd, agent_cost_usd + judge_cost_usd + user_cost_usd AS cost_usd,
    cached_tokens, reasoning_tokens, estimated_calls, configuration_id,
    is_retry, override IS NOT NULL AS overridden, coalesce(judge_model, '') GLOB '{SELF_PREFIX}*' AS self_judged,
    -- A cell whose worker has died is running no longer.
    iif(status = 'running' AND (SELECT leased_until FROM runs WHERE runs.id = run_id) < strftime('%s') + 1,
        'queued', status) AS status"""


@dataclass(frozen=True)
class Precedent:
    """What earlier cells of one task, model and harness took on average."""

    task: str
    model: str
    harness: str
    seconds: float
    cost_usd: float | None


def cell_from(row: Row) -> Cell:
    error = Failure.model_validate_json(row["error"]) if row["error"] else None
    return Cell.model_validate(dict(row) | {"error": error})


async def load_cell(store: Store, cell_id: str) -> Cell:
    """Load a cell. Raises InputError if there is none with this id."""
    if found := await store.rows(f"SELECT {CELL_COLUMNS} FROM cells WHERE id = ?", [cell_id.strip()]):
        return cell_from(found[0])
    raise InputError(
        f"Unknown cell {cell_id[:200]!r}. Ids look like run-3.T053.1, and list_cells gives a run's."
    )


async def load_cells(store: Store, run_id: str) -> list[Cell]:
    rows = await store.rows(f"SELECT {CELL_COLUMNS} FROM cells WHERE run_id = ? ORDER BY number", [run_id])
    return [cell_from(row) for row in rows]


async def load_cells_of_task(store: Store, suite: str, task: str) -> list[Cell]:
    """Load a task's cells from every run of its suite, newest first."""
    rows = await store.rows(
        f"""SELECT {CELL_COLUMNS} FROM cells WHERE task = ? AND run_id IN (SELECT id FROM runs WHERE suite = ?)
            ORDER BY number DESC""",
        [task, suite],
    )
    return [cell_from(row) for row in rows]


async def load_episode(store: Store, cell_id: str) -> Episode | None:
    found = await store.rows("SELECT episode FROM episodes WHERE cell_id = ?", [cell_id])
    return Episode.model_validate_json(found[0][0]) if found else None


async def load_grades(store: Store, cell_id: str) -> list[tuple[datetime, Grade]]:
    """Load all of a cell's grades, oldest first, whether or not they count."""
    histories = await load_histories(store, [cell_id])
    return [(entry.graded_at, entry.grade) for entry in histories[cell_id]]


async def load_precedents(store: Store, suite: str) -> list[Precedent]:
    rows = await store.rows(
        """SELECT task, model, harness, avg(seconds), avg(agent_cost_usd + judge_cost_usd + user_cost_usd)
           FROM cells JOIN runs ON runs.id = run_id
           WHERE suite = ? AND seconds IS NOT NULL AND cells.status IN ('scored', 'needs_judge')
               AND json_extract(plan, '$.fork') IS NULL
           GROUP BY task, model, harness""",
        [suite],
    )
    return [Precedent(*row) for row in rows]


async def load_scores_of_pair(
    store: Store, suite: str, model: str, harness: str
) -> list[tuple[str, str, float]]:
    """Load the run, task and score of a pair's scored cells, oldest first, except in forks and runs of chosen tasks."""
    rows = await store.rows(
        """SELECT run_id, task, score FROM runs JOIN cells ON runs.id = run_id
           WHERE suite = ? AND model = ? AND harness = ? AND score IS NOT NULL
               AND iif(json_valid(plan), json_extract(plan, '$.chosen_from', '$.fork'), '') = '[null,null]'
           ORDER BY cells.number""",
        [suite, model, harness],
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def count_earlier_failures(store: Store, run_id: str) -> dict[str, int]:
    """Count, by model, the queued cells of a run that have been tried before and failed."""
    rows = await store.rows(
        """SELECT model, count(*) FROM cells JOIN episodes ON cell_id = id
           WHERE run_id = ? AND status = 'queued' AND json_extract(episode, '$.failure') IS NOT NULL GROUP BY model""",
        [run_id],
    )
    return {row[0]: row[1] for row in rows}


async def is_queued_for_trial(store: Store, cell_id: str) -> bool:
    return bool(await store.rows("SELECT 1 FROM cells WHERE id = ? AND trial IS NOT NULL", [cell_id]))


async def is_regrading_scores(store: Store, run_id: str) -> bool:
    """Tell whether a queued cell of the run already has a score, or is waiting for a trial."""
    found = await store.rows(
        "SELECT 1 FROM cells WHERE run_id = ? AND status = 'queued' AND coalesce(score, trial) IS NOT NULL LIMIT 1",
        [run_id],
    )
    return bool(found)
