"""Why a task cannot be run as it is written, as far as the task and the settings show."""

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.verification.judge_route import why_a_judge_is_needed
from pawbench_mcp.sandbox.verification.permission import plugin_obstacles
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.variables import named_in


def obstacles(task: Task, settings: SandboxSettings) -> list[str]:
    """The reasons why the task cannot be run. Each gives the cause and the fix."""
    found = [task.why_unsupported] if task.unsupported else []

    withheld = withheld_variables(task, settings)
    required = [name for name, is_required in withheld.items() if is_required]
    if required:
        found.append(
            f"It needs the variables {some_of(required)}. To give them to the task's code and its agent, set them, "
            "and list them in PAWBENCH_TASK_VARIABLES."
        )
    if task.plugin:
        found += plugin_obstacles([task.plugin], settings)
    return found


def obstacles_without_judge(task: Task, settings: SandboxSettings) -> list[str]:
    """The further reasons why the task cannot be run if the run has no judge."""
    reasons = [why_a_judge_is_needed(tests, set(settings.task_variables)) for tests in task.all_tests]
    return list(dict.fromkeys(filter(None, reasons)))


def withheld_variables(task: Task, settings: SandboxSettings) -> dict[str, bool]:
    """The host's variables that the task names but does not get, and whether each one is required."""
    templates: list[str] = []
    for container in task.containers:
        templates += container.env.values()
        if container.build:
            templates += container.build.arguments.values()
    for tests in task.all_tests:
        from_judge = tests.judge_variables
        templates += [template for name, template in tests.env.items() if name not in from_judge]

    named = named_in(templates)
    return {name: is_required for name, is_required in named.items() if name not in settings.task_variables}
