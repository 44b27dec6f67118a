"""Harbor's format: a folder with instruction.md, task.toml, environment/, tests/ and solution/."""

from pathlib import Path

from ...common.files import Blobs, without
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
    turns = conversation.turns
    if turns:
        folder = without_the_users_files(folder)

    table = config.environment.model_copy(update={"network_mode": config.agent_network})
    container, lacking = read_container(folder, "environment", table)
    tests, lacking_in_tests = read_tests(name, folder, config, dataset)
    new_user = AGENT_USER if dataset and dataset.rules else ""

    environment, solution = folder.below("environment"), folder.below("solution")
    has_skills = bool(container.skills_dir) or any(file.endswith("/SKILL.md") for file in environment.tree)
    is_solved = bool(solution.find("solve.sh"))
    solution_folder = Solution(files=solution.runnable("solve.sh"), env=config.solution.env)

    return Task(
        id=name,
        name=config.task.name or name,
        stem=name,
        declared_id=config.task.name or name,
        labels=read_labels(config, dataset, has_network=container.network, has_skills=has_skills),
        prompt=turns[0].message if turns else "" if config.steps else folder.instruction(),
        turns=turns,
        persona=conversation.persona,
        timeout_seconds=config.agent.timeout_sec,
        files={} if defines_an_image(environment) else environment.tree,
        container=container.model_copy(update={"new_user": new_user}),
        user=new_user or config.agent.user,
        unsupported=tuple(dict.fromkeys([*_lacking(config), *lacking, *lacking_in_tests])),
        checker="reward",
        checks=folder.shown("tests/test.sh") if folder.find("tests/test.sh") and not tests.plugin else "",
        tests=tests,
        solution=solution.shown("solve.sh") if is_solved else "",
        solution_folder=solution_folder if is_solved else None,
        wrong_solutions=read_wrong_solutions(path),
    )


def _lacking(config: TaskToml) -> list[str]:
    """List the unsupported features that task.toml asks for."""
    verifier = config.verifier
    for_agent = config.agent_network
    for_tests = verifier.network_mode or (verifier.environment or config.environment).network

    lacking: list[str] = []
    if config.steps:
        lacking.append("several steps")
    if "allowlist" in (for_agent, for_tests):
        lacking.append("a network allow-list")
    if for_agent != for_tests and not verifier.is_separate:
        lacking.append("a network that changes between the agent and its shared verifier")
    return lacking
