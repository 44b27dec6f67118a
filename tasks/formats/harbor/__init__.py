"""Harbor's format: a folder with instruction.md, task.toml, environment/, tests/ and solution/.

A task in BenchFlow's layout, which has a task.md, is translated into that.
"""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.common.json_values import as_list
from pawbench_mcp.tasks.folders import TASK_DOCUMENT, SkillCopier, is_task_document, read_folder
from pawbench_mcp.tasks.formats.harbor.compose import read_compose_file
from pawbench_mcp.tasks.formats.harbor.config import TaskToml
from pawbench_mcp.tasks.formats.harbor.conversation import read_conversation, without_the_users_files
from pawbench_mcp.tasks.formats.harbor.dataset import AGENT_USER, Dataset, Datasets, find_dataset
from pawbench_mcp.tasks.formats.harbor.document import in_the_documents_terms, read_document
from pawbench_mcp.tasks.formats.harbor.environment import defines_an_image, read_container, read_healthcheck
from pawbench_mcp.tasks.formats.harbor.folder import Folder
from pawbench_mcp.tasks.formats.harbor.verifier import read_tests
from pawbench_mcp.tasks.formats.reading import WRONG_SOLUTIONS, as_saved, as_typed, read_wrong_solutions
from pawbench_mcp.tasks.model.container import MAIN_SERVICE, Container, Solution, TaskStep
from pawbench_mcp.tasks.model.files import Blobs, Tree, overlay, without
from pawbench_mcp.tasks.model.task import Labels, Task, Turn

_COMPLEXITY = {"easy": "L1", "medium": "L2", "middle": "L2", "hard": "L3"}
_TERMINAL_BENCH_PROMPT = re.compile(r"^(instruction|descriptions):", re.MULTILINE)
_TEMPLATE_FOLDER = re.compile(r"(task[_-])?templates?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{+ ?\w{1,60} ?\}+")


def find(root: Path) -> list[Path]:
    """List the task folders. A sibling with only instruction.md counts too, so that its fault is reported."""
    if _is_task(root):
        return [root]
    for pattern in ("tasks/*/", "*/", "*/tasks/*/", "*/*/"):
        folders = sorted(filter(Path.is_dir, root.glob(pattern)))
        if any(map(_is_task, folders)):
            return [path for path in folders if _is_task(path) or "instruction.md" in _file_names(path)]
    return []


def stated_version(root: Path, blobs: Blobs) -> str:
    """Return the version in the dataset.toml under `root`, or an empty string if there is none."""
    tasks = find(root)
    if tasks and (dataset := find_dataset(tasks[0], blobs)):
        return dataset.declared.dataset.version
    return ""


def read(path: Path, blobs: Blobs, datasets: Datasets | None = None, suite: Path | None = None) -> Task:
    """Read one task. `suite` is the folder that the user gave, within which its skills may be links."""
    folder = Folder(_read_files(path, suite or path, blobs), blobs)
    dataset = find_dataset(path, blobs, datasets)

    is_harbors = folder.find("task.toml") and folder.find("tests", "steps")
    if not is_harbors and _has_document(path):
        document = read_document(folder)
        with in_the_documents_terms():
            return document.applied_to(_read_task(path, document.folder, document.config, dataset))
    _refuse_lookalikes(path, folder)
    return _read_task(path, folder, folder.toml("task.toml", TaskToml), dataset)


def _is_task(folder: Path) -> bool:
    names = _file_names(folder)
    return "task.toml" in names or (TASK_DOCUMENT in names and _has_document(folder))


def _has_document(folder: Path) -> bool:
    return is_task_document(as_saved(folder, TASK_DOCUMENT))


def _file_names(folder: Path) -> set[str]:
    return {file.name.lower() for file in folder.glob("*.*")}


def _refuse_lookalikes(path: Path, folder: Folder) -> None:
    """Give the real cause for a folder that only resembles a Harbor task."""
    if folder.find("task.yaml") and not folder.find("task.toml"):
        if _TERMINAL_BENCH_PROMPT.search(folder.shown("task.yaml")):
            raise InputError(
                "It is in the format of Terminal-Bench 1, with a task.yaml, which is not read. "
                "Convert it with `harbor task migrate -i FOLDER -o NEW`, and add NEW."
            )
        raise InputError(
            "There is no task.toml, and task.yaml is not read. Write the task in Harbor's format."
        )

    is_named_template = _TEMPLATE_FOLDER.fullmatch(path.name) and folder.find("instruction.md")
    if is_named_template and (blank := _PLACEHOLDER.search(folder.shown("instruction.md"))):
        raise InputError(
            f"By its name and the {blank[0]} in it, this is a template. If it is a task, rename it."
        )


