"""Search a whole folder for tasks, so that each one is either loaded or named as left out.

A format's own `find` knows only its usual layouts. This finds the tasks in category folders and anywhere else.
"""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from . import pa_bench, pawbench

MAX_SEARCHED_FOLDERS = 100_000

_NEVER_SEARCHED = frozenset({"node_modules", "__pycache__", "__macosx", "site-packages"})
_HARBOR_FOLDERS = frozenset({"environment", "tests", "solution", "steps"})


@dataclass
class Search:
    tasks: dict[str, list[Path]] = field(default_factory=dict[str, list[Path]])
    """The paths that are clearly tasks, by the name of their format."""
    other_markdown: list[Path] = field(default_factory=list[Path])
    """Markdown files that do not look like tasks, but lie among some. They may be broken ones."""
    unsearched: dict[Path, str] = field(default_factory=dict[Path, str])
    """The folders that could not be searched, each with the cause and the fix."""


def search_for_tasks(root: Path) -> Search:
    """Search `root` and the folders below it. Hidden folders and the insides of tasks are not searched."""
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
    return found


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
        return []

    markdown = [file for file in files if file.suffix.lower() == ".md"]
    tasks = list(filter(pawbench.looks_like_a_task, markdown))
    if tasks:
        found.tasks.setdefault("pawbench", []).extend(tasks)
    if tasks or folder.parent.name.lower() == "tasks":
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
    if "task.toml" in names or ("instruction.md" in names and has_harbor_folder):
        return "harbor"
    if len(names.intersection(pa_bench.FILES)) >= 2:
        return "pa-bench"
    return ""


def _is_new(folder: Path, followed: list[Path]) -> bool:
    """Whether a folder is not searched under another name. A link that passes is added to `followed`."""
    if not folder.is_symlink():
        return True
    target = folder.resolve()
    if any(target.is_relative_to(other) or other.is_relative_to(target) for other in followed):
        return False
    followed.append(target)
    return True
