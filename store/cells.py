"""Reading cells with their episodes and grades: one at a time, or many at once for analysis."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from anyio import to_thread

from pawbench_mcp.store.database import Row, Store, json_list
from pawbench_mcp.store.history import SELF_PREFIX, load_histories
from pawbench_mcp.store.records import UNDER_WAY, Cell, CellStatus
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task

_STATUS = """iif(
    status = 'running' AND (SELECT leased_until FROM runs WHERE runs.id = run_id) < strftime('%s') + 1,
    'queued', status)"""
"""A cell whose worker has died is running no longer."""

CELL_COLUMNS = f"""id AS cell_id, run_id, task, task_hash, model, harness, repeat, ended_by, score, automated,
    judge, judge_model, error, sandbox, seconds, steps, input_tokens, output_tokens, agent_cost_usd,
    user_cost_usd, agent_cost_usd + judge_cost_usd + user_cost_usd AS cost_usd,
    cached_tokens, reasoning_tokens, estimated_calls, configuration_id,
    is_retry, override IS NOT NULL AS overridden, coalesce(judge_model, '') GLOB '{SELF_PREFIX}*' AS self_judged,
    {_STATUS} AS status"""

_JUDGE_PROMPT_VERSION = """SELECT json_extract(grade, '$.judge_prompt_version') FROM grades
    WHERE cell_id = cells.id AND number = coalesce(grade_number, number) ORDER BY number DESC"""

_AMONG = "IN (SELECT value FROM json_each(?))"


class CellScore(NamedTuple):
    """What a leaderboard needs of a cell. It is a plain tuple, since there may be tens of thousands."""

    cell_id: str
    run_id: str
    task: str
    task_hash: str
    model: str
    harness: str
    status: CellStatus
    score: float | None
    automated: float | None
    judge: float | None
    judge_model: str | None
    judge_prompt_version: str | None
    sandbox: str | None
    seconds: float | None
    steps: int | None
    tokens: int | None
    """None for an imported cell whose file counts neither tokens nor cost."""
    cost_usd: float | None
    saw_grading: bool
    configuration_id: str | None
    input_tokens: int
    cached_tokens: int | None
    reasoning_tokens: int | None
    estimated_calls: int
    overridden: bool
    is_retry: bool
    agent_cost_usd: float | None


class CellRecord(NamedTuple):
    """A cell with all that the database holds on it."""

    cell: Cell
    task: Task
    episode: Episode | None
    grade: Grade | None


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


async def load_scores(store: Store, run_ids: Iterable[str]) -> list[CellScore]:
    """Load the scores of these runs' cells, oldest first."""
    rows = await store.rows(
        f"""SELECT id, run_id, task, task_hash, model, harness, {_STATUS}, score, automated, judge, judge_model,
                   iif(judge_model IS NULL, NULL, ({_JUDGE_PROMPT_VERSION})), sandbox, seconds, steps,
                   CASE WHEN input_tokens + output_tokens > 0 OR agent_cost_usd IS NOT NULL
                        THEN input_tokens + output_tokens END,
                   agent_cost_usd + judge_cost_usd + user_cost_usd,
                   id IN (SELECT cell_id FROM episodes WHERE json_extract(episode, '$.saw_grading')),
                   configuration_id, input_tokens, cached_tokens, reasoning_tokens, estimated_calls,
                   override IS NOT NULL, is_retry, agent_cost_usd
            FROM cells WHERE run_id {_AMONG} ORDER BY number""",
        [json_list(run_ids)],
    )
    return await to_thread.run_sync(lambda: list(map(CellScore._make, rows)))


async def load_records(store: Store, cell_ids: Iterable[str]) -> list[CellRecord]:
    """Load cells, oldest first, each with the grade that counts."""
    wanted = json_list(cell_ids)
    rows = await store.rows(f"SELECT {CELL_COLUMNS} FROM cells WHERE id {_AMONG} ORDER BY number", [wanted])
    definitions = await store.rows(
        f"SELECT hash, definition FROM tasks WHERE hash IN (SELECT task_hash FROM cells WHERE id {_AMONG})",
        [wanted],
    )
    episodes = await store.rows(f"SELECT cell_id, episode FROM episodes WHERE cell_id {_AMONG}", [wanted])
    grades = await store.rows(
        f"""SELECT cell_id, grade, max(grades.number) FROM grades JOIN cells ON cells.id = cell_id
            WHERE cell_id {_AMONG} AND grades.number = coalesce(grade_number, grades.number) GROUP BY cell_id""",
        [wanted],
    )

    def assemble() -> list[CellRecord]:
        tasks = {row[0]: Task.model_validate_json(row[1]) for row in definitions}
        episode_of = {row[0]: Episode.model_validate_json(row[1]) for row in episodes}
        grade_of = {row[0]: Grade.model_validate_json(row[1]) for row in grades}

        records: list[CellRecord] = []
        for cell in map(cell_from, rows):
            grade = None if cell.status in UNDER_WAY else grade_of.get(cell.cell_id)
            records.append(CellRecord(cell, tasks[cell.task_hash], episode_of.get(cell.cell_id), grade))
        return records

    return await to_thread.run_sync(assemble)


async def load_trace_digests(store: Store, run_ids: Iterable[str]) -> dict[str, str]:
    """Map the id of each cell of these runs that has a trace to that trace's blob."""
    rows = await store.rows(
        f"""SELECT cell_id, json_extract(episode, '$.trace') FROM episodes JOIN cells ON cells.id = cell_id
            WHERE run_id {_AMONG}""",
        [json_list(run_ids)],
    )
    return {row[0]: row[1] for row in rows}


async def cell_ids_starting(store: Store, start: str, most: int) -> list[str]:
    """List up to `most` cell ids that begin with `start`, newest first."""
    rows = await store.rows(
        "SELECT id FROM cells WHERE instr(lower(id), lower(?)) = 1 ORDER BY number DESC LIMIT ?",
        [start, most],
    )
    return [row[0] for row in rows]


async def load_pairs(store: Store) -> list[tuple[str, str]]:
    """Each model and harness that has a result, whether run here or imported."""
    rows = await store.rows(
        """SELECT model, harness FROM cells UNION
           SELECT json_extract(submission, '$.model'), lower(json_extract(submission, '$.harness'))
           FROM imports WHERE submission IS NOT NULL"""
    )
    return [(row[0], row[1]) for row in rows]
