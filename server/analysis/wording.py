"""Writing a comparison's conclusion in plain words, and what more data would settle an inconclusive one."""

from collections.abc import Sequence

from ...grading.statistics.paired import Paired, repeat_noise, repeats_needed, tasks_needed
from ...tasks.common.errors import some_of
from ...tasks.common.frozen import Frozen
from ...tasks.common.text import counted
from .changes import Change

MAX_TASKS_WORTH_NAMING = 10_000


class Needs(Frozen):
    """The extra tasks, or the repeats, that give an 80% chance of detecting a true difference of the size seen."""

    more_tasks: int | None
    repeats: int | None
    has_repeats: bool


def needs_of(tasks: Sequence[Paired]) -> Needs:
    total = tasks_needed(tasks)
    return Needs(
        more_tasks=None if total is None else total - len(tasks),
        repeats=repeats_needed(tasks),
        has_repeats=repeat_noise(tasks) is not None,
    )


def in_words(change: Change, needs: Needs | None, *, is_provisional: bool = False) -> str:
    """Describe the overall change and how certain it is. `needs` is given only for an inconclusive change."""
    seen = "The candidate scores the same"
    if change.difference:
        direction = "higher" if change.difference > 0 else "lower"
        seen = f"The candidate scores {100 * abs(change.difference):.1f} points {direction}"

    if change.task_count is None:
        return f"{seen}. That cannot be tested, since a submission holds no results for single tasks."
    if change.ci_low is None or change.ci_high is None:
        return f"{seen} on the one task that both ran. One task cannot tell a real change from luck; run six or more."

    interval = f"95% interval {100 * change.ci_low:+.1f} to {100 * change.ci_high:+.1f}"
    seen = f"{seen} over {counted(change.task_count, 'task')} ({interval})."
    if not needs and is_provisional:
        return f"{seen} So far the change looks real (p = {change.p_value:.2g})."
    if not needs:
        return f"{seen} The change is real: chance alone seldom gives one like it (p = {change.p_value:.2g})."
    if not change.difference:
        return f"{seen} No change was seen, though one within that interval cannot be ruled out."
    return f"{seen} That could be chance. {_what_would_tell(needs)}"


def on_unfinished(run_ids: Sequence[str]) -> str:
    """Return sentences, to put before the summary, that mark the verdict as provisional."""
    if not run_ids:
        return ""
    return (
        f"This verdict is provisional, as these runs are unfinished: {some_of(run_ids, 3)}. "
        "Checking often and stopping at a good verdict finds changes that are not there. "
    )


def on_pairs(differences: Sequence[float]) -> str:
    """Return a sentence, to append to the summary, that counts the matched pairs that rose and fell."""
    if not differences:
        return ""
    higher = sum(difference > 0 for difference in differences)
    lower = sum(difference < 0 for difference in differences)
    return f" Of {len(differences)} matched pairs, it is higher in {higher} and lower in {lower}."


def on_slices(slices: Sequence[Change]) -> str:
    """Return sentences that name the slices with a significant change, since gains can hide losses overall."""
    text = ""
    for verdict in ("better", "worse"):
        names = [change.slice for change in slices if change.verdict == verdict]
        if names:
            text += f" It is clearly {verdict} on {some_of(names, 3)}."
    return text


def _what_would_tell(needs: Needs) -> str:
    if not needs.more_tasks or needs.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "A change so small would take more tasks to confirm than a suite has."

    tasks = f"If it is real, about {needs.more_tasks} more tasks would likely show it"
    if needs.repeats:
        return f"{tasks}, as would {needs.repeats} repeats of these."
    if needs.has_repeats:
        return f"{tasks}. More repeats of these would not."
    return f"{tasks}. With two repeats on each side, this can say whether more repeats would."
