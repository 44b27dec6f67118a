"""Writing a task as files in PawBench's format, for people to edit and commit."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import yaml

from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.folders import LITTER, write_folder
from pawbench_mcp.tasks.formats import pawbench
from pawbench_mcp.tasks.formats.front_matter import DeclaredLabels
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Task

_TOP_LEVEL_LABELS = ("category", "subcategory")

# Tools expect a repository, and some take the project's version from it.
_NEW_REPOSITORY = """\
git init --quiet --initial-branch=main
git config user.name Agent && git config user.email agent@example.com
git add --all --force && git commit --quiet --allow-empty --message "Initial commit" && git gc --quiet"""


@dataclass
class NewTask:
    """A task that has yet to be written. Its parts are filled in as they become known."""

    id: str = ""
    messages: list[str] = field(default_factory=list[str])
    files: Tree = field(default_factory=Tree)
    is_repository: bool = False
    """The workspace is to be a git repository, whose only commit holds the starting files."""
    timeout_seconds: int = 300
    labels: dict[str, Any] = field(default_factory=dict[str, Any])
    setup: str = ""
    checks: str = ""
    test_command: str = ""
    test_files: Tree = field(default_factory=Tree)
    fail_to_pass: list[str] = field(default_factory=list[str])
    pass_to_pass: list[str] = field(default_factory=list[str])
    rubric: str = ""
    solution: str = ""
    wrong_solutions: list[str] = field(default_factory=list[str])
    origin: str = ""
    """Where it comes from, as a note for people."""


def write_task(new: NewTask, suite: Path, blobs: Blobs) -> tuple[Path, Task]:
    """Write the task into an empty folder, and read it back. Raises InputError. Does blocking I/O."""
    for name, tree in (("workspace", new.files), ("tests", new.test_files)):
        write_folder(tree, blobs, suite / "assets" / new.id / name)
    file = suite / "tasks" / f"{new.id}.md"
    file.parent.mkdir(parents=True)
    file.write_text(_markdown(new), encoding="utf-8", errors="replace")

    task = pawbench.read(file, blobs)
    if task.id != new.id:
        raise InputError(f"A file named {file.name} would be the task {task.id}. Give the task another id.")
    if task.rubric != new.rubric.strip().replace("\r\n", "\n"):
        raise InputError(
            "The rubric has a heading that starts another section. Write its headings with '###'."
        )

    kept = task.files | task.answer_keys
    lost: list[str] = []
    for path, entry in new.files.items():
        if entry.kind == "file" and path not in kept and LITTER.isdisjoint(path.split("/")):
            lost.append(path)
    if lost:
        raise InputError(f"A task's folder cannot hold these files: {some_of(lost, 5)}. Rename them.")
    return file, task


def _markdown(new: NewTask) -> str:
    # A line such as `## Expected Behavior` in a bug report would end the section.
    is_plain = len(new.messages) == 1 and not re.search(
        r"(?m)^\s*(#|\*\*|__|```|~~~|--|==|<)", new.messages[0]
    )
    wrong = [f"### {number}\n\n{_code('bash', text)}" for number, text in enumerate(new.wrong_solutions, 1)]
    sections = {
        "Prompt": new.messages[0] if is_plain else "",
        "Automated Checks": _code("python", new.checks),
        "LLM Judge Rubric": new.rubric,
        "Reference Solution": _code("bash", new.solution),
        "Wrong Solutions": "\n\n".join(wrong),
        "Additional Notes": new.origin,
    }
    body = "".join(f"\n## {title}\n\n{text.strip()}\n" for title, text in sections.items() if text.strip())

    labels = dict(new.labels)
    for name in labels:
        if name not in (*DeclaredLabels.model_fields, *_TOP_LEVEL_LABELS):
            raise unknown("label", name, [*DeclaredLabels.model_fields, *_TOP_LEVEL_LABELS])
    setup = [*_link_commands(new.files), _NEW_REPOSITORY if new.is_repository else "", new.setup.strip()]
    front = {
        **{name: labels.pop(name, "") for name in _TOP_LEVEL_LABELS},
        "labels": labels,
        "timeout_seconds": new.timeout_seconds,
        "sessions": [] if is_plain else [{"prompt": message} for message in new.messages],
        "workspace_files": _whole_folder(f"{new.id}/workspace", new.files),
        "setup": "\n".join(filter(None, setup)),
        "test_command": "\n".join([*_link_commands(new.test_files), new.test_command.strip()]),
        "test_files": _whole_folder(f"{new.id}/tests", new.test_files),
        "fail_to_pass": new.fail_to_pass,
        "pass_to_pass": new.pass_to_pass,
    }
    stated = {key: value for key, value in front.items() if value}
    return f"---\n{yaml.dump(stated, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)}---\n{body}"


def _whole_folder(source: str, tree: Tree) -> list[dict[str, str]]:
    has_files = any(entry.kind == "file" for entry in tree.values())
    return [{"source": source, "dest": "."}] if has_files else []


def _link_commands(tree: Tree) -> list[str]:
    """A link among a suite's assets stands for a copy, so a project's own links are made by commands."""
    commands: list[str] = []
    for path, entry in tree.items():
        if entry.kind == "link":
            folder = shlex.quote(f"./{path.rpartition('/')[0]}")
            commands.append(f"mkdir -p {folder} && ln -sfn -- {shlex.join([entry.target, path])}")
    return commands


def _code(language: str, text: str) -> str:
    if not text.strip():
        return ""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Write a text of several lines as a block."""
        return cast(Any, super()).represent_scalar(tag, value, "|" if "\n" in value else style)
