"""The progress of cells that have no episode yet: those that are running, and those whose worker stopped."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from pawbench_mcp.store.database import Store, Transaction
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.trace import Step, Trace


@dataclass(frozen=True)
class ClaimedCell:
    """A cell that a worker is running or grading."""

    cell_id: str
    claimed_at: float
    steps: int | None
    is_being_graded: bool
    progress: Progress | None
    waits_for: str | None
    """The models at which it waits for a place."""


async def write_progress(
    transaction: Transaction, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
) -> None:
    await transaction.execute(
        """INSERT INTO progress (cell_id, progress) VALUES (?, ?)
           ON CONFLICT DO UPDATE SET progress = excluded.progress""",
        [cell_id, progress.model_dump_json(exclude_defaults=True)],
    )
    if has_files:
        await transaction.execute(
            "UPDATE progress SET are_files_wanted = 0, files_saved_at = ? WHERE cell_id = ?",
            [time.time(), cell_id],
        )
    await transaction.execute(
        "DELETE FROM progress_steps WHERE cell_id = ? AND number > ?", [cell_id, progress.trace_length]
    )
    await transaction.executemany(
        "INSERT OR REPLACE INTO progress_steps VALUES (?, ?, ?)",
        [(cell_id, number, step.model_dump_json(exclude_defaults=True)) for number, step in steps.items()],
    )


async def delete_progress(transaction: Transaction, cell_id: str) -> None:
    await transaction.execute("DELETE FROM progress WHERE cell_id = ?", [cell_id])


async def load_progress(store: Store, cell_id: str) -> Progress | None:
    found = await store.rows("SELECT progress FROM progress WHERE cell_id = ?", [cell_id])
    return Progress.model_validate_json(found[0][0]) if found else None


async def load_partial_trace(store: Store, cell_id: str) -> Trace | None:
    """One query reads the threads and the steps, so that they belong together."""
    found = await store.rows(
        """SELECT 0 AS number, progress FROM progress WHERE cell_id = ?1
           UNION ALL SELECT number, step FROM progress_steps WHERE cell_id = ?1 ORDER BY number""",
        [cell_id],
    )
    if not found:
        return None
    progress, *steps = (row[1] for row in found)
    return Trace(
        threads=Progress.model_validate_json(progress).threads,
        steps=tuple(map(Step.model_validate_json, steps)),
    )


async def ask_for_files(store: Store, cell_id: str, saved_since: float) -> None:
    """Ask the worker for the cell's current files, unless it has saved them since this time."""
    await store.execute(
        "UPDATE progress SET are_files_wanted = 1 WHERE cell_id = ? AND files_saved_at < ?",
        [cell_id, saved_since],
    )


async def load_cells_wanting_files(store: Store, run_id: str) -> set[str]:
    found = await store.rows(
        "SELECT cell_id FROM progress JOIN cells ON id = cell_id WHERE are_files_wanted AND run_id = ?",
        [run_id],
    )
    return {row[0] for row in found}


async def load_claimed_cells(store: Store, run_id: str) -> list[ClaimedCell]:
    found = await store.rows(
        """SELECT id, coalesce(claimed_at, ?), steps, ended_by IS NOT NULL, progress,
                  (SELECT group_concat(model, ' and ') FROM places WHERE cell_id = cells.id AND NOT is_held
                   AND lease = (SELECT lease FROM runs WHERE runs.id = run_id))
           FROM cells LEFT JOIN progress ON cell_id = id WHERE run_id = ? AND status = 'running' ORDER BY number""",
        [time.time(), run_id],
    )
    return [
        ClaimedCell(
            cell_id,
            claimed_at,
            steps,
            is_being_graded=bool(has_ended and not progress),
            progress=Progress.model_validate_json(progress) if progress else None,
            waits_for=waits_for,
        )
        for cell_id, claimed_at, steps, has_ended, progress, waits_for in found
    ]


async def mean_cell_seconds(store: Store, run_id: str) -> float | None:
    """How long the run's latest graded cells took, from their claim to their grade."""
    [[seconds]] = await store.rows(
        """SELECT avg(seconds) FROM (
               SELECT graded_at - claimed_at AS seconds FROM cells JOIN grades ON grades.number = grade_number
               WHERE run_id = ? AND status IN ('scored', 'needs_judge') AND graded_at >= claimed_at
               ORDER BY cells.number DESC LIMIT 100)""",
        [run_id],
    )
    return seconds


async def agent_seconds_left(store: Store, run_id: str, model: str, expected_seconds: float) -> float:
    """The time that the run's agents will still hold places at a model, going by those that have ended."""
    [[seconds]] = await store.rows(
        """SELECT total(max(0, mean - coalesce(json_extract(progress, '$.seconds'), 0)))
           FROM cells LEFT JOIN progress ON cell_id = id AND status = 'running', (
               SELECT coalesce(avg(seconds), ?3) AS mean FROM cells
               WHERE run_id = ?1 AND model = ?2 AND status IN ('scored', 'needs_judge'))
           WHERE run_id = ?1 AND model = ?2 AND status IN ('queued', 'running') AND ended_by IS NULL""",
        [run_id, model, expected_seconds],
    )
    return seconds
