"""Whether a change has passed the held-out test, and what a comparison may claim if it has not."""

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import MIN_TASKS, Paired, PairedTest, paired_test
from pawbench_mcp.grading.statistics.sequential import strictness_of_look
from pawbench_mcp.server.analysis.pairing import Pairing, rounded_p_value
from pawbench_mcp.server.analysis.pairs import PairResults
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.server.analysis.scores import (
    Figure,
    ShortFigure,
    describe_interval,
    is_covered,
    signed_points,
)
from pawbench_mcp.server.analysis.tries import is_one_study
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import Look
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import split_of


class Confirmation(Frozen):
    """The test of a change on the test tasks that were held out for it."""

    summary: str
    confirmed: bool
    look: int
    """The number of this look among its study's."""
    task_count: int
    tasks_not_held_out: int
    difference: Figure | None
    ci_low: ShortFigure | None
    ci_high: ShortFigure | None
    p_value: float | None
    """It and the interval allow for the earlier looks."""


def confirm(pairing: Pairing) -> Confirmation | None:
    """Return None unless the candidate is a change to the baseline, and was run on some of these test tasks."""
    look = pairing.tries.for_candidate
    on_test = [task for task in pairing.tasks if split_of(task) == "test"]
    if not (look and look.weight and on_test and is_a_change(pairing)):
        return None

    held_out = [_without_overrides(pairing, task) for task in on_test if look.is_held_out(task)]
    scored = [paired for paired in held_out if paired.scored]
    tested = (
        paired_test(held_out, pairing.alpha, strictness_of_look(look.number)) if scored else PairedTest(0)
    )
    has_passed = tested.difference > 0 and tested.p_value is not None and tested.p_value < ALPHA
    has_few_gaps = bool(scored) and is_covered(sum(paired.coverage for paired in held_out) / len(held_out))

    has_figure = has_passed or has_few_gaps
    not_held_out = len(on_test) - len(held_out)
    if obstacle := _obstacle(pairing, look):
        summary = f"Not confirmed: {obstacle}."
    elif not held_out:
        summary = "Not confirmed: no test task is held out for this change."
    elif not has_figure:
        summary = "Not confirmed: too many held-out cells have no score, or one that a reviewer set."
    else:
        summary = _describe(tested, len(scored), look, has_passed)
    if not_held_out:
        summary += (
            f" Left out, as they were read before the change was written or it holds their answers: "
            f"{counted(not_held_out, 'test task')}."
        )
    return Confirmation(
        summary=summary,
        confirmed=has_passed and not obstacle,
        look=look.number,
        task_count=len(scored),
        tasks_not_held_out=not_held_out,
        difference=tested.difference if has_figure else None,
        ci_low=tested.low if has_figure else None,
        ci_high=tested.high if has_figure else None,
        p_value=rounded_p_value(tested.p_value) if has_figure else None,
    )


def is_a_change(pairing: Pairing) -> bool:
    """Tell whether the sides are two configurations in one study."""
    baseline, candidate = pairing.matches[0]
    is_same = baseline.pair == candidate.pair and baseline.configuration_id == candidate.configuration_id
    return len(pairing.matches) == 1 and is_one_study(baseline, candidate) and not is_same


def with_confirmation(pairing: Pairing, summary: str, confirmation: Confirmation) -> str:
    """Put the held-out result first, unless the summary has a fair figure for more tasks. It may say all there is."""
    look = pairing.tries.for_candidate
    assert look
    is_plain = pairing.overall.coverage is None and pairing.overall.verdict == "inconclusive"
    says_it_all = confirmation.confirmed or (is_plain and not _obstacle(pairing, look))
    if says_it_all and confirmation.task_count == len(pairing.tasks):
        return confirmation.summary
    has_dev_tasks = any(split_of(task) == "dev" for task in pairing.tasks)
    if has_dev_tasks and all(map(look.is_fair, pairing.tasks)):
        return f"{summary} {confirmation.summary}"
    return f"{confirmation.summary} {summary}"


def describe_allowances(pairing: Pairing, difference: float) -> str:
    """Say what the interval has been widened for, in words that follow it."""
    reasons: list[str] = []
    look = pairing.tries.look_for(pairing.scored_tasks, difference)
    if look and look.number > 1:
        reasons.append(f"{look.number} looks at the test tasks")
    if pairing.tries.race_size > 1:
        reasons.append(f"the race's {pairing.tries.race_size} candidates")
    if pairing.has_stopped_early:
        reasons.append("the early stop, which tends to overstate a difference")
    return f", allowing for {' and '.join(reasons)}" if reasons else ""


