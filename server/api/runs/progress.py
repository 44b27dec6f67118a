"""What a run's cells are doing now, and how long the run is likely to go on."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.store.cells import load_episode
from pawbench_mcp.store.progress import (
    ClaimedCell,
    agent_seconds_left,
    ask_for_files,
    load_cells_wanting_files,
    load_claimed_cells,
    load_progress,
    mean_cell_seconds,
)
from pawbench_mcp.store.records import Cell, Run
from pawbench_mcp.store.runs import count_cells, load_run
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Progress

CELL_STATUSES = ("queued", "running", "scored", "needs_judge", "error", "cancelled")
MAX_RUNNING_CELLS_SHOWN = 16
FRESH_SECONDS = 1
"""Files that were saved this recently are not asked for again."""
FILES_WAIT_SECONDS = 20
LAST_FILES_WAIT_SECONDS = 5


class RunningCell(Frozen):
    cell_id: str
    activity: str
    """It may quote the agent's command."""
    steps: int
    seconds: float
    """Since a worker took the cell."""
    active_at: datetime | None
    """When its trace last grew."""


class RunProgress(Frozen):
    running_cells: list[RunningCell] = []
    seconds_left: float | None = None


async def load_run_progress(context: ServerContext, run: Run, queued_count: int) -> RunProgress:
    """The estimate comes from the run's own finished cells, or until there are some, from earlier runs."""
    if run.status != "running":
        return RunProgress()

    running = list(map(_running_cell, await load_claimed_cells(context.store, run.id)))
    cell_seconds = await mean_cell_seconds(context.store, run.id) or run.plan.expected_cell_seconds
    seconds_left = None
    if cell_seconds and not run.plan.traits.is_interactive:
        seconds_left = estimate_seconds_left([cell.seconds for cell in running], queued_count, cell_seconds)
        for name, model in context.settings.models.items():
            if model.max_concurrency and name in run.plan.models and not run.plan.is_replay:
                at_model = await agent_seconds_left(context.store, run.id, name, cell_seconds)
                seconds_left = max(seconds_left, round(at_model / model.max_concurrency))
    return RunProgress(running_cells=running[:MAX_RUNNING_CELLS_SHOWN], seconds_left=seconds_left)


async def describe_progress(context: ServerContext, run: Run) -> str:
    """It names the cell that was active last, and gives the time in minutes, so that it changes only with news."""
    counts = counts_of(run, (await count_cells(context.store, [run]))[run.id])
    progress = await load_run_progress(context, run, counts["queued"])
    line = cells_done(counts)
    if progress.seconds_left is not None and counts["queued"] + counts["running"]:
        line += f", about {max(1, round(progress.seconds_left / 60))} min left"

    active = [cell for cell in progress.running_cells if cell.active_at]
    if active and not run.message:
        latest = max(active, key=lambda cell: cell.active_at or run.created_at)
        return f"{line}. {latest.cell_id}, after {counted(latest.steps, 'tool call')}: {latest.activity}"
    return f"{line}. {run.message}".strip()


def cells_done(counts: Mapping[str, int]) -> str:
    return (
        f"{counts['scored'] + counts['needs_judge'] + counts['error']} of {sum(counts.values())} cells done"
    )


def counts_of(run: Run, by_status: Mapping[str, int]) -> dict[str, int]:
    counts = dict.fromkeys(CELL_STATUSES, 0) | dict(by_status)
    if run.status == "interrupted":
        counts |= {"queued": counts["queued"] + counts["running"], "running": 0}
    return counts


def estimate_seconds_left(running_seconds: Sequence[float], queued_count: int, cell_seconds: float) -> float:
    """Assume that each cell takes `cell_seconds`, and that as many run at a time as do now."""
    remainders = [max(0, cell_seconds - seconds) for seconds in running_seconds]
    work_left = sum(remainders) + queued_count * cell_seconds
    at_a_time = max(1, len(remainders))
    longest_cell = cell_seconds if queued_count else max(remainders, default=0)
    return round(max(work_left / at_a_time, longest_cell))


def _running_cell(cell: ClaimedCell) -> RunningCell:
    if cell.progress:
        activity, steps = cell.progress.activity, cell.progress.steps
    elif cell.is_being_graded:
        activity, steps = "being graded", cell.steps or 0
    else:
        activity, steps = "starting", 0
    if cell.waits_for:
        activity = f"waiting for a place at {cell.waits_for}"

    return RunningCell(
        cell_id=cell.cell_id,
        activity=activity,
        steps=steps,
        seconds=round(time.time() - cell.claimed_at),
        active_at=active_at(cell.progress),
    )


def active_at(progress: Progress | None) -> datetime | None:
    return datetime.fromtimestamp(round(progress.active_at), UTC) if progress else None


def with_progress(cell: Cell, progress: Progress) -> Cell:
    """The cell with what its agent had used when it last published its progress."""
    usage = progress.usage
    fields = usage.model_dump(exclude={"priced_usd", "unpriced_calls"})
    costs = {"agent_cost_usd": usage.cost_usd, "cost_usd": usage.cost_usd}
    return cell.model_copy(update={**fields, **costs, "steps": progress.steps, "seconds": progress.seconds})


async def progress_with_files(context: ServerContext, cell: Cell) -> Progress | None:
    """Load the progress of a cell that has no episode. If it is running, its worker first saves its current files."""
    if cell.status == "running":
        await ask_for_files(context.store, cell.cell_id, saved_since=time.time() - FRESH_SECONDS)
        async for _ in Poller(FILES_WAIT_SECONDS):
            if cell.cell_id not in await load_cells_wanting_files(context.store, cell.run_id):
                break
    return await open_progress(context, cell)


async def save_running_files(context: ServerContext, run: Run) -> None:
    """Have the worker save the files of a run's running cells. It can store nothing once the run is cancelled."""
    if run.status != "running":
        return
    started = time.time()
    async for _ in Poller(LAST_FILES_WAIT_SECONDS):
        for cell in await load_claimed_cells(context.store, run.id):
            await ask_for_files(context.store, cell.cell_id, saved_since=started)
        if not await load_cells_wanting_files(context.store, run.id):
            break


async def open_progress(context: ServerContext, cell: Cell) -> Progress | None:
    """Load a cell's progress for a caller. If its agent saw the grading, so has the caller now."""
    progress = await load_progress(context.store, cell.cell_id)
    if progress:
        suite = (await load_run(context.store, cell.run_id)).suite
        await note_seen(context.store, suite, cell.task, "grading" if progress.saw_grading else "work")
    return progress


async def is_starting(context: ServerContext, cell: Cell) -> bool:
    """Whether a cell that has published no progress is running, and has no episode either."""
    return cell.status == "running" and not await load_episode(context.store, cell.cell_id)
