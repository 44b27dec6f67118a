"""Where an accepted task's files go, and adding it to its stored suite."""

import shutil
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import version_of
from pawbench_mcp.store.suites import load_suite, save_suite
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.locks import async_file_lock
from pawbench_mcp.tasks.common.paths import exists, user_path
from pawbench_mcp.tasks.formats import pawbench
from pawbench_mcp.tasks.git import is_git_url
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.sources import BUNDLED, KNOWN_SOURCES


async def folder_of(context: ServerContext, name: str) -> Path:
    """Return the folder that holds a suite's `tasks/`. A new suite's is in the home folder. Raises InputError."""
    own = context.settings.home / "suites" / name
    suite = await load_suite(context.store, name)
    is_taken = name in BUNDLED or name in KNOWN_SOURCES or name in context.settings.sources
    if (not suite and not is_taken) or (suite and suite.source == str(own)):
        return own

    if suite and not is_taken and context.admission.may_write and not is_git_url(suite.source):
        folder = user_path(suite.source)
        folder = folder.parent if folder.name == "tasks" else folder
        is_markdown = all(task.checker in ("grade", "tests") for task in suite.tasks)
        if is_markdown and Path(suite.source).is_absolute() and any(folder.glob("tasks/*.md")):
            return folder
    raise InputError(
        f"Tasks cannot be added to the suite {name}, as it is not a folder of Markdown tasks that this server may "
        "change. Give a new name as suite."
    )


async def refuse_taken_id(
    context: ServerContext, name: str, folder: Path, task_id: str, replace: bool
) -> None:
    """Raise InputError if saving would overwrite what the caller has not asked to replace, or double an id."""
    suite = await load_suite(context.store, name)
    namesake = (
        next((task for task in suite.tasks if task.id.casefold() == task_id.casefold()), None)
        if suite
        else None
    )
    has_file = exists(folder / "tasks" / f"{task_id}.md")
    if namesake and (namesake.id, namesake.stem) != (task_id, task_id):
        raise InputError(
            f"The suite {name} has the task {namesake.id}, in {namesake.stem}.md. Give another id as task."
        )
    if (namesake or has_file or exists(folder / "assets" / task_id)) and not replace:
        raise InputError(
            f"The suite {name} has a task or assets named {task_id}. Give another id as task, or set replace, "
            "which also discards any edits to its files."
        )


async def save(context: ServerContext, name: str, folder: Path, written: Path, replace: bool) -> Path:
    """Copy a written task into the suite's folder, and store it. The suite's other tasks stay as they are stored."""
    task_id = written.stem
    async with async_file_lock(
        context.settings.home / "suites" / ".lock", "Waiting for another task", lambda _: None
    ):
        await refuse_taken_id(context, name, folder, task_id, replace)
        file = await to_thread.run_sync(_copy, written, folder)
        task = await to_thread.run_sync(pawbench.read, file, context.store.blobs)

        suite = await load_suite(context.store, name) or Suite(name=name, source=str(folder), tasks=())
        tasks: dict[str, Task] = {other.id: other for other in suite.tasks} | {task_id: task}
        ordered = tuple(sorted(tasks.values(), key=lambda each: f"{each.stem}.md"))
        await save_suite(
            context.store, suite.model_copy(update={"tasks": ordered, "version": version_of(ordered)})
        )
    return file


def _copy(written: Path, folder: Path) -> Path:
    """The copies are made beside their places first, so that a full disk leaves an earlier version whole."""
    task_id = written.stem
    assets, file = folder / "assets" / task_id, folder / "tasks" / written.name
    new_assets, new_file = assets.with_name(f".{task_id}.new"), file.with_name(f".{task_id}.new")
    shutil.rmtree(new_assets, ignore_errors=True)
    if exists(written_assets := written.parents[1] / "assets" / task_id):
        shutil.copytree(written_assets, new_assets)
    file.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(written, new_file)

    if exists(assets):
        shutil.rmtree(assets)
    if exists(new_assets):
        new_assets.rename(assets)
    return new_file.replace(file)
