"""Rank an agent's files, so that the judge sees what the task asked for before any scratch files."""

import re
from dataclasses import dataclass
from enum import IntEnum

from pawbench_mcp.tasks.model.files import Change, Tree, changes
from pawbench_mcp.tasks.model.task import Task

_CLUTTER = {".git", "node_modules", "__pycache__", ".pytest_cache", ".venv"}

# PawBench's checks also accept a file under these folders, as if it were at the top.
_FLATTENED = ("output/", "workspace/")


class Rank(IntEnum):
    NAMED = 0
    """The task gives its path."""
    OUTPUT = 1
    """It is in `output/`."""
    LIKELY = 2
    """The task gives its file name or its folder."""
    RELEVANT = 3
    """It came with the task, or the agent's final answer names it."""
    OTHER = 4
    CLUTTER = 5


@dataclass(frozen=True)
class ChangedFile:
    path: str
    change: Change
    rank: Rank

    @property
    def is_deliverable(self) -> bool:
        return self.rank <= Rank.LIKELY


def task_description(task: Task) -> str:
    """Join all that the judge is told about a task, and the user's later messages."""
    return "\n".join([task.written_messages, task.expected_behavior, task.rubric or task.criteria])


def ranked_changes(staged: Tree, snapshot: Tree, description: str, answer: str) -> list[ChangedFile]:
    """List the files that the agent added, changed or deleted, with the most important first."""
    files: list[ChangedFile] = []
    for path, change in changes(staged, snapshot).items():
        if change != "unchanged":
            files.append(ChangedFile(path, change, _rank(path, change, description, answer)))
    return sorted(files, key=lambda file: (file.rank, file.change == "deleted", file.path.count("/")))


def mentions(text: str, name: str) -> bool:
    """Whether `text` has this path or file name, other than as part of a longer name."""
    if name not in text:
        return False
    # ASCII boundaries, because Chinese puts no space between a word and a path.
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w/-]|\.\w)", text, re.ASCII))


def _rank(path: str, change: Change, description: str, answer: str) -> Rank:
    if any(mentions(description, path.removeprefix(folder)) for folder in ("", *_FLATTENED)):
        return Rank.NAMED
    if _CLUTTER.intersection(path.split("/")):
        return Rank.CLUTTER
    if path.startswith("output/"):
        return Rank.OUTPUT

    folder, _, name = path.rpartition("/")
    has_extension = "." in name  # A name without one may be an ordinary word.
    if has_extension and mentions(description, name):
        return Rank.LIKELY
    if folder and mentions(description, f"{folder}/"):
        return Rank.LIKELY
    if change != "added" or (has_extension and mentions(answer, name)):
        return Rank.RELEVANT
    return Rank.OTHER