def describe_certainty(pairing: Pairing) -> str:
    """Word a verdict of `better` or `worse`. A gain from a race or from the dev tasks is never called real."""
    chance = f"seldom gives one like it (p = {pairing.overall.p_value:.2g})"
    is_gain = pairing.overall.verdict == "better"
    is_only_dev = all(split_of(task) == "dev" for task in pairing.tasks)
    if is_gain and pairing.tries.for_candidate and not is_only_dev:
        return f"Chance {chance}."
    if is_gain and (pairing.tries.race_size > 1 or (is_only_dev and is_a_change(pairing))):
        return f"The change is not proven until it is tested on held-out tasks, though chance {chance}."
    return f"The change is real: chance alone {chance}."


def warnings_on_answers(pairing: Pairing) -> list[str]:
    warnings: list[str] = []
    for pair in pairing.matched:
        tasks: set[str] = set()
        for run_id in pair.run_ids:
            tasks.update(pairing.runs[run_id].plan.answers.get(pair.harness, ()))
        if answered := sorted(tasks & pairing.tasks.keys()):
            warnings.append(f"{pair.harness} holds what looks like the answer to {some_of(answered, 5)}.")
    return list(dict.fromkeys(warnings))


def _obstacle(pairing: Pairing, look: Look) -> str:
    """Say why no result could confirm the change, or return ""."""
    run_ids = {cell.run_id for cell in pairing.all_cells if split_of(cell.task) == "test"}
    plans = [pairing.runs[run_id].plan for run_id in run_ids]
    if under_way := sorted(run_ids.intersection(pairing.runs_under_way)):
        return f"{some_of(under_way, 3)} is under way"
    if any(plan.is_race and plan.look_of(pairing.candidate_pairs[0].pair) for plan in plans):
        return "these cells come from a race, which proves nothing about its leader"
    if any(plan.chosen_from for plan in plans):
        return "the tasks were chosen by an earlier result"

    baseline, candidate = pairing.matches[0]
    if not _held_out_tasks(pairing, pairing.candidate, candidate, look) <= set(pairing.candidate.slice_tasks):
        return "this slice has only some of the test tasks that the change was run on"
    # Tasks that are picked because the control failed them improve by chance, unless the control is run again.
    shares_a_run = run_ids.intersection(baseline.run_ids, candidate.run_ids)
    if not (
        shares_a_run or _held_out_tasks(pairing, pairing.baseline, baseline, look) <= pairing.tasks.keys()
    ):
        return "the change ran only some of the test tasks of its control's run, so run the two together"
    return ""


def _held_out_tasks(pairing: Pairing, view: View, side: PairResults, look: Look) -> set[str]:
    """Return the held-out tasks that a side ran in the pairing's subset, whatever the slice."""
    labels = view.results.catalogue.labels
    subset = labels[next(iter(pairing.tasks))].subset
    tasks: set[str] = set()
    for pair in view.results.pairs:
        if (pair.pair, pair.configuration_id) == (side.pair, side.configuration_id):
            tasks.update(pair.cells.keys() & labels.keys())
    return {task for task in tasks if look.is_held_out(task) and labels[task].subset == subset}


def _without_overrides(pairing: Pairing, task: str) -> Paired:
    """A score that a reviewer set becomes a gap, since it was given after the result was seen."""

    def score_of(cell: CellScore) -> float | None:
        return None if cell.overridden else cell.score

    [(before, after)], [(first, second)] = pairing.cells[task], pairing.tasks[task].matches
    baseline = (*map(score_of, before), *first[len(before) :])
    candidate = (*map(score_of, after), *second[len(after) :])
    return Paired(task, ((baseline, candidate),))


def _describe(tested: PairedTest, task_count: int, look: Look, has_passed: bool) -> str:
    result = f"{signed_points(tested.difference)} points on {counted(task_count, 'held-out task')}"
    if tested.low is not None and tested.high is not None:
        result += f" ({describe_interval(tested.low, tested.high)}, p = {tested.p_value:.2g})"
    result += f", allowing for {look.number} looks at them" if look.number > 1 else ", at the first look"
    if has_passed:
        return f"Confirmed: {result}."
    return f"Not confirmed: {result}." + (
        f" It takes at least {MIN_TASKS}." if task_count < MIN_TASKS else ""
    )
