"""Find and read all the tasks under a folder, so that each one is either loaded or named as left out.

A new format is a module with the two functions of `TaskFormat`, and a line in `FORMATS`. Its `find` knows only its
usual layouts. To be found in category folders and anywhere else, it must also be known to `_search_folder`.
A skill's evals are many to a file, so `skills` reads them all at once.
"""

import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.folders import SKILL_FILE, TASK_DOCUMENT, is_task_document
from pawbench_mcp.tasks.formats import harbor, pa_bench, pawbench, skills
from pawbench_mcp.tasks.formats.reading import BrokenTaskError, as_saved, as_typed
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Problem, Task

MAX_SEARCHED_FOLDERS = 100_000

_NEVER_SEARCHED = frozenset({"node_modules", "__pycache__", "__macosx", "site-packages"})
_HARBOR_FOLDERS = frozenset({"environment", "tests", "solution", "steps"})
_TASK_PARTS = _HARBOR_FOLDERS | {"verifier", "oracle"}
_TERMINAL_BENCH_FILES = frozenset({"dockerfile", "docker-compose.yaml", "run-tests.sh"})

_TEMPLATE = re.compile(r"task0*[_-]template\.md", re.IGNORECASE)


class TaskFormat(Protocol):
    def find(self, root: Path) -> list[Path]:
        """List the tasks that lie in one of this format's usual places under `root`, in order."""
        ...

    def read(self, path: Path, blobs: Blobs) -> Task:
        """Read one task and store its files in `blobs`. Raises InputError if it cannot be run as written."""
        ...


# PawBench's comes last, since it takes any Markdown file for a task.
FORMATS: dict[str, TaskFormat] = {"harbor": harbor, "pa-bench": pa_bench, "pawbench": pawbench}


def read_tasks(root: Path, blobs: Blobs) -> tuple[list[Task], list[Problem]]:
    """Read the tasks under `root`, and report a problem for each that is left out. This is thread-safe."""
    found = _search_for_tasks(root)
    if root.name == SKILL_FILE and root.is_file():
        raise InputError(f"A skill is the whole folder that holds its {SKILL_FILE}. Give {root.parent}.")
    if root.is_dir() and not _has_tasks_besides_skills(found) and (evals := skills.read_evals(root, blobs)):
        cases, faults = evals
        if cases or (faults and not found.tasks):
            return cases, faults
        if not found.tasks and not found.other_markdown:
            raise InputError(skills.NO_EVALS)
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
    for folder in found.skills:
        if (folder / "evals").is_dir() and not any(path.is_relative_to(folder) for path in paths):
            message = "This skill's evals are no part of this suite. To run them, add its folder as a suite."
            problems.append(Problem(file=_relative(folder, root), message=message))
    for folder, cause in found.unsearched.items():
        message = f"This folder was not searched for tasks. {cause}"
        problems.append(Problem(file=_relative(folder, root), message=message))
    return tasks, problems


@dataclass
class _Search:
    """What a search of a whole folder found."""

    tasks: dict[str, list[Path]] = field(default_factory=dict[str, list[Path]])
    """The paths that are clearly tasks, by the name of their format."""
    nested: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """The tasks that lie in another task's folder, each with that folder."""
    other_markdown: list[Path] = field(default_factory=list[Path])
    """Markdown files that do not look like tasks, but lie among some. They may be broken ones."""
    skills: list[Path] = field(default_factory=list[Path])
    unsearched: dict[Path, str] = field(default_factory=dict[Path, str])
    """The folders that could not be searched, each with the cause and the fix."""


def _search_for_tasks(root: Path) -> _Search:
    """Search `root` and the folders below it. Hidden folders, and a task's environment, tests and solution, are not."""
    found = _Search()
    waiting = deque([root] if root.is_dir() else [])
    followed: list[Path] = [root.resolve()]

    for _ in range(MAX_SEARCHED_FOLDERS):
        if not waiting:
            break
        folder = waiting.popleft()
        try:
            subfolders = _search_folder(folder, found)
        except OSError as error:
            found.unsearched[folder] = f"{error.strerror}. Make it readable, or move it out of the suite."
            continue
        waiting.extend(subfolder for subfolder in subfolders if _is_new(subfolder, followed))

    if waiting:
        found.unsearched[waiting[0]] = (
            f"The search stops after {MAX_SEARCHED_FOLDERS} folders, and {len(waiting)} were left. "
            "Add only the folder that holds the tasks."
        )
    _set_nested_apart(found)
    return found


def _has_tasks_besides_skills(found: _Search) -> bool:
    """A skill's own documents and fixtures may resemble tasks."""
    folders = set(found.skills)
    return any(folders.isdisjoint(path.parents) for path in chain(*found.tasks.values()))


