"""When to stop a comparison before all its tasks have run.

Testing after every task would call equal sides different about one time in five. So there are only four early looks,
each with a much stricter limit than ALPHA, as in Haybittle and Peto's design. Stopping for futility takes away about as
many false findings as these looks add, so the test after the last task can be the usual one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .paired import paired_difference

FEWEST_TASKS = 10
"""A look that would come earlier than this is left out."""

Reason = Literal["difference", "futility"]


@dataclass(frozen=True)
class Look:
    task_count: int
    clear_below: float
    """A p-value below this is a clear difference."""
    futile_above: float
    """With a p-value above this, the remaining tasks are very unlikely to show a difference."""

    def reason_to_stop(self, differences: Sequence[float]) -> Reason | None:
        """Test the differences on the first `task_count` tasks. A task that had an error has none."""
        if len(differences) < FEWEST_TASKS:
            return None
        p_value = paired_difference(differences).p_value
        if p_value is None:
            return None
        if p_value < self.clear_below:
            return "difference"
        return "futility" if p_value > self.futile_above else None


def plan_looks(task_count: int) -> list[Look]:
    """The looks after one, two, three and four fifths of the tasks."""
    looks = [
        Look(task_count // 5, clear_below=0.003, futile_above=1),
        Look(task_count * 2 // 5, clear_below=0.008, futile_above=1),
        Look(task_count * 3 // 5, clear_below=0.015, futile_above=0.6),
        Look(task_count * 4 // 5, clear_below=0.015, futile_above=0.25),
    ]
    return [look for look in looks if look.task_count >= FEWEST_TASKS]
