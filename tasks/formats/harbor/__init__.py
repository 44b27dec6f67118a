"""Harbor's format: a folder with instruction.md, task.toml, environment/, tests/ and solution/."""

from collections.abc import Sequence
from pathlib import Path

from ...common.errors import unknown
from ...common.files import Blobs, Tree, without
from ...container import MAIN_SERVICE, Container, Solution
from ...folders import read_folder
from ...model import Task
from ..spelling import as_typed
from ..wrong_solutions import FOLDER_NAME, read_wrong_solutions
from .compose import read_compose_file
from .config import TaskToml
from .conversation import read_conversation, without_the_users_files
from .dataset import Datasets, find_dataset
from .environment import defines_an_image, read_container
from .folder import Folder
from .labels import read_labels
from .steps import read_solution, read_steps
from .verifier import read_tests
from .workbuddy import AGENT_USER


def find(root: Path) -> list[Path]:
    """List the task folders. A sibling with only instruction.md counts too, so that its fault is reported."""
    if "task.toml" in _file_names(root):
        return [root]
    for pattern in ("tasks/*/", "*/", "*/tasks/*/", "*/*/"):
        folders = sorted(filter(Path.is_dir, root.glob(pattern)))
        names = {folder: _file_names(folder) for folder in folders}
        if any("task.toml" in inside for inside in names.values()):
            return [folder for folder in folders if names[folder] & {"task.toml", "instruction.md"}]
    return []


def _file_names(folder: Path) -> set[str]:
    return {file.name.lower() for file in folder.glob("*.*")}


def stated_version(root: Path, blobs: Blobs) -> str:
    """Return the version in the dataset.toml under `root`, or an empty string if there is none."""
    tasks = find(root)
    if tasks and (dataset := find_dataset(tasks[0], blobs)):
        return dataset.declared.dataset.version
    return ""


def read(path: Path, blobs: Blobs, datasets: Datasets | None = None) -> Task:
    name = as_typed(path.name)
    # Wrong solutions must stay out of a build context and a plug-in's files, which are part of the task's hash.
    files = without(read_folder(path, blobs), lambda file: file.lower() == FOLDER_NAME)
    folder = Folder(files, blobs)
    config = folder.toml("task.toml", TaskToml)
    dataset = find_dataset(path, blobs, datasets)

    conversation = read_conversation(folder)
    if conversation.turns:
        folder = without_the_users_files(folder)
    steps = read_steps(name, folder, config, dataset)
    turns = tuple(steps.turns) or conversation.turns
    phases = [config.during(step) for step in config.steps] or [config]

    host_rules = [phase.agents_host_rules for phase in phases]
    container, lacking = read_container(folder, "environment", config.environment, host_rules)
    _check_service_names(phases, container)
    has_network = container.network and any(rules.agent for rules in host_rules)

    if steps.steps:
        tests, solution = steps.steps[-1].tests, None
        test_files = [step.tests.files for step in steps.steps]
        solutions = [turn.solution_folder for turn in steps.turns]
        lacking += steps.lacking
        if conversation.turns:
            lacking.append("steps together with a conversation")
    else:
        tests, lacking_in_tests = read_tests(name, folder, config, dataset)
        solution = read_solution(folder, config)
        test_files, solutions = [folder.below("tests").tree], [solution]
        lacking += lacking_in_tests

    new_user = AGENT_USER if dataset and dataset.rules else ""
    environment = folder.below("environment")
    has_skills = bool(container.skills_dir) or any(file.endswith("/SKILL.md") for file in environment.tree)

    return Task(
        id=name,
        name=config.task.name or name,
        stem=name,
        declared_id=config.task.name or name,
        labels=read_labels(config, dataset, has_network=has_network, has_skills=has_skills),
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
        ignored_keys=_ignored_keys(environment, config),
    )


def _shown(script: str, trees: Sequence[Tree], blobs: Blobs) -> str:
    """Return the text of the script in each tree that has it, one after another."""
    texts: list[str] = []
    for tree in trees:
        folder = Folder(tree, blobs)
        if folder.find(script):
            texts.append(folder.shown(script))
    return "\n".join(texts)


def _shown_solutions(solutions: Sequence[Solution | None], blobs: Blobs) -> str:
    """Return the scripts' text, or an empty string if any step has no solution."""
    if not all(solutions):
        return ""
    return _shown("solve.sh", [solution.files for solution in solutions if solution], blobs)


def _check_service_names(phases: Sequence[TaskToml], container: Container) -> None:
    names = [MAIN_SERVICE, *(service.name for service in container.services)]
    for config in phases:
        for table in (*config.artifacts, *config.verifier.collect):
            if table.service not in names:
                raise unknown("service in task.toml:", table.service, names)


def _ignored_keys(environment: Folder, config: TaskToml) -> tuple[str, ...]:
    in_compose = read_compose_file(environment, config.environment.env).ignored()
    return (*config.unknown_keys(), *in_compose)
