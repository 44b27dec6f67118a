"""Task formats. A new one is a module with the two functions of `TaskFormat`, and a line in `FORMATS`."""

from pathlib import Path
from typing import Protocol

from ..common.errors import InputError
from ..common.files import Blobs
from ..model import Problem, Task
from . import harbor, pa_bench, pawbench
from .broken import BrokenTaskError
from .spelling import as_typed


class TaskFormat(Protocol):
    def find(self, root: Path) -> list[Path]:
        """List the tasks of this format under `root`, in order. The list is empty for another format."""
        ...

    def read(self, path: Path, blobs: Blobs) -> Task:
        """Read one task and store its files in `blobs`. Raises InputError if it cannot be run as written."""
        ...


# PawBench's comes last, since it takes any Markdown file for a task.
FORMATS: dict[str, TaskFormat] = {"harbor": harbor, "pa-bench": pa_bench, "pawbench": pawbench}


def read_tasks(root: Path, blobs: Blobs) -> tuple[list[Task], list[Problem]]:
    """Read the tasks under `root`, and report a problem for each that cannot be read. This is thread-safe."""
    for task_format in FORMATS.values():
        if paths := task_format.find(root):
            return _read_each(task_format, paths, blobs)

    raise InputError(
        "No tasks were found there. Give a task's file, or a folder that holds Markdown tasks (directly, in "
        "tasks/ or in data/NAME/tasks/), folders with a task.toml (directly or in tasks/), or PA-bench scenarios "
        "(directly or in data/)."
    )


def _read_each(task_format: TaskFormat, paths: list[Path], blobs: Blobs) -> tuple[list[Task], list[Problem]]:
    tasks: dict[str, Task] = {}
    problems: list[Problem] = []

    for path in paths:
        try:
            task = task_format.read(path, blobs)
        except (InputError, PermissionError, FileNotFoundError) as error:
            line = error.line if isinstance(error, BrokenTaskError) else None
            problems.append(Problem(file=as_typed(path.name), line=line, message=str(error)))
            continue

        first = tasks.setdefault(task.id.casefold(), task)
        if first is not task:
            message = f"The id {task.id} already belongs to {first.stem}. Rename one of the two."
            problems.append(Problem(file=as_typed(path.name), kind="duplicate_id", message=message))
        elif task.unsupported:
            problems.append(
                Problem(file=as_typed(path.name), kind="unsupported", message=task.why_unsupported)
            )

    return list(tasks.values()), problems
