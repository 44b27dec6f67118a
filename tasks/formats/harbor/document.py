"""BenchFlow's layout, which SkillsBench uses: task.md, environment/, verifier/ and oracle/.

It is Harbor's under other names. The front matter of task.md stands for task.toml, and its text for instruction.md.
"""

import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, as_list, mapping, without_keys
from pawbench_mcp.tasks.folders import SKILL_FILE, TASK_DOCUMENT
from pawbench_mcp.tasks.formats.harbor.config import TaskToml
from pawbench_mcp.tasks.formats.harbor.folder import Folder, read_yaml
from pawbench_mcp.tasks.formats.reading import FRONT_MATTER, validated
from pawbench_mcp.tasks.model.files import Tree, file_entry, without
from pawbench_mcp.tasks.model.task import Task

SKILLS_DIR = "/skills"

_HEADING = r"##[ \t]+(prompt|user-persona|(?:role|scene):[\w.-]+)[ \t]*$"

_NEEDS_BY_KEY = {
    "agents": "several agents",
    "scenes": "scenes",
    "user": "BenchFlow's simulated user",
    "steps": "steps in a task.md",
    "profile": "a profile of settings",
    "profiles": "a profile of settings",
}
# These configure a kind of verifier that is refused, or BenchFlow's own guard against tampering.
_VERIFIER_KEYS_WITHOUT_EFFECT = ("judge", "memory", "hardening", "pytest_plugins")
# BenchFlow sets it, so a test.sh may count on it to install pytest.
_VERIFIER_ENV = {"PIP_BREAK_SYSTEM_PACKAGES": "1"}


@dataclass(frozen=True)
class Document:
    """A task.md, translated into Harbor's format."""

    folder: Folder
    """The task's files, under Harbor's names too."""
    config: TaskToml
    lacking: list[str]
    command: str
    """What verifier.md runs in place of a bare test.sh."""

    def applied_to(self, task: Task) -> Task:
        """Add what Harbor's format cannot say to the task that was read from the translation."""
        tests, solution, container = task.tests, task.solution_folder, task.container
        assert tests
        assert container
        if tests.files and self.folder.find("verifier"):
            tests = tests.model_copy(update={"folder": "/verifier"})
        tests = tests.model_copy(update={"command": self.command})
        if solution and self.folder.find("oracle"):
            solution = solution.model_copy(update={"folder": "/oracle"})

        skills = self.folder.below("environment/skills").tree
        if any(path.endswith(f"/{SKILL_FILE}") for path in skills):
            skills_dir = container.skills_dir or SKILLS_DIR
            container = container.model_copy(update={"skills": skills, "skills_dir": skills_dir})

        unsupported = tuple(dict.fromkeys([*self.lacking, *task.unsupported]))
        changes = {"tests": tests, "solution_folder": solution, "container": container}
        return task.model_copy(update=changes | {"unsupported": unsupported})


def read_document(task: Folder) -> Document:
    settings, body = _split(task, TASK_DOCUMENT)
    prompt, sections = _prompt(body)
    lacking = [f"the section '## {title}'" for title in sections]
    if task.below("prompts").tree:
        lacking.append("roles, scenes or a simulated user (the folder prompts/)")

    files = _under_harbors_names(task)
    tests = Folder(files, task.blobs).below("tests")
    translated = _as_task_toml(settings, lacking)
    command = _verifier_command(tests, lacking)
    if lacking and not tests.find("test.sh"):
        raise InputError(f"It needs what pawbench-mcp lacks: {', '.join(lacking)}. Grade it with a test.sh.")

    if prefix := mapping(settings.get("agent")).get("prompt_prefix"):
        prompt = f"{str(prefix).strip()}\n\n{prompt}"
    files["instruction.md"] = file_entry(task.blobs, prompt.encode(errors="replace"))
    config = validated(TaskToml, translated, TASK_DOCUMENT)
    return Document(Folder(files, task.blobs), config, lacking, command)


@contextmanager
def in_the_documents_terms() -> Generator[None]:
    """Make an error about the translation name the files that the author wrote."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"task\.toml|instruction\.md", TASK_DOCUMENT, str(error))
        message = re.sub(r"(?<![\w/])tests/", "verifier/", message)
        raise InputError(re.sub(r"(?<![\w/])solution/", "oracle/", message)) from None


def _split(folder: Folder, name: str) -> tuple[Json, str]:
    """Return a file's front matter, and the text after it."""
    text = folder.text(name)
    found = FRONT_MATTER.match(text)
    if not found:
        raise InputError(f"{name} has no front matter. Start it with YAML between two '---' lines.")
    settings = read_yaml(found[1], f"The front matter of {name}")
    if settings and not mapping(settings):
        raise InputError(f"The front matter of {name} has no keys. Write it as lines of 'key: value'.")
    return mapping(settings), text[found.end() :]