def _read_files(path: Path, suite: Path, blobs: Blobs) -> Tree:
    # Wrong solutions must stay out of a build context and a plug-in's files, which are part of the task's hash.
    files = without(read_folder(path, blobs), lambda file: file.lower() == WRONG_SOLUTIONS)
    copier = SkillCopier(suite if path.resolve().is_relative_to(suite.resolve()) else path, blobs)
    files = copier.copy_into(files, path, works=partial(_works_in_a_container, task=path))
    if copier.secret_files:
        raise InputError(
            f"A skill's link leads to files that may hold secrets: {some_of(copier.secret_files, 5)}. "
            "Remove them, or put a copy of the skill in the link's place."
        )
    return files


def _works_in_a_container(link: Path, task: Path) -> bool:
    """Whether a link stays among the files that are copied with it, or means a path that only the container has."""
    if link.readlink().is_absolute():
        return not os.path.lexists(link.readlink())

    inside = [folder for folder in link.parents if folder.is_relative_to(task) and folder != task] or [task]
    skills = [folder for folder in inside if folder.name == "skills"]
    copied_with = skills[0] if skills else inside[-1]
    return Path(os.path.realpath(link)).is_relative_to(copied_with.resolve())


def _read_task(path: Path, folder: Folder, config: TaskToml, dataset: Dataset | None) -> Task:
    name, blobs = as_typed(path.name), folder.blobs
    conversation, persona = read_conversation(folder)
    if conversation:
        folder = without_the_users_files(folder)
    steps, step_turns, lacking_in_steps = _read_steps(name, folder, config, dataset)
    turns = tuple(step_turns) or conversation
    phases = [config.during(step) for step in config.steps] or [config]

    host_rules = [phase.agents_host_rules for phase in phases]
    container, lacking = read_container(folder, "environment", config.environment, host_rules)
    _check_service_names(phases, container)
    has_network = container.network and any(rules.agent for rules in host_rules)

    if steps:
        tests, solution = steps[-1].tests, None
        test_files = [step.tests.files for step in steps]
        solutions = [turn.solution_folder for turn in step_turns]
        lacking += lacking_in_steps
        if conversation:
            lacking.append("steps together with a conversation")
    else:
        tests, lacking_in_tests = read_tests(name, folder, config, dataset)
        solution = _read_solution(folder, config)
        test_files, solutions = [folder.below("tests").tree], [solution]
        lacking += lacking_in_tests

    new_user = AGENT_USER if dataset and dataset.rules else ""
    environment = folder.below("environment")
    has_skills = bool(container.skills_dir) or any(file.endswith("/SKILL.md") for file in environment.tree)
    ignored_in_compose = read_compose_file(environment, config.environment.env).ignored()
    solution_files = [found.files for found in solutions if found]

    return Task(
        id=name,
        name=config.task.name or name,
        stem=name,
        declared_id=config.task.name or name,
        labels=_read_labels(config, dataset, has_network=has_network, has_skills=has_skills),
        prompt=turns[0].message if turns else folder.instruction(),
        turns=turns,
        persona=persona,
        timeout_seconds=sum(phase.agent.timeout_sec for phase in phases),
        files={} if defines_an_image(environment) else environment.tree,
        container=container.model_copy(update={"new_user": new_user}),
        user=new_user or phases[0].agent.user,
        unsupported=tuple(dict.fromkeys(lacking)),
        checker="reward",
        checks="" if tests.plugin else _shown("test.sh", test_files, blobs),
        tests=tests,
        solution=_shown("solve.sh", solution_files, blobs) if all(solutions) else "",
        solution_folder=solution,
        wrong_solutions=read_wrong_solutions(path),
        steps=tuple(steps),
        step_scoring=config.multi_step_reward_strategy if steps else "mean",
        ignored_keys=(*config.unknown_keys(), *ignored_in_compose),
    )


