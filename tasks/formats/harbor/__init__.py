"""Harbor's format: a folder with instruction.md, task.toml, environment/, tests/ and solution/."""

from collections.abc import Sequence
from pathlib import Path

from ...common.files import Blobs, Tree, without
from ...container import Solution
from ...folders import read_folder
from ...model import Task
from ..spelling import as_typed
from ..wrong_solutions import FOLDER_NAME, read_wrong_solutions
from .config import TaskToml
from .conversation import read_conversation, without_the_users_files
from .dataset import find_dataset
from .environment import defines_an_image, read_container
from .folder import Folder
from .labels import read_labels
from .steps import read_solution, read_steps
from .verifier import read_tests
from .workbuddy import AGENT_USER


def find(root: Path) -> list[Path]:
    """List the task folders. A sibling with only instruction.md counts too, so that its fault is reported."""
    for pattern in ("", "tasks/*/", "*/", "*/tasks/*/", "*/*/"):
        folders = sorted(filter(Path.is_dir, root.glob(pattern))) if pattern else [root]
        names = {folder: _file_names(folder) for folder in folders}
        if any("task.toml" in inside for inside in names.values()):
            return [folder for folder in folders if names[folder] & {"task.toml", "instruction.md"}]
    return []


def _file_names(folder: Path) -> set[str]:
    return {file.name.lower() for file in folder.glob("*.*")}


def stated_version(root: Path, blobs: Blobs) -> str:
    """Return the version in the dataset.toml under `root`, or an empty string if there is none."""
    tasks = find(root)
    dataset = find_dataset(tasks[0], blobs) if tasks else None
    return dataset.declared.dataset.version if dataset else ""


def read(path: Path, blobs: Blobs) -> Task:
    name = as_typed(path.name)
    # Wrong solutions must stay out of a build context and a plug-in's files, which are part of the task's hash.
    files = without(read_folder(path, blobs), lambda file: file.lower() == FOLDER_NAME)
    folder = Folder(files, blobs)
    config = folder.toml("task.toml", TaskToml)
    dataset = find_dataset(path, blobs)

    conversation = read_conversation(folder)
    if conversation.turns:
        folder = without_the_users_files(folder)
    steps = read_steps(name, folder, config, dataset)
    turns = tuple(steps.turns) or conversation.turns
    phases = [config.during(step) for step in config.steps] or [config]

    table = config.environment.model_copy(update={"network_mode": phases[0].agent_network})
    container, lacking = read_container(folder, "environment", table)
    if steps.steps:
        tests, lacking_in_tests = steps.steps[-1].tests, steps.lacking
    else:
        tests, lacking_in_tests = read_tests(name, folder, config, dataset)
    lacking = [*_lacking(phases), *lacking, *lacking_in_tests]
    if steps.steps and conversation.turns:
        lacking.append("steps together with a conversation")

    new_user = AGENT_USER if dataset and dataset.rules else ""
    environment = folder.below("environment")
    has_skills = bool(container.skills_dir) or any(file.endswith("/SKILL.md") for file in environment.tree)
    solution = None if steps.steps else read_solution(folder, config)
    solutions = [turn.solution_folder for turn in steps.turns] or [solution]
    test_files = [step.tests.files for step in steps.steps] or [folder.below("tests").tree]

    return Task(
        id=name,
        name=config.task.name or name,
        stem=name,
        declared_id=config.task.name or name,
        labels=read_labels(config, dataset, has_network=container.network, has_skills=has_skills),
        prompt=turns[0].message if turns else folder.instruction(),
        turns=turns,
        persona=conversation.persona,
        timeout_seconds=sum(phase.agent.timeout_sec for phase in phases),
        files={} if defines_an_image(environment) else environment.tree,
        container=container.model_copy(update={"new_user": new_user}),
        user=new_user or phases[0].agent.user,
        unsupported=tuple(dict.fromkeys(lacking)),
        checker="reward",
        checks="" if tests.plugin else _shown("test.sh", test_files, blobs),
        tests=tests,
        solution=_shown_solutions(solutions, blobs),
        solution_folder=solution,
        wrong_solutions=read_wrong_solutions(path),
        steps=tuple(steps.steps),
        step_scoring=config.multi_step_reward_strategy if steps.steps else "mean",
    )


def _shown(script: str, trees: Sequence[Tree], blobs: Blobs) -> str:
    """Return the text of the script in each tree that has it, one after another."""
    folders = [Folder(tree, blobs) for tree in trees]
    return "\n".join(folder.shown(script) for folder in folders if folder.find(script))


def _shown_solutions(solutions: Sequence[Solution | None], blobs: Blobs) -> str:
    """A task counts as solved only if each of its steps is."""
    if not all(solutions):
        return ""
    return _shown("solve.sh", [solution.files for solution in solutions if solution], blobs)


def _lacking(phases: Sequence[TaskToml]) -> list[str]:
    """List the unsupported features that task.toml asks for."""
    lacking: list[str] = []
    for config in phases:
        verifier = config.verifier
        for_agent = config.agent_network
        for_tests = verifier.network_mode or (verifier.environment or config.environment).network
        if "allowlist" in (for_agent, for_tests):
            lacking.append("a network allow-list")
        if (for_agent != for_tests and not verifier.is_separate) or for_agent != phases[0].agent_network:
            lacking.append("a network that changes between the agent and its shared verifier")
    return lacking
