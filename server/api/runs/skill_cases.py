"""What planning a run has to know of a skill's evals."""

from collections.abc import Iterable

from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.server.analysis.skills import skills_of
from pawbench_mcp.server.api.runs.request import Draft
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.skills import OUTPUTS


def without_trigger_controls(cells: list[PlannedCell], choices: Iterable[HarnessChoice]) -> list[PlannedCell]:
    """Plan a trigger case only where its skill is installed, since elsewhere it could only be a miss.

    Raises InputError if that leaves a case with no cell.
    """
    installed = {choice.label: skills_of(choice) for choice in choices}
    anywhere = set[str]().union(*installed.values())
    kept: list[PlannedCell] = []
    absent: set[str] = set()
    for cell in cells:
        case = cell.task.skill_case
        if not case or not cell.task.is_trigger or installed[cell.harness].intersection(case.skills):
            kept.append(cell)
        elif anywhere.isdisjoint(case.skills):
            absent.update(case.skills)
    if absent:
        raise InputError(
            f"The trigger cases need these skills, and no harness of this run has them: {some_of(sorted(absent), 5)}. "
            "Call add_variant(name='NAME', skills=[FOLDER]), and run harnesses=['HARNESS', 'HARNESS+NAME']. "
            f"Or leave those cases out, as with slice='subset={OUTPUTS}'."
        )
    return kept


def skill_warnings(draft: Draft) -> list[str]:
    outputs = [task for task in draft.tasks if task.skill_case and not task.is_trigger]
    if not outputs:
        return []
    if not any(map(skills_of, draft.plan.harnesses.values())):
        return ["No harness of this run has a skill, so it gives only a baseline. add_variant installs one."]
    return [too_few_cases(len(outputs))] if len(outputs) < MIN_TASKS else []


def too_few_cases(count: int) -> str:
    return (
        f"{counted(count, 'output case')} {'is' if count == 1 else 'are'} too few to show whether a skill helps. "
        f"With fewer than {MIN_TASKS}, even winning them all can be chance, and a modest gain needs dozens. "
        "More cases help more than repeats do."
    )
