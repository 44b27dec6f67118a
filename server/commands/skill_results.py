"""Printing what a test of a skill found."""

from collections.abc import Mapping, Sequence

from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.conditions import with_variation
from pawbench_mcp.server.analysis.scores import signed_points
from pawbench_mcp.server.analysis.skills import Interval, SkillResult
from pawbench_mcp.server.api.runs.preflight import too_few_cases
from pawbench_mcp.server.commands.conclusions import describe_spending, spending_of
from pawbench_mcp.server.commands.terminal import percent, say, show_table
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import one_line, points
from pawbench_mcp.tasks.model.task import Problem, Task

_ANSWERS = {True: "yes", False: "NO", None: "-"}


def show_problems(problems: Sequence[Problem]) -> None:
    by_message: dict[str, list[str]] = {}
    for problem in problems:
        if problem.kind in ("unsupported", "ignored_key"):
            by_message.setdefault(problem.message, []).append(problem.file)
        else:
            say(f"Left out {problem}")
    for message, tasks in by_message.items():
        say(f"{some_of(tasks, 3)}: {message}")


def show_skills(results: Sequence[SkillResult]) -> None:
    """Print a table for each skill. A note that several lines share is printed once."""
    for skill in dict.fromkeys(result.skill for result in results):
        own = [result for result in results if result.skill == skill]
        lines: list[list[str]] = []
        notes: dict[str, list[str]] = {}
        for result in own:
            name = _name_of(result, own)
            hits = _rate(result.hit_rate, result.hit_interval)
            false_alarms = _rate(result.false_alarm_rate, result.false_alarm_interval)
            lines.append([name, _ANSWERS[result.listed], _ANSWERS[result.described], hits, false_alarms])
            for note in result.notes:
                notes.setdefault(note, []).append(name)
        show_table(
            ["Harness", "Listed", "Described", "Hit rate", "False alarms"], lines, f"The skill {skill}"
        )
        for note, names in notes.items():
            say(note if len(names) == len(own) else f"{some_of(names)}: {note}")


def show_wrong_choices(results: Sequence[SkillResult], tasks: Sequence[Task]) -> None:
    """Quote the prompts that went wrong, since those are what a description is rewritten from."""
    prompts = {task.id: one_line(task.prompt) for task in tasks}
    wrong: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for kind, task_ids in (("Missed", result.missed), ("False alarm", result.false_alarms)):
            for task_id in task_ids:
                wrong.setdefault((kind, task_id), []).append(_name_of(result, results))
    for (kind, task_id), names in wrong.items():
        prompt = prompts[task_id]
        say(f"{kind} in {some_of(names, 3)}: {prompt if len(prompt) <= 100 else f'{prompt[:99]}…'}")


def show_effects(comparisons: Mapping[str, Comparison], case_count: int) -> None:
    scores: list[list[str]] = []
    spending: list[list[str]] = []
    for name, found in comparisons.items():
        change = "-" if found.difference is None else signed_points(found.difference)
        if found.ci_low is not None:
            change += f" ({points(found.ci_low)} to {points(found.ci_high)})"
        scores.append(
            [name, points(found.baseline_score), points(found.candidate_score), change, found.verdict]
        )
        spending.append(
            [name, *(describe_spending(spent, digits) for _, spent, digits in spending_of(found))]
        )

    if comparisons:
        show_table(["Harness", "Without", "With", "Change", "Verdict"], scores, "Points on the output cases")
        show_table(["Harness", "Dollars", "Tokens", "Seconds"], spending, "What the skill adds to each case")

    if not case_count:
        say("No output case was run, so this does not show whether the skill helps once it is opened.")
    elif case_count < MIN_TASKS and not any(found.is_significant for found in comparisons.values()):
        say(too_few_cases(case_count))
    for name, found in comparisons.items():
        if found.difference is None or (found.verdict == "inconclusive" and case_count >= MIN_TASKS):
            say(f"{name}: {found.summary}")


def _name_of(result: SkillResult, among: Sequence[SkillResult]) -> str:
    has_one_model = len({other.model for other in among}) == 1
    name = result.harness if has_one_model else f"{result.model} on {result.harness}"
    return with_variation(name, result.variation or "")


def _rate(rate: float | None, interval: Interval | None) -> str:
    return f"{percent(rate)} ({100 * interval[0]:.0f} to {100 * interval[1]:.0f})" if interval else "-"
