"""Suites, and every version of their tasks."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from anyio import to_thread

from pawbench_mcp.store.database import Record, Row, Store, Transaction, insert_rows, json_list, rows
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Labels, Problem, Suite, Task, WrongSolution
from pawbench_mcp.tasks.slices import TaskLabels

SUITE_NAME = re.compile(r"\w[\w.-]{0,63}")
PROBE_SUITE = "harness checks"
"""The suite of `check_harness`. It is not listed, and the space keeps any other suite from having its name."""

BUNDLE_SOURCE = "a bundle"
"""The source of a suite that came in a bundle."""
JOBS_SOURCE = "Harbor jobs"
"""The source of a suite that consists of the tasks that imported jobs name."""

_TASK_ID = "iif(json_valid(definition), json_extract(definition, '$.id'), NULL)"
"""The expression that the index `tasks_by_id` holds."""


class SuiteHeader(NamedTuple):
    """What is known of a suite without reading its tasks."""

    name: str
    source: str
    revision: str
    """Changes whenever the suite is saved."""


class OwnFields(Frozen):
    """The fields of a task that its hash leaves out. Each suite that has the task keeps its own."""

    wrong_solutions: tuple[WrongSolution, ...] = ()
    ignored_keys: tuple[str, ...] = ()


def own_fields_of(tasks: Iterable[Task]) -> dict[str, str]:
    """Return each task's `OwnFields` as JSON, by its hash."""
    found: dict[str, str] = {}
    for task in tasks:
        own = OwnFields(wrong_solutions=task.wrong_solutions, ignored_keys=task.ignored_keys)
        found[task.hash] = own.model_dump_json(exclude_defaults=True)
    return found


async def save_suite(store: Store, suite: Suite) -> None:
    """Add the suite, or replace the one with its name."""
    tasks = await to_thread.run_sync(task_records, suite.tasks)
    own_fields = await to_thread.run_sync(own_fields_of, suite.tasks)
    problems = json.dumps([problem.model_dump() for problem in suite.problems])
    record = {"name": suite.name, "source": suite.source, "version": suite.version, "problems": problems}

    async with store.transaction() as transaction:
        # A cell's warnings name the ignored keys in the definition, which can change while the hash stays.
        renew = "ON CONFLICT DO UPDATE SET definition = excluded.definition WHERE definition != excluded.definition"
        await insert_rows(transaction, "tasks", tasks, on_conflict=renew)
        await write_suite(transaction, record, [task.hash for task in suite.tasks], own_fields)


async def write_suite(
    transaction: Transaction,
    record: Record,
    task_hashes: Sequence[str],
    own_fields: Mapping[str, str] | None = None,
) -> None:
    """Add a suite of tasks that are stored already, or replace the one with its name."""
    await transaction.execute("DELETE FROM suites WHERE name = ?", [record["name"]])
    await insert_rows(transaction, "suites", [record | {"revision": secrets.token_hex(8)}])
    members = [(task_hash, (own_fields or {}).get(task_hash)) for task_hash in task_hashes]
    await transaction.execute(
        """INSERT INTO suite_tasks
           SELECT ?, key, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)""",
        [record["name"], json.dumps(members)],
    )


def task_records(tasks: Iterable[Task]) -> list[Record]:
    """Make a row for each distinct task. Its wrong solutions are stored with its suite."""
    return [
        {
            "hash": task_hash,
            "labels": task.labels.model_dump_json(),
            "definition": task.model_dump_json(exclude_defaults=True, exclude={"wrong_solutions"}),
        }
        for task_hash, task in {task.hash: task for task in tasks}.items()
    ]


async def save_tasks(transaction: Transaction, tasks: Iterable[Task]) -> None:
    """Store those of the tasks that are new."""
    by_hash = {task.hash: task for task in tasks}
    new = await rows(
        transaction,
        "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT hash FROM tasks)",
        [json_list(by_hash)],
    )
    await insert_rows(transaction, "tasks", task_records(by_hash[row[0]] for row in new))


async def load_header(store: Store, name: str) -> SuiteHeader | None:
    found = await store.rows("SELECT name, source, revision FROM suites WHERE name = ?", [name])
    return SuiteHeader(*found[0]) if found else None


async def load_suite(store: Store, name: str) -> Suite | None:
    """One query reads the suite and its tasks, so that they belong together. Its first row is the suite's."""
    found = await store.rows(
        """SELECT -1 AS position, json_array(source, version, json(problems)), NULL FROM suites WHERE name = ?1
           UNION ALL SELECT position, definition, own_fields FROM suite_tasks JOIN tasks USING (hash) WHERE suite = ?1
           ORDER BY position""",
        [name],
    )
    if len(found) < 2:
        return None

    source, version, problems = json.loads(found[0][1])
    return Suite(
        name=name,
        source=source,
        version=version,
        tasks=tuple(await _parse_tasks(found[1:])),
        problems=tuple(Problem(**problem) for problem in problems),
    )


async def load_task_range(store: Store, suite: str, start: int, count: int) -> list[Task]:
    """Load up to `count` of a suite's tasks, after skipping the first `start`."""
    found = await store.rows(
        """SELECT definition, own_fields FROM (
               SELECT position, hash, own_fields FROM suite_tasks WHERE suite = ? ORDER BY position LIMIT ? OFFSET ?)
           JOIN tasks USING (hash) ORDER BY position""",
        [suite, count, start],
    )
    return await _parse_tasks(found)


async def load_task_by_id(store: Store, suite: str, task_id: str) -> Task | None:
    """Load the suite's task that has exactly this id."""
    found = await store.rows(
        f"""SELECT definition, own_fields
            FROM tasks CROSS JOIN suite_tasks INDEXED BY suite_tasks_by_task USING (hash)
            WHERE {_TASK_ID} = ? AND suite = ?""",
        [task_id, suite],
    )
    return _parse_task(*found[0]) if found else None


async def _parse_tasks(found: Sequence[Row]) -> list[Task]:
    """Parse the last two columns of each row."""
    return await to_thread.run_sync(lambda: [_parse_task(row[-2], row[-1]) for row in found])


def _parse_task(definition: str, own_fields: str | None) -> Task:
    task = Task.model_validate_json(definition)
    if own_fields is None:
        return task
    own = OwnFields.model_validate_json(own_fields)
    if (own.wrong_solutions, own.ignored_keys) == (task.wrong_solutions, task.ignored_keys):
        return task
    return task.model_copy(update=dict(own))


async def count_tasks(store: Store, suite: str) -> int:
    """Positions have no gaps, so the first and the last give the count."""
    [[count]] = await store.rows(
        """SELECT (SELECT max(position) FROM suite_tasks WHERE suite = ?1)
                - (SELECT min(position) FROM suite_tasks WHERE suite = ?1) + 1""",
        [suite],
    )
    return count or 0


async def suite_sizes(store: Store) -> dict[str, int]:
    """Count the tasks of each suite that has any."""
    names = [
        row[0]
        for row in await store.rows("SELECT name FROM suites WHERE name != ? ORDER BY name", [PROBE_SUITE])
    ]
    return {name: count for name in names if (count := await count_tasks(store, name))}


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
        [json_list(set(task_hashes))],
    )
    return {task_hash: TaskLabels.model_validate_json(labels) for task_hash, labels in found}