def _prompt(body: str) -> tuple[str, list[str]]:
    """Return the section `## prompt`, or else the text above any section, and the titles of the other sections."""
    above, *parts = re.split(f"(?im)^{_HEADING}", body)
    titles = [title.lower() for title in parts[::2]]
    if titles.count("prompt") > 1:
        raise InputError(f"{TASK_DOCUMENT} has two '## prompt' headings. Put a backslash before the second.")
    sections = dict(zip(titles, parts[1::2], strict=True))
    prompt = sections.pop("prompt", above).strip()
    if not prompt:
        raise InputError(
            f"{TASK_DOCUMENT} has no prompt. Say below its front matter what the agent is to do."
        )
    return re.sub(rf"(?im)^\\(?={_HEADING})", "", prompt), list(sections)


def _under_harbors_names(task: Folder) -> Tree:
    """As in BenchFlow, verifier/ and oracle/ replace any tests/ and solution/."""
    files = without(task.tree, lambda path: path.lower() == "instruction.md")
    for own, harbors in (("verifier", "tests"), ("oracle", "solution")):
        if task.find(own):
            files = without(files, task.find(harbors).__eq__)
            files |= {f"{harbors}/{path}": entry for path, entry in task.below(own).tree.items()}
    return files


def _as_task_toml(written: Json, lacking: list[str]) -> Json:
    """Translate the front matter, and add what it asks for and we lack to `lacking`."""
    settings = _renamed(written, sandbox="environment", oracle="solution")
    for key, need in _NEEDS_BY_KEY.items():
        if settings.pop(key, None):
            lacking.append(f"{need} (the key {key})")
    for key, usual in (("verifier", "verifier"), ("solution", "oracle")):
        path = settings.get(key)
        if isinstance(path, str) and settings.pop(key).removeprefix("./").rstrip("/") != usual:
            raise InputError(f"In {TASK_DOCUMENT}, the {usual} is in {path}. Move it to {usual}/.")

    environment = _environment(_table(settings, "environment"), lacking)
    if image := settings.pop("image", None):
        environment.setdefault("docker_image", image)
    return settings | {
        "task": {"name": settings.get("name")} | _table(settings, "task"),
        "agent": without_keys(_table(settings, "agent"), "prompt_prefix"),
        "environment": environment,
        "verifier": _verifier(_table(settings, "verifier"), lacking),
    }


def _environment(written: Json, lacking: list[str]) -> Json:
    table = _renamed(written, image="docker_image")
    if table.pop("setup_commands", None):
        lacking.append("commands before the agent starts (the key setup_commands)")
    if table.get("network_mode") == "denylist":
        lacking.append("a list of blocked hosts (network_mode: denylist)")
        table["network_mode"] = "no-network"
    return without_keys(table, "blocked_urls", "blocked_hosts")


def _verifier(written: Json, lacking: list[str]) -> Json:
    table = _renamed(written, sandbox="environment", sandbox_mode="environment_mode")
    if (kind := table.pop("type", "test-script")) != "test-script":
        lacking.append(f"a verifier of the type {kind}")
    if (service := table.pop("service", "main")) != "main":
        lacking.append(f"a verifier that runs in the service {service}")
    bounds = ", ".join(map(str, as_list(table.pop("reward_range", None) or [0, 1])))
    if not re.fullmatch(r"0(\.0*)?, 1(\.0*)?", bounds):
        lacking.append(f"rewards in the range [{bounds}]")

    if table.get("environment"):
        table["environment"] = _environment(_table(table, "environment"), lacking)
    table["env"] = _VERIFIER_ENV | _table(table, "env")
    return without_keys(table, *_VERIFIER_KEYS_WITHOUT_EFFECT)


def _verifier_command(tests: Folder, lacking: list[str]) -> str:
    """Return the command of the strategy that verifier.md selects, if there is that file."""
    if not tests.find("verifier.md"):
        return ""
    verifier = mapping(_split(tests, "verifier.md")[0].get("verifier"))
    strategies = mapping(verifier.get("strategies"))
    chosen = verifier.get("default_strategy") or next(iter(strategies), "")
    strategy = mapping(strategies.get(str(chosen)))

    command = str(strategy.get("command") or "")
    if strategy.get("type") != "script" or "test.sh" not in command:
        lacking.append(f"a verifier other than test.sh (the strategy {strategy.get('type')} in verifier.md)")
    if mapping(verifier.get("outputs")).get("aggregate_policy"):
        lacking.append("a rule that combines rewards (aggregate_policy in verifier.md)")
    return command


def _table(settings: Json, key: str) -> Json:
    table = settings.get(key)
    if table and not mapping(table):
        raise InputError(f"In {TASK_DOCUMENT}, {key} has no keys. Write it as a mapping.")
    return mapping(table)


def _renamed(table: Json, **names: str) -> Json:
    for own, harbors in names.items():
        if own in table and harbors in table:
            raise InputError(
                f"{TASK_DOCUMENT} has both {own} and {harbors}, which mean the same. Remove one."
            )
    return {names.get(key, key): value for key, value in table.items()}
