"""A task's steps. Each has a folder in steps/, whose files are laid over the task's own."""

from dataclasses import dataclass, field

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.harbor.config import TaskToml
from pawbench_mcp.tasks.formats.harbor.dataset import Dataset
from pawbench_mcp.tasks.formats.harbor.environment import defines_an_image, read_healthcheck
from pawbench_mcp.tasks.formats.harbor.folder import Folder
from pawbench_mcp.tasks.formats.harbor.verifier import read_tests
from pawbench_mcp.tasks.model.container import Solution, TaskStep
from pawbench_mcp.tasks.model.files import overlay, without
from pawbench_mcp.tasks.model.task import Turn


@dataclass
class Steps:
    steps: list[TaskStep] = field(default_factory=list[TaskStep])
    turns: list[Turn] = field(default_factory=list[Turn])
    lacking: list[str] = field(default_factory=list[str])
    """The unsupported features that the steps use."""


def read_steps(name: str, task: Folder, config: TaskToml, dataset: Dataset | None) -> Steps:
    if len({table.name.casefold() for table in config.steps}) < len(config.steps):
        raise InputError("In task.toml, two steps have the same name. Rename one of them.")

    read = Steps()
    users: set[str] = set()
    for table in config.steps:
        folder = task.below(f"steps/{table.name}")
        settings = config.during(table)
        try:
            tests, lacking = read_tests(name, _with_the_steps_tests(task, folder), settings, dataset)
        except InputError as error:
            raise InputError(f"In the step {table.name}: {error}") from None

        step = TaskStep(
            name=table.name,
            tests=tests,
            files=folder.below("workdir").mended("setup.sh", executable=True),
            healthcheck=read_healthcheck(table.healthcheck),
            min_reward=table.min_reward,
            hosts=settings.agents_host_rules,
        )
        turn = Turn(
            message=folder.instruction(),
            new_session=not (table.inherit_prior_session and read.turns),
            seconds=settings.agent.timeout_sec,
            solution_folder=read_solution(folder, config) or read_solution(task, config),
        )
        read.steps.append(step)
        read.turns.append(turn)
        read.lacking += lacking
        users.add(settings.agent.user)

    if len(users) > 1:
        read.lacking.append("steps in which the agent is a different user")
    return read


def read_solution(folder: Folder, config: TaskToml) -> Solution | None:
    """Read the solution/ of a task or of a step."""
    solution = folder.below("solution")
    if not solution.find("solve.sh"):
        return None
    return Solution(files=solution.runnable("solve.sh"), env=config.solution.env)


def _with_the_steps_tests(task: Folder, step: Folder) -> Folder:
    """Return the task's folder with the step's tests laid over tests/. Tests with an image of their own replace it."""
    own = step.below("tests")
    tests = own.runnable("test.sh")
    if not defines_an_image(own):
        tests = overlay(task.below("tests").runnable("test.sh"), tests)

    others = without(task.tree, lambda path: path.lower() == "tests")
    return Folder(others | {f"tests/{path}": entry for path, entry in tests.items()}, task.blobs)
