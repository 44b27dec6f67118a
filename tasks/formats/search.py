"""Search a whole folder for tasks, so that each one is either loaded or named as left out.

A format's own `find` knows only its usual layouts. This finds the tasks in category folders and anywhere else.
"""

import os
from collections import deque
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from pawbench_mcp.tasks.folders import TASK_DOCUMENT, is_task_document
from pawbench_mcp.tasks.formats import pa_bench, pawbench
from pawbench_mcp.tasks.formats.reading import as_saved

MAX_SEARCHED_FOLDERS = 100_000

_NEVER_SEARCHED = frozenset({"node_modules", "__pycache__", "__macosx", "site-packages"})
_HARBOR_FOLDERS = frozenset({"environment", "tests", "solution", "steps"})
_TASK_PARTS = _HARBOR_FOLDERS | {"verifier", "oracle"}
_TERMINAL_BENCH_FILES = frozenset({"dockerfile", "docker-compose.yaml", "run-tests.sh"})


@dataclass
class Search:
    tasks: dict[str, list[Path]] = field(default_factory=dict[str, list[Path]])
    """The paths that are clearly tasks, by the name of their format."""
    nested: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """The tasks that lie in another task's folder, each with that folder."""
    other_markdown: list[Path] = field(default_factory=list[Path])
    """Markdown files that do not look like tasks, but lie among some. They may be broken ones."""
    unsearched: dict[Path, str] = field(default_factory=dict[Path, str])
    """The folders that could not be searched, each with the cause and the fix."""


def search_for_tasks(root: Path) -> Search:
    """Search `root` and the folders below it. Hidden folders, and a task's environment, tests and solution, are not."""
    found = Search()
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


def _set_nested_apart(found: Search) -> None:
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


def _search_folder(folder: Path, found: Search) -> list[Path]:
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
