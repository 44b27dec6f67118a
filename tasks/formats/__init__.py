"""Task formats. A new one is a module with the two functions of `TaskFormat`, and a line in `FORMATS`.

To be found outside its usual layouts, it must also be known to `search.py`.
"""

import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Protocol

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.formats import harbor, pa_bench, pawbench
from pawbench_mcp.tasks.formats.reading import BrokenTaskError, as_typed
from pawbench_mcp.tasks.formats.search import Search, search_for_tasks
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Problem, Task


class TaskFormat(Protocol):
    def find(self, root: Path) -> list[Path]:
        """List the tasks that lie in one of this format's usual places under `root`, in order."""
        ...

    def read(self, path: Path, blobs: Blobs) -> Task:
        """Read one task and store its files in `blobs`. Raises InputError if it cannot be run as written."""
        ...


# PawBench's comes last, since it takes any Markdown file for a task.
FORMATS: dict[str, TaskFormat] = {"harbor": harbor, "pa-bench": pa_bench, "pawbench": pawbench}

_TEMPLATE = re.compile(r"task0*[_-]template\.md", re.IGNORECASE)


def read_tasks(root: Path, blobs: Blobs) -> tuple[list[Task], list[Problem]]:
    """Read the tasks under `root`, and report a problem for each that is left out. This is thread-safe."""
    found = search_for_tasks(root)
    format_name, usual = _choose_format(root, found)
    paths = _paths_to_read(format_name, usual, found)

    tasks, problems = _read_each(FORMATS[format_name], paths, root, blobs)
    problems += _left_out(format_name, paths, found, root)
    if format_name != "pawbench":
        problems += _notes_among_tasks(root)
    for path, outer in found.nested.items():
        if path in paths:
            continue
        message = (
            f"This task lies inside the task {as_typed(outer.name)}, so it counts only as files of that one. "
            "Move it out, or add it as a suite of its own."
        )
        problems.append(Problem(file=_relative(path, root), message=message))
    for folder, cause in found.unsearched.items():
        message = f"This folder was not searched for tasks. {cause}"
        problems.append(Problem(file=_relative(folder, root), message=message))
    return tasks, problems


def _choose_format(root: Path, found: Search) -> tuple[str, list[Path]]:
    """Return the suite's format, and the tasks in that format's usual place. Raises InputError if it has none."""
    for name, task_format in FORMATS.items():
        usual = task_format.find(root)
        # A repository's notes must not hide the tasks in its other folders.
        are_notes = name == "pawbench" and found.tasks and not any(map(pawbench.looks_like_a_task, usual))
        if usual and not are_notes:
            return name, usual

    if found.tasks:
        return max(found.tasks, key=lambda name: len(found.tasks[name])), []
    if found.other_markdown:
        return "pawbench", []
    raise InputError(
        "No tasks were found there. Give a task's file, or a folder that holds Markdown tasks, folders with a "
        "task.toml or a task.md, or PA-bench scenarios. They may be in subfolders, but not in hidden ones."
    )


def _notes_among_tasks(root: Path) -> list[Problem]:
    """Name the Markdown files in `tasks/` that were taken for notes, since they may be broken tasks."""
    notes = [file for file in pawbench.find(root) if file.parent.name.lower() == "tasks"]
    names = [as_typed(file.name) for file in notes if not pawbench.looks_like_a_task(file)]
    if not names:
        return []
    message = (
        f"These files were taken for notes: {some_of(names, 10)}. A Markdown task starts with front matter, "
        "and has a '## Prompt' section."
    )
    return [Problem(file=_relative(notes[0].parent, root), message=message)]


def _paths_to_read(format_name: str, usual: list[Path], found: Search) -> list[Path]:
    """List the usual tasks, and then the format's others. If the usual ones are in `tasks/`, so must those be."""
    others = found.tasks.get(format_name, [])
    if format_name == "pawbench":
        others = [*others, *found.other_markdown]

    homes = {path.parent for path in usual}
    if homes and all(home.name.lower() == "tasks" for home in homes):
        others = [path for path in others if not homes.isdisjoint(path.parents)]

    known = set(map(os.path.realpath, usual))
    return [*usual, *sorted(path for path in others if os.path.realpath(path) not in known)]


def _left_out(format_name: str, paths: list[Path], found: Search, root: Path) -> list[Problem]:
    """Name the tasks that were found but not read, with one problem for each folder and format."""
    read = set(map(os.path.realpath, paths))
    groups: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for name, tasks in found.tasks.items():
        for path in tasks:
            if os.path.realpath(path) not in read:
                groups[path.parent, name].append(as_typed(path.name))

    problems: list[Problem] = []
    for (folder, name), names in sorted(groups.items()):
        cause = f"The suite's format is {format_name}, and this folder has tasks in the format {name}"
        if name == format_name:
            cause = f"The suite's tasks are those under {_relative(paths[0].parent, root)}/, and there are more here"
        message = f"{cause}: {some_of(names, 10)}. To run them, add them as a suite of their own."
        problems.append(Problem(file=_relative(folder, root), message=message))
    return problems


def _read_each(
    task_format: TaskFormat, paths: list[Path], root: Path, blobs: Blobs
) -> tuple[list[Task], list[Problem]]:
    base = Path(os.path.commonpath([path.parent for path in paths]))
    read: dict[Path, Task] = {}
    problems: dict[Path, Problem] = {}
    read_task = partial(harbor.read, datasets={}, suite=root) if task_format is harbor else task_format.read

    for path in paths:
        try:
            if path != root and _TEMPLATE.fullmatch(path.name):
                raise InputError("By its name, this is a template. If it is a task, rename it.")
            read[path] = read_task(path, blobs)
        except (InputError, PermissionError, FileNotFoundError) as error:
            line = error.line if isinstance(error, BrokenTaskError) else None
            problems[path] = Problem(file=_relative(path, base), line=line, message=str(error))

    tasks: dict[str, Task] = {}
    for path, task in _with_distinct_ids(read, base).items():
        file = _relative(path, base)
        first = tasks.setdefault(task.id.casefold(), task)
        if first is not task:
            message = f"The id {task.id} already belongs to {first.stem}. Rename one of the two."
            problems[path] = Problem(file=file, kind="duplicate_id", message=message)
        elif task.unsupported:
            problems[path] = Problem(file=file, kind="unsupported", message=task.why_unsupported)

    return list(tasks.values()), [problems[path] for path in paths if path in problems]


def _with_distinct_ids(tasks: dict[Path, Task], base: Path) -> dict[Path, Task]:
    """Put its folders before a task's id if a task in another folder has that id first: `ops/fix` is `ops-fix`."""
    own_ids = {task.id.casefold() for task in tasks.values()}
    first_folders: dict[str, Path] = {}
    distinct: dict[Path, Task] = {}

    for path, task in tasks.items():
        distinct[path] = task
        if first_folders.setdefault(task.id.casefold(), path.parent) == path.parent:
            continue

        folders = path.parent.relative_to(base).parts or (base.name,)
        new_id = "-".join([*map(as_typed, folders), task.id])
        if new_id.casefold() not in own_ids:  # Otherwise it is reported as a duplicate.
            declared_id = new_id if task.declared_id == task.stem else task.declared_id
            distinct[path] = task.model_copy(update={"id": new_id, "declared_id": declared_id})
    return distinct


def _relative(path: Path, folder: Path) -> str:
    return as_typed(path.relative_to(folder).as_posix())
