"""Choosing the runs that go into a bundle."""

from collections.abc import Sequence

from pawbench_mcp.server.analysis.selection import Selection, select_runs
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import UNDER_WAY, Run
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.tasks.common.errors import InputError, some_of

CONTENT_NOTE = (
    "A bundle holds the suite's tasks with their checks and solutions, so share it only with people who may see "
    "those. import_results reads it."
)


async def choose_runs(
    context: ServerContext, run_ids: Sequence[str], suite: str
) -> tuple[list[Run], list[str]]:
    """Return the named runs, or else all of a suite's that can be bundled, and notes. Raises InputError."""
    scopes = await select_runs(context, Selection(suite, tuple(run_ids)))
    suites = [scope.suite for scope in scopes]
    if run_ids:
        candidates = [run for scope in scopes for run in scope.runs.values()]
    else:  # This includes forks and other runs that a leaderboard leaves out.
        candidates = [run for run in await load_runs(context.store) if run.suite in suites]

    runs: list[Run] = []
    notes: list[str] = []
    for run in candidates:
        obstacle = _obstacle(run)
        if obstacle and run_ids:
            raise InputError(obstacle)
        if obstacle:
            notes.append(f"Left out: {obstacle}")
        else:
            runs.append(run)
    if not runs:
        raise InputError(" ".join([f"{some_of(suites)} has no results to export.", *notes[:5]]))

    chosen = {run.id for run in runs}
    forks = [
        run.id for run in runs if run.plan.fork and run.plan.fork.cell_id.partition(".")[0] not in chosen
    ]
    if forks:
        notes.append(f"These are forks of cells whose runs are not in the bundle: {some_of(forks, 10)}.")
    return runs, notes


def _obstacle(run: Run) -> str:
    if not run.is_readable:
        return f"{run.id} cannot be used. {run.message}"
    if run.status in UNDER_WAY:
        return f"{run.id} is under way. Wait for it with get_run, or stop it with cancel_run."
    return ""
