"""A comparison's conclusion in plain words, with what it would take to settle an open one."""

from collections.abc import Sequence

from ...grading.statistics.paired import Paired, repeat_noise, repeats_needed, tasks_needed
from ...tasks.common.errors import some_of
from ...tasks.common.frozen import Frozen
from .changes import Change

MAX_TASKS_WORTH_NAMING = 10_000


class Needs(Frozen):
    """Either would give an 80% chance of showing a true difference of the size seen."""

    more_tasks: int | None
    repeats: int | None
    has_repeats: bool


def needs_of(tasks: Sequence[Paired]) -> Needs:
    in_all = tasks_needed(tasks)
    return Needs(
        more_tasks=in_all and in_all - len(tasks),
        repeats=repeats_needed(tasks),
        has_repeats=repeat_noise(tasks) is not None,
    )


def in_words(change: Change, needs: Needs | None) -> str:
    size = f"{100 * abs(change.difference):.1f} points {'higher' if change.difference > 0 else 'lower'}"
    seen = f"The candidate scores {size if change.difference else 'the same'}"

    if change.task_count is None:
        return f"{seen}. That cannot be tested, since a submission holds no results for single tasks."
    if change.ci_low is None or change.ci_high is None:
        return f"{seen} on the one task that both ran. One task cannot tell a real change from luck; run six or more."

    interval = f"95% interval {100 * change.ci_low:+.1f} to {100 * change.ci_high:+.1f}"
    seen = f"{seen} over {change.task_count} tasks ({interval})."
    if not needs:
        return f"{seen} The change is real: chance alone seldom gives one like it (p = {change.p_value:.2g})."
    if not change.difference:
        return f"{seen} No change was seen, though one within that interval cannot be ruled out."
    return f"{seen} That could be chance. {_what_would_tell(needs)}"


def on_pairs(differences: Sequence[float]) -> str:
    higher, lower = sum(one > 0 for one in differences), sum(one < 0 for one in differences)
    return f" Of {len(differences)} matched pairs, it is higher in {higher} and lower in {lower}." * bool(
        differences
    )


def on_slices(slices: Sequence[Change]) -> str:
    """Gains in one slice can hide losses in another."""
    found = {
        verdict: [one.slice for one in slices if one.verdict == verdict] for verdict in ("better", "worse")
    }
    return "".join(
        f" It is clearly {verdict} on {some_of(names, 3)}." for verdict, names in found.items() if names
    )


def _what_would_tell(needs: Needs) -> str:
    if not needs.more_tasks or needs.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "A change so small would take more tasks to confirm than a suite has."

    tasks = f"If it is real, about {needs.more_tasks} more tasks would likely show it"
    if needs.repeats:
        return f"{tasks}, as would {needs.repeats} repeats of these."
    if needs.has_repeats:
        return f"{tasks}. More repeats of these would not."
    return f"{tasks}. With two repeats on each side, this can say whether more repeats would."
