"""Whether tasks can be run here as they are written, found out before anything starts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...sandbox.episode.preflight import obstacles, withheld_variables
from ...sandbox.verification.permission import plugin_obstacles, why_package_fails
from ...tasks.common.errors import InputError, some_of
from ...tasks.model import Task
from ..core.settings import Settings

MAX_OBSTACLES_SHOWN = 10


async def require_ready(tasks: Sequence[Task], judge: str, settings: Settings) -> None:
    """Raises InputError if no task can be run, or if a composite verifier could not grade what was paid for."""
    for_sandboxes = settings.for_sandboxes()
    plugins = [task.plugin for task in tasks if task.plugin]

    steps = plugin_obstacles(plugins, for_sandboxes)
    if plugins and not steps and (fault := await why_package_fails(for_sandboxes)):
        steps.append(fault)
    if not judge and any(plugin.needs_judge for plugin in plugins):
        steps.append(
            "The verifier calls a judge while the agent's container lives. Set JUDGE_MODEL or give judge."
        )
    if steps:
        raise InputError(
            "\n".join([*steps, f"config.toml and .env are in {settings.home}. Nothing was started."])
        )

    if all(obstacles(task, for_sandboxes) for task in tasks):
        raise InputError("\n".join(["None of these tasks can be run.", *_by_obstacle(tasks, settings)]))


def readiness_warnings(tasks: Iterable[Task], settings: Settings) -> list[str]:
    own = [task for task in tasks if task.container]
    for_sandboxes = settings.for_sandboxes()
    found = [f"These cells will be errors. {line}" for line in _by_obstacle(own, settings)]

    optional = {
        name for task in own for name, must in withheld_variables(task, for_sandboxes).items() if not must
    }
    if optional:
        found.append(
            f"Some tasks would read {some_of(sorted(optional))}, and get their defaults or nothing. "
            "PAWBENCH_TASK_VARIABLES lists the variables that tasks may read."
        )
    return found


def _by_obstacle(tasks: Iterable[Task], settings: Settings) -> list[str]:
    for_sandboxes = settings.for_sandboxes()
    held_up = defaultdict[str, list[str]](list)
    for task in tasks:
        for obstacle in obstacles(task, for_sandboxes):
            held_up[obstacle].append(task.id)
    return [f"{some_of(ids, 5)}: {obstacle}" for obstacle, ids in held_up.items()][:MAX_OBSTACLES_SHOWN]
