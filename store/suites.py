"""Suites, and every version of their tasks."""

import json
from collections.abc import Iterable

from ..tasks.model import Labels, Problem, Suite, Task
from ..tasks.slices import TaskLabels
from .database import Store, Transaction, rows

BUNDLE_SOURCE = "a bundle"
"""The source of a suite that came in a bundle."""


async def save_suite(store: Store, suite: Suite) -> None:
    """Add the suite, or put it in the place of the one with its name."""
    problems = json.dumps([problem.model_dump() for problem in suite.problems])
    async with store.transaction() as transaction:
        await save_tasks(transaction, suite.tasks)
        # Wrong solutions are no part of a task's hash, so a stored version may need its definition renewed.
        await transaction.executemany(
            "UPDATE tasks SET definition = ?1 WHERE hash = ?2 AND definition != ?1",
            [(task.model_dump_json(exclude_defaults=True), task.hash) for task in suite.tasks],
        )
        await transaction.execute("DELETE FROM suites WHERE name = ?", [suite.name])
        await transaction.execute(
            "INSERT INTO suites VALUES (?, ?, ?, ?)", [suite.name, suite.source, suite.version, problems]
        )
        await transaction.executemany(
            "INSERT INTO suite_tasks VALUES (?, ?, ?)",
            [(suite.name, position, task.hash) for position, task in enumerate(suite.tasks)],
        )


async def save_tasks(transaction: Transaction, tasks: Iterable[Task]) -> None:
    await transaction.executemany(
        "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)",
        [
            (task.hash, task.labels.model_dump_json(), task.model_dump_json(exclude_defaults=True))
            for task in tasks
        ],
    )


async def load_suite(store: Store, name: str) -> Suite | None:
    found = await store.rows(
        """SELECT suites.*, definition FROM suites JOIN suite_tasks ON suite = name JOIN tasks USING (hash)
           WHERE name = ? ORDER BY position""",
        [name],
    )
    if not found:
        return None
    return Suite(
        name=name,
        source=found[0]["source"],
        version=found[0]["version"],
        tasks=tuple(Task.model_validate_json(row["definition"]) for row in found),
        problems=tuple(Problem(**problem) for problem in json.loads(found[0]["problems"])),
    )


async def load_source(store: Store, name: str) -> str | None:
    found = await store.rows("SELECT source FROM suites WHERE name = ?", [name])
    return found[0][0] if found else None


async def suite_sizes(store: Store) -> dict[str, int]:
    return {
        row[0]: row[1] for row in await store.rows("SELECT suite, count(*) FROM suite_tasks GROUP BY suite")
    }


async def load_task(store: Store, task_hash: str) -> Task:
    [row] = await store.rows("SELECT definition FROM tasks WHERE hash = ?", [task_hash])
    return Task.model_validate_json(row["definition"])


async def read_task(transaction: Transaction, task_hash: str) -> Task:
    [row] = await rows(transaction, "SELECT definition FROM tasks WHERE hash = ?", [task_hash])
    return Task.model_validate_json(row["definition"])


async def load_labels(store: Store, task_hashes: Iterable[str]) -> dict[str, Labels]:
    """Load each task's labels, with its id, by the task's hash."""
    found = await store.rows(
        """SELECT hash, json_set(labels, '$.task', json_extract(definition, '$.id')) FROM tasks
           WHERE hash IN (SELECT value FROM json_each(?))""",
        [json.dumps(list(set(task_hashes)))],
    )
    return {task_hash: TaskLabels.model_validate_json(labels) for task_hash, labels in found}