def _read_steps(
    name: str, task: Folder, config: TaskToml, dataset: Dataset | None
) -> tuple[list[TaskStep], list[Turn], list[str]]:
    """Return a task's steps, their turns, and the unsupported features that they use.

    Each step has a folder in steps/, whose files are laid over the task's own.
    """
    if len({table.name.casefold() for table in config.steps}) < len(config.steps):
        raise InputError("In task.toml, two steps have the same name. Rename one of them.")

    steps: list[TaskStep] = []
    turns: list[Turn] = []
    lacking: list[str] = []
    users: set[str] = set()
    for table in config.steps:
        folder = task.below(f"steps/{table.name}")
        settings = config.during(table)
        try:
            tests, lacking_in_tests = read_tests(name, _with_the_steps_tests(task, folder), settings, dataset)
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
            new_session=not (table.inherit_prior_session and turns),
            seconds=settings.agent.timeout_sec,
            solution_folder=_read_solution(folder, config) or _read_solution(task, config),
        )
        steps.append(step)
        turns.append(turn)
        lacking += lacking_in_tests
        users.add(settings.agent.user)

    if len(users) > 1:
        lacking.append("steps in which the agent is a different user")
    return steps, turns, lacking


def _with_the_steps_tests(task: Folder, step: Folder) -> Folder:
    """Return the task's folder with the step's tests laid over tests/. Tests with an image of their own replace it."""
    own = step.below("tests")
    tests = own.runnable("test.sh")
    if not defines_an_image(own):
        tests = overlay(task.below("tests").runnable("test.sh"), tests)

    others = without(task.tree, lambda path: path.lower() == "tests")
    return Folder(others | {f"tests/{path}": entry for path, entry in tests.items()}, task.blobs)


def _read_solution(folder: Folder, config: TaskToml) -> Solution | None:
    """Read the solution/ of a task or of a step."""
    solution = folder.below("solution")
    if not solution.find("solve.sh"):
        return None
    return Solution(files=solution.runnable("solve.sh"), env=config.solution.env)


def _read_labels(config: TaskToml, dataset: Dataset | None, *, has_network: bool, has_skills: bool) -> Labels:
    """Derive labels from a task's free-form `[metadata]`."""
    metadata = config.metadata
    capabilities = list(_values(metadata, "capabilities"))
    if has_skills:
        capabilities.append("Skill_Use")

    difficulty = _first_value(metadata, "complexity", "difficulty")
    source = _first_value(metadata, "source")
    subset = _first_value(metadata, "subset")
    if dataset:
        source = source or dataset.name
        if dataset.rules:
            subset = dataset.rules.subset

    return Labels(
        scenario=_first_value(metadata, "scenario", "domain"),
        capabilities=tuple(dict.fromkeys(capabilities)),
        complexity=_COMPLEXITY.get(difficulty.lower(), difficulty.upper()),
        modality=_first_value(metadata, "modality").lower() or "text",
        environment="open" if has_network else "closed",
        source=source,
        category=_first_value(metadata, "category"),
        subcategory=_first_value(metadata, "subcategory"),
        subset=subset,
        tags=_values(metadata, "tags") or config.task.keywords,
    )


def _values(metadata: dict[str, object], key: str) -> tuple[str, ...]:
    """Return the non-empty strings under a key, which may hold one value or a list."""
    items = as_list(metadata.get(key))
    return tuple(item.strip() for item in items if isinstance(item, str) and item.strip())


def _first_value(metadata: dict[str, object], *keys: str) -> str:
    for key in keys:
        values = _values(metadata, key)
        if values:
            return values[0]
    return ""


def _shown(script: str, trees: Sequence[Tree], blobs: Blobs) -> str:
    """Return the text of the script in each tree that has it, one after another."""
    texts: list[str] = []
    for tree in trees:
        folder = Folder(tree, blobs)
        if folder.find(script):
            texts.append(folder.shown(script))
    return "\n".join(texts)


def _check_service_names(phases: Sequence[TaskToml], container: Container) -> None:
    names = [MAIN_SERVICE, *(service.name for service in container.services)]
    for config in phases:
        for table in (*config.artifacts, *config.verifier.collect):
            if table.service not in names:
                raise unknown("service in task.toml:", table.service, names)
