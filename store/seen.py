"""The one record of what callers have been shown of each task.

It decides whether an attempt saw the grading or is a retry, and whether a test task is held out for a variant.
"""

import time
from collections.abc import Collection, Iterable
from typing import Literal, get_args

from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.suites import load_task_by_id
from pawbench_mcp.tasks.slices import split_of

TaskPart = Literal["prompt", "work", "grading", "feedback"]
"""`work` is a cell's trace, files, checks or findings. `feedback` is the grade of the caller's own work."""


async def note_seen(store: Store, suite: str, task: str, part: TaskPart) -> None:
    """Record the first time only. A `dev` task's prompt and cells are there to be read, so they need no record."""
    if part in ("prompt", "work") and split_of(task) == "dev":
        return
    if not await store.rows("SELECT 1 FROM seen WHERE (task, suite, part) = (?, ?, ?)", [task, suite, part]):
        await store.execute(
            "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)", [task, suite, part, time.time()]
        )


async def note_work_seen(store: Store, cell_ids: Iterable[str]) -> None:
    found = await store.rows(
        """SELECT DISTINCT suite, task FROM cells JOIN runs ON runs.id = run_id
           WHERE cells.id IN (SELECT value FROM json_each(?))""",
        [json_list(cell_ids)],
    )
    for suite, task in found:
        await note_seen(store, suite, task, "work")


async def first_seen(
    store: Store, suite: str, tasks: Iterable[str], parts: Collection[TaskPart] = get_args(TaskPart)
) -> dict[str, float]:
    """Return when any of these parts was first shown, for each of the tasks of which one was.

    A task of another suite is the same task if it has the same id and prompt, as in a suite that was added twice.
    """
    found = await store.rows(
        """SELECT task, suite, min(seen_at) FROM seen
           WHERE task IN (SELECT value FROM json_each(?)) AND part IN (SELECT value FROM json_each(?))
           GROUP BY task, suite ORDER BY 3""",
        [json_list(tasks), json_list(parts)],
    )
    times: dict[str, float] = {}
    for task, seen_in, seen_at in found:
        if seen_in != suite:
            ours, theirs = [await load_task_by_id(store, name, task) for name in (suite, seen_in)]
            if not (ours and theirs and ours.prompt == theirs.prompt):
                continue
        times.setdefault(task, seen_at)
    return times