def _set_nested_apart(found: _Search) -> None:
    """A folder without a task's main file may be a repository that only resembles a task, so it hides nothing."""
    whole: set[Path] = set()
    for path in chain(*found.tasks.values()):
        if any(as_saved(path, name).is_file() for name in ("task.toml", TASK_DOCUMENT, "task.json")):
            whole.add(path)

    for name, paths in list(found.tasks.items()):
        for path in paths:
            if outer := whole.intersection(path.parents):
                found.nested[path] = min(outer)
        found.tasks[name] = [path for path in paths if path not in found.nested]
        if not found.tasks[name]:
            del found.tasks[name]
    found.other_markdown = [file for file in found.other_markdown if whole.isdisjoint(file.parents)]


def _search_folder(folder: Path, found: _Search) -> list[Path]:
    """Add the folder, or its Markdown files, to `found`. Return the subfolders that may hold more tasks."""
    files: list[Path] = []
    subfolders: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _NEVER_SEARCHED:
            continue
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a link that cannot be followed
            subfolders.append(path)
        else:
            files.append(path)

    if folder / SKILL_FILE in files:
        found.skills.append(folder)
    if task_format := _format_of_folder(files, subfolders):
        found.tasks.setdefault(task_format, []).append(folder)
        return [subfolder for subfolder in subfolders if subfolder.name.lower() not in _TASK_PARTS]

    markdown = [file for file in files if file.suffix.lower() == ".md"]
    tasks = list(filter(pawbench.looks_like_a_task, markdown))
    if tasks:
        found.tasks.setdefault("pawbench", []).extend(tasks)
    if tasks or "tasks" in (folder.name.lower(), folder.parent.name.lower()):
        others = set(markdown).difference(tasks)
        found.other_markdown += [file for file in sorted(others) if not pawbench.is_documentation(file)]

    # Beside tasks, `assets` holds their files, some of which may be about tasks. Elsewhere it may be a category.
    if tasks or any(subfolder.name.lower() == "tasks" for subfolder in subfolders):
        return [subfolder for subfolder in subfolders if subfolder.name.lower() != "assets"]
    return subfolders


def _format_of_folder(files: list[Path], subfolders: list[Path]) -> str:
    """Name the format in which a folder with these contents is one task, even an incomplete one."""
    names = {file.name.lower() for file in files}
    has_harbor_folder = any(folder.name.lower() in _HARBOR_FOLDERS for folder in subfolders)
    if "task.toml" in names or any(map(is_task_document, files)):
        return "harbor"
    if len(names.intersection(pa_bench.FILES)) >= 2:
        return "pa-bench"

    # Harbor's reader says what these lack. A folder that has tasks/ is a repository, and only resembles them.
    is_incomplete = "instruction.md" in names and has_harbor_folder
    is_terminal_bench = "task.yaml" in names and bool(names & _TERMINAL_BENCH_FILES)
    is_repository = any(folder.name.lower() == "tasks" for folder in subfolders)
    return "harbor" if (is_incomplete or is_terminal_bench) and not is_repository else ""


def _is_new(folder: Path, followed: list[Path]) -> bool:
    """Whether a folder is not searched under another name. A link that passes is added to `followed`."""
    if not folder.is_symlink():
        return True
    target = folder.resolve()
    if any(target.is_relative_to(other) or other.is_relative_to(target) for other in followed):
        return False
    followed.append(target)
    return True


def _choose_format(root: Path, found: _Search) -> tuple[str, list[Path]]:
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
    if root.name == "evals":
        raise InputError("These may be a skill's evals. Give the folder that holds both them and the skill.")
    raise InputError(
        "No tasks were found there. Give a task's file, or a folder that holds Markdown tasks, folders with a "
        "task.toml or a task.md, PA-bench scenarios, or a skill with its evals. They may be in subfolders, but not "
        "in hidden ones."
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


def _paths_to_read(format_name: str, usual: list[Path], found: _Search) -> list[Path]:
    """List the usual tasks, and then the format's others. If the usual ones are in `tasks/`, so must those be."""
    others = found.tasks.get(format_name, [])
    if format_name == "pawbench":
        others = [*others, *found.other_markdown]

    homes = {path.parent for path in usual}
    if homes and all(home.name.lower() == "tasks" for home in homes):
        others = [path for path in others if not homes.isdisjoint(path.parents)]

    known = set(map(os.path.realpath, usual))
    return [*usual, *sorted(path for path in others if os.path.realpath(path) not in known)]


def _left_out(format_name: str, paths: list[Path], found: _Search, root: Path) -> list[Problem]:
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
