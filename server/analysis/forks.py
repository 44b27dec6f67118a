"""The verdict on a fork. Its repeats are tested against those of a control: a fork of the same cell with no change.

The origin cannot be the control. It was chosen for failing, so any fork of it can improve by chance.
"""

from collections.abc import Sequence

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.repeats import MIN_REPEATS
from pawbench_mcp.server.analysis.scores import describe_interval
from pawbench_mcp.store.records import Run
from pawbench_mcp.tasks.common.text import counted

REPEATS = 8
"""Enough to tell seven passes from one."""


def fork_call(cell_id: str, arguments: str) -> str:
    """Write the call that tests a change from some step on."""
    return f"fork_cell(cell_id='{cell_id}', {arguments}, repeats={REPEATS}, control=true)"


def shared_origin(runs: Sequence[Run]) -> str:
    """Return the cell that all of these runs were forked from, or "". A replay's repeats are copies, so it has none."""
    origins = {run.plan.fork.cell_id if run.plan.fork and not run.plan.is_replay else "" for run in runs}
    return origins.pop() if len(origins) == 1 else ""


def describe_forks(
    seen: str,
    origin: str,
    repeats: tuple[int, int],
    interval: tuple[float, float] | None,
    p_value: float | None,
) -> str:
    """Sum up a comparison of two forks. `seen` is the start of a sentence that gives the difference."""
    seen += f" in {counted(repeats[1], 'repeat')} against {repeats[0]}, forked from {origin}"
    if interval:
        seen += f" ({describe_interval(*interval)})"
    if p_value is not None and p_value < ALPHA:
        return f"{seen}. The change is real for this cell (p = {p_value:.2g}). Other tasks need a run of their own."
    if min(repeats) < MIN_REPEATS:
        return f"{seen}. That could be chance. Give each side at least {MIN_REPEATS} repeats."
    return f"{seen}. That could be chance. More repeats would narrow the interval."


def how_to_test(run: Run) -> str:
    """Say what to do with a fork that has finished."""
    fork = run.plan.fork
    assert fork
    if fork.is_replay:
        return f"compare(baseline='{fork.cell_id}', candidate='{run.id}') sets the replay against its origin."
    if run.plan.control:
        return f"compare(baseline='{run.plan.control}', candidate='{run.id}') tests the fork against its control."
    return (
        f"compare(baseline='{fork.cell_id}', candidate='{run.id}') sets the fork against its origin. For a verdict, "
        f"compare it with a fork that has no change: fork_cell(cell_id='{fork.cell_id}', step={fork.step}, "
        f"repeats={max(run.plan.repeats, MIN_REPEATS)})."
    )
