"""Finding earlier cells that say something about another: what it will take, or how its task can be passed."""

from collections.abc import Iterable
from typing import NamedTuple

from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.records import NO_MODEL, Cell
from pawbench_mcp.tasks.model.episode import Ending


class PastCell(NamedTuple):
    """What a cell took."""

    task: str
    model: str
    harness: str
    configuration_id: str | None
    ended_by: Ending
    seconds: float
    """From its claim to its grade, without waits for a place. For a regraded cell, only its harness's time is known."""
    agent_seconds: float
    cost_usd: float | None
    """The agent's and the simulated user's."""
    judge: str | None
    """Its run's judge, if that has graded it exactly once."""
    judge_cost_usd: float | None


async def load_past_cells(store: Store, suite: str, harnesses: Iterable[str]) -> list[PastCell]:
    """Load the cells that some harnesses really ran here: no import, fork or error, and none that got no reply."""
    rows = await store.rows(
        """SELECT task, model, harness, configuration_id, ended_by,
                  max(seconds + coalesce(json_extract(episode, '$.startup_seconds'), 0),
                      coalesce(min(graded_at) - claimed_at - coalesce(waited_seconds, 0), 0)),
                  seconds,
                  agent_cost_usd + user_cost_usd,
                  iif(count(*) = 1 AND judge_model IS NOT NULL, json_extract(plan, '$.judge'), NULL), judge_cost_usd
           FROM runs JOIN cells ON runs.id = run_id
               JOIN episodes ON episodes.cell_id = cells.id JOIN grades ON grades.cell_id = cells.id
           WHERE suite = ? AND harness IN (SELECT value FROM json_each(?))
               AND iif(json_valid(plan), coalesce(json_extract(plan, '$.kind'), 'run') = 'run'
                   AND NOT coalesce(json_extract(plan, '$.from_bundle'), 0), 0)
               AND cells.status IN ('scored', 'needs_judge')
               AND (model = ? OR cells.input_tokens + cells.output_tokens > 0)
           GROUP BY cells.id""",
        [suite, json_list(harnesses), NO_MODEL],
    )
    return [PastCell(*row) for row in rows]


async def load_passing_cell(store: Store, cell: Cell, pass_score: float) -> str | None:
    """Return the id of the newest cell that passed the same version of a cell's task, preferring its own pair.

    A cell with no trace, or whose agent had the solution or saw the grading, is no example.
    """
    rows = await store.rows(
        """SELECT cells.id FROM cells JOIN episodes ON cell_id = cells.id
           WHERE task = :task AND task_hash = :hash AND score >= :score AND model != :none
               AND NOT coalesce(json_extract(episode, '$.saw_grading'), 0)
           ORDER BY harness = :harness DESC, model = :model DESC, cells.number DESC LIMIT 1""",
        {"task": cell.task, "hash": cell.task_hash, "score": pass_score, "none": NO_MODEL}
        | {"harness": cell.harness, "model": cell.model},
    )
    return rows[0][0] if rows else None
