"""When to stop a comparison before all its tasks have run.

Testing after every task would call equal sides different about one time in five. So there are only four early looks,
each with a much stricter limit than ALPHA, as in Haybittle and Peto's design. Stopping for futility takes away about as
many false findings as these looks add, so the test after the last task can be the usual one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pawbench_mcp.grading.statistics.paired import Paired, paired_test

FEWEST_TASKS = 10
"""A look that would come earlier than this is left out."""

STRICTEST_ALPHA = 0.003
"""The first look's limit. A run that stopped early gets an interval at this level, since the looks favour extremes."""

StopReason = Literal["difference", "futility"]


@dataclass(frozen=True)
class Checkpoint:
    task_count: int
    clear_below: float
    """A p-value below this is a clear difference."""
    futile_above: float
    """With a p-value above this, the remaining tasks are very unlikely to show a difference."""

    def reason_to_stop(self, tasks: Sequence[Paired]) -> StopReason | None:
        """Test the first `task_count` tasks. Gaps count against a difference, and are never a reason to give up."""
        if sum(bool(task.scored) for task in tasks) < FEWEST_TASKS:
            return None
        tested = paired_test(tasks, self.clear_below)
        assert tested.p_value is not None and tested.p_value_of_scored is not None
        if tested.p_value < self.clear_below:
            return "difference"
        return "futility" if tested.p_value_of_scored > self.futile_above else None


def plan_checkpoints(task_count: int) -> list[Checkpoint]:
    """The looks after one, two, three and four fifths of the tasks."""
    checkpoints = [
        Checkpoint(task_count // 5, clear_below=STRICTEST_ALPHA, futile_above=1),
        Checkpoint(task_count * 2 // 5, clear_below=0.008, futile_above=1),
        Checkpoint(task_count * 3 // 5, clear_below=0.015, futile_above=0.6),
        Checkpoint(task_count * 4 // 5, clear_below=0.015, futile_above=0.25),
    ]
    return [checkpoint for checkpoint in checkpoints if checkpoint.task_count >= FEWEST_TASKS]
