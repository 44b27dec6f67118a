"""A comparison's conclusion in plain words, and the call that would settle it."""

from collections import Counter
from collections.abc import Sequence

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import (
    MIN_TASKS,
    Paired,
    paired_test,
    repeat_noise,
    repeats_needed,
    tasks_needed,
)
from pawbench_mcp.server.analysis.advice import how_to_fill, start_run_call
from pawbench_mcp.server.analysis.pairing import Change, Pairing
from pawbench_mcp.server.analysis.scores import describe_gap
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen

MAX_TASKS_WORTH_NAMING = 10_000

AFTER_TASKS = "get_trace on a moved task's two cells shows what changed, and diagnose looks for known faults."
AFTER_MEANS = (
    "To test the gap and see its causes, run both sides here: start_run with one model and both harnesses."
)


class Needs(Frozen):
    """The extra tasks, or the repeats, that give an 80% chance of detecting a true difference of the size seen."""

    more_tasks: int | None
    repeats: int | None
    has_repeats: bool


class Retries(Frozen):
    """The change on the tasks that the candidate retried, and on the others."""

    retried: Change
    first_tries: Change | None
    is_only_gain: bool
    """The candidate gained on the retried tasks, and not on the others."""


def needs_of(tasks: Sequence[Paired]) -> Needs:
    total = tasks_needed(tasks)
    return Needs(
        more_tasks=None if total is None else total - len(tasks),
        repeats=repeats_needed(tasks),
        has_repeats=repeat_noise(tasks) is not None,
    )


def conclude(
    pairing: Pairing,
    needs: Needs | None,
    retries: Retries | None,
    slices: Sequence[Change],
    differences_by_pair: Sequence[float],
) -> tuple[str, str]:
    """Return the summary and the next step. Where there is no verdict or no figure, the first sentence says why."""
    if pairing.overall.difference is None:
        summary, advice = _without_a_figure(pairing)
    else:
        summary, advice = _with_a_figure(pairing, pairing.overall.difference, needs)

    if retries and retries.is_only_gain:
        summary += " Its gain comes from retried tasks only, so it may not hold on new ones."
    if retries and (others := retries.first_tries) and others.difference is not None:
        change = f"{_signed(others.difference)} points ({others.verdict})"
        summary += f" On the other {others.task_count}, the change is {change}."
    if differences_by_pair:
        higher = sum(difference > 0 for difference in differences_by_pair)
        lower = sum(difference < 0 for difference in differences_by_pair)
        summary += (
            f" Of {len(differences_by_pair)} matched pairs, it is higher in {higher} and lower in {lower}."
        )
    for verdict in ("better", "worse"):  # Gains can hide losses overall.
        if names := [change.slice for change in slices if change.verdict == verdict]:
            summary += f" It is clearly {verdict} on {some_of(names, 3)}."
    return summary, advice


def describe_gaps(pairing: Pairing) -> str:
    """Count each side's gaps, as in "3 of the candidate's 40 cells have no score (3 with an error)"."""
    parts: list[str] = []
    for index, (name, cells) in enumerate(
        [("baseline", pairing.baseline_cells), ("candidate", pairing.candidate_cells)]
    ):
        causes = Counter(describe_gap(cell) for cell in cells if cell.score is None)
        later_errors = sum(
            match[index].later_errors.get(task, 0) for match in pairing.matches for task in pairing.tasks
        )
        causes["with an error"] += later_errors
        if count := causes.total():
            listed = ", ".join(f"{number} {cause}" for cause, number in causes.items() if number)
            verb = "has" if count == 1 else "have"
            parts.append(
                f"{count} of the {name}'s {len(cells) + later_errors} cells {verb} no score ({listed})"
            )
    return ", and ".join(parts)


