"""What stands between a task and being run as it is written, as far as the task and the settings tell."""

from ...tasks.common.errors import some_of
from ...tasks.model import Task
from ...tasks.variables import named_in
from ..runtime.backends.base import SandboxSettings
from ..verification.permission import plugin_obstacles


def obstacles(task: Task, settings: SandboxSettings) -> list[str]:
    """Each says the cause and the fix."""
    found = [task.why_unsupported] if task.unsupported else []
    if required := [name for name, is_required in withheld_variables(task, settings).items() if is_required]:
        found.append(
            f"It needs the variables {some_of(required)}. To give them to the task's code and its agent, set them, "
            "and list them in PAWBENCH_TASK_VARIABLES."
        )
    return found + plugin_obstacles([task.plugin] if task.plugin else [], settings)


def withheld_variables(task: Task, settings: SandboxSettings) -> dict[str, bool]:
    """The host's variables that the task names and does not get, and whether it cannot do without each."""
    containers = [one for one in (task.container, task.tests and task.tests.container) if one]
    tables = [
        *(container.env for container in containers),
        *(container.build.arguments for container in containers if container.build),
        task.tests.env if task.tests else {},
    ]
    named = named_in(template for table in tables for template in table.values())
    return {name: is_required for name, is_required in named.items() if name not in settings.task_variables}
