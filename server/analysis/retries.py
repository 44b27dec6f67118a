"""Telling a gain on retried tasks from a gain on first tries.

A retry is a caller's attempt or graded output that follows feedback on the same task. Such a gain may only show that
the caller has learned that task's checks.
"""

from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from .changes import Change, change_on
from .pairing import Pairing


class Retries(Frozen):
    """The change on the tasks that the candidate retried, and on the others."""

    retried: Change
    first_tries: Change | None
    is_only_gain: bool
    """The candidate gained on the retried tasks, and not on the others."""


def split_by_retry(pairing: Pairing, chosen: Slice) -> Retries | None:
    """Test the retried tasks and the others separately. Returns None if the candidate retried none."""
    retried_tasks = {cell.task for cell in pairing.candidate_cells if cell.is_retry}
    if not retried_tasks:
        return None

    retried = change_on(chosen, [paired for task, paired in pairing.tasks.items() if task in retried_tasks])
    others = [paired for task, paired in pairing.tasks.items() if task not in retried_tasks]
    first_tries = change_on(chosen, others) if others else None
    gained_on_others = first_tries is not None and first_tries.difference > 0
    return Retries(
        retried=retried, first_tries=first_tries, is_only_gain=retried.difference > 0 and not gained_on_others
    )


def on_retries(retries: Retries | None) -> str:
    """Return sentences, to append to the summary, that say how much of the change is on retried tasks."""
    if not retries:
        return ""

    text = f" The candidate retried {retries.retried.task_count} of the tasks after feedback."
    if retries.is_only_gain:
        text += " Its gain comes from retried tasks only, so it may not hold on new ones."
    if first_tries := retries.first_tries:
        change = f"{100 * first_tries.difference:+.1f} points ({first_tries.verdict})"
        text += f" On the other {first_tries.task_count}, the change is {change}."
    return text