def _without_a_figure(pairing: Pairing) -> tuple[str, str]:
    baseline, candidate = pairing.matches[0]
    if run := pairing.chosen_run:
        summary = (
            f"There is no verdict: the tasks of {run.id} were chosen by an earlier result, and tasks that are chosen "
            "for failing improve by chance alone."
        )
        earlier, name = (candidate, "candidate") if run.id in baseline.run_ids else (baseline, "baseline")
        models = "" if earlier.model == NO_MODEL else f", models={[earlier.model]}"
        call = f"start_run(like='{run.id}'{models}, harnesses={[earlier.harness]})"
        return summary, f"{call} runs the {name} again on those tasks. Compare that run with {run.id}."

    if pairing.has_submission:
        pair = next(pair for pair in pairing.matched if pairing.score_of(pair, pairing.slice) is None)
        tasks = pairing.candidate.slice_tasks
        summary = (
            f"There is no difference to give: {pair.name} has a score for {len(pair.scored_tasks)} of the "
            f"{len(tasks)} tasks, and a submission has no scores for single tasks."
        )
        published = next(pair for pair in pairing.matched if pair.submission)
        advice = how_to_fill(pair.all_cells, pairing.runs) or (
            f"{start_run_call(published, pairing.candidate, pair.scored_tasks, pairing.runs)} runs the submission's "
            "pair here, on the same tasks. Or run the rest of the slice."
        )
        return summary, advice

    if not pairing.tasks:
        summary = f"There is no verdict: the sides have run no task in '{pairing.slice}' in the same version."
        call = start_run_call(candidate, pairing.baseline, baseline.cells, pairing.runs)
        return summary, f"{call} runs the baseline's tasks."

    summary = f"There is no verdict: {describe_gaps(pairing)}."
    if bounds := pairing.overall.difference_bounds:
        summary += (
            f" The difference could be anything from {_signed(bounds[0])} to {_signed(bounds[1])} points."
        )
    return summary, _how_to_fill_gaps(pairing)


def _with_a_figure(pairing: Pairing, difference: float, needs: Needs | None) -> tuple[str, str]:
    change = pairing.overall
    seen = "The candidate scores the same"
    if difference:
        seen = f"The candidate scores {100 * abs(difference):.1f} points {'higher' if difference > 0 else 'lower'}"

    if change.task_count is None:
        return (
            f"{seen}. That cannot be tested, since a submission holds no results for single tasks.",
            AFTER_MEANS,
        )
    if informed := {cell.task for cell in pairing.informed_cells}:
        summary = (
            f"There is no verdict: on {len(informed)} of the {counted(len(pairing.tasks), 'task')}, the work followed "
            f"feedback or a sight of the grading. {seen}."
        )
        return (
            summary,
            "For a verdict, attempt tasks that you have not tried, and compare with a harness's run of them.",
        )
    if change.ci_low is None or change.ci_high is None:
        summary = f"{seen} on the one task that both ran. One task cannot tell a real change from luck"
        return f"{summary}; run {MIN_TASKS} or more.", AFTER_TASKS

    interval = f"95% interval {_signed(change.ci_low)} to {_signed(change.ci_high)}"
    if pairing.has_stopped_early:
        interval += ", allowing for the early stop, which tends to overstate a difference"
    seen = f"{seen} over {counted(change.task_count, 'task')} ({interval})."
    gaps = describe_gaps(pairing)
    advice = _how_to_fill_gaps(pairing) if gaps else AFTER_TASKS

    if not needs:
        certainty = f"The change is real: chance alone seldom gives one like it (p = {change.p_value:.2g})."
        if pairing.unfinished_runs:
            certainty = f"The change holds however the rest turn out (p = {change.p_value:.2g})."
        elif gaps:
            certainty += f" That holds although {gaps}."
    elif gaps and (paired_test(pairing.scored_tasks).p_value_of_scored or 1) < ALPHA:
        return f"There is no verdict: {gaps}, and that could account for the change. {seen}", advice
    elif difference:
        certainty = f"That could be chance. {_what_would_tell(needs)}"
    else:
        certainty = "No change was seen, though one within that interval cannot be ruled out."

    if pairing.unfinished_runs:
        runs = some_of(pairing.unfinished_runs, 3)
        seen = f"This verdict is provisional, as these runs are unfinished: {runs}. {seen}"
    return f"{seen} {certainty}", advice


def _how_to_fill_gaps(pairing: Pairing) -> str:
    advice = how_to_fill(pairing.all_cells, pairing.runs)
    if any(cell.status == "needs_judge" for cell in pairing.all_cells):
        advice += " With no judge, compare on slice='automated'."
    return advice or f"start_run(like='{pairing.paired_runs[-1].id}', only='errored') reruns the errors."


def _what_would_tell(needs: Needs) -> str:
    if not needs.more_tasks or needs.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "A change so small would take more tasks to confirm than a suite has."

    tasks = f"If it is real, about {needs.more_tasks} more tasks would likely show it"
    if needs.repeats:
        return f"{tasks}, as would {needs.repeats} repeats of these."
    if needs.has_repeats:
        return f"{tasks}. More repeats of these would not."
    return f"{tasks}. With two repeats on each side, this can say whether more repeats would."


def _signed(difference: float) -> str:
    return f"{100 * difference:+.1f}"
