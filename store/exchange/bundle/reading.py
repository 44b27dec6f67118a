"""Checking all of a bundle before any of it is stored. Nothing here writes to the store or runs a bundle's code."""

import json
import re
import sqlite3
from collections.abc import Collection, Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.store.cells import CELL_COLUMNS, cell_from
from pawbench_mcp.store.database import MIGRATIONS, Record, json_list
from pawbench_mcp.store.exchange.bundle.archive import Archive, damaged, open_archive
from pawbench_mcp.store.exchange.bundle.tables import BUNDLED_ROWS, Tables, documents_in, rows_query
from pawbench_mcp.store.records import Plan, RunStatus
from pawbench_mcp.store.references import required_blobs
from pawbench_mcp.store.suites import SUITE_NAME
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import mapping, objects
from pawbench_mcp.tasks.model.container import Plugin, fingerprint_of
from pawbench_mcp.tasks.model.files import Tree, folders_above
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Problem, Task

_TYPES: dict[str, tuple[type, ...]] = {"TEXT": (str,), "INTEGER": (int,), "REAL": (int, float)}
_MAX_NUMBER = 10**15
_LATEST_TIME = 2**33
_MAX_PATH_LENGTH = 20_000
_RUN_ID = re.compile(r"run-[0-9]{1,15}")


@dataclass(frozen=True)
class Bundle:
    """A bundle that has passed every check. Its methods do blocking I/O."""

    archive: Archive
    database: sqlite3.Connection
    """The records, in a store of their own in memory."""
    runs: list[Record]

    def tables(self, run_ids: Collection[str]) -> Tables:
        parameters = {"runs": json_list(run_ids)}
        return {
            table: [dict(row) for row in self.database.execute(rows_query(table), parameters)]
            for table in BUNDLED_ROWS
        }


@contextmanager
def open_bundle(path: Path) -> Generator[Bundle]:
    """Open and check a bundle. Raises InputError at its first fault. Does blocking I/O."""
    with (
        open_archive(path) as archive,
        closing(sqlite3.connect(":memory:", check_same_thread=False)) as database,
    ):
        try:
            _load(archive.records(), database)
            bundle = Bundle(archive, database, [dict(row) for row in database.execute("SELECT * FROM runs")])
            _check(bundle)
        except ValidationError as error:
            fault = f"a {error.title} in it cannot be read ({describe_invalid(error)[:300]})"
            raise InputError(f"{damaged(fault)} If a newer release wrote it, upgrade pawbench-mcp.") from None
        except (sqlite3.Error, ValueError, RecursionError) as error:
            raise damaged(f"its records cannot be read ({str(error)[:200]})") from None
        archive.verify_blobs()
        yield bundle


def _load(records: bytes, database: sqlite3.Connection) -> None:
    """Put the records in an empty store. Its schema checks them, and fills in what an older release did not have."""
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA foreign_keys = ON")
    for migration in MIGRATIONS:
        database.executescript(migration.read_text())

    tables = mapping(json.loads(records))
    if unknown := tables.keys() - BUNDLED_ROWS.keys():
        raise damaged(f"it has the unknown table {min(unknown)[:100]!a}")
    for table in BUNDLED_ROWS:
        types = {row["name"]: row["type"] for row in database.execute(f"PRAGMA table_info({table})")}
        table_records = objects(tables.get(table, []))
        if table_records != tables.get(table, []):
            raise damaged(f"its {table} are not a list of records")
        for record in table_records:
            _check_columns(table, record, types)  # Their names become a part of the SQL.
            placeholders = ", ".join(f":{column}" for column in record)
            database.execute(f"INSERT INTO {table} ({', '.join(record)}) VALUES ({placeholders})", record)


def _check_columns(table: str, record: Record, types: dict[str, str]) -> None:
    for column, value in record.items():
        if column not in types:
            raise damaged(f"its {table} have the unknown column {column[:100]!a}")
        is_valid = value is None or isinstance(value, _TYPES[types[column]])
        if is_valid and isinstance(value, int | float):
            limit = _LATEST_TIME if column.endswith("_at") else _MAX_NUMBER
            is_valid = abs(value) < limit  # This is false for NaN too.
        if not is_valid:
            raise damaged(f"{table}.{column} holds {str(value)[:50]!a}")


def _check(bundle: Bundle) -> None:
    if not bundle.runs:
        raise damaged("it has no runs")
    for run in bundle.runs:
        _check_run(run)

    tables = bundle.tables([run["id"] for run in bundle.runs])
    task_ids = {record["hash"]: _checked_task(record).id for record in tables["tasks"]}
    _check_cells(bundle, tables, task_ids)
    for suite in tables["suites"]:
        TypeAdapter(list[Problem]).validate_json(suite["problems"])
    for digest in required_blobs(documents_in(tables), bundle.archive, _check_paths):
        bundle.archive.require(digest)


def _check_run(run: Record) -> None:
    is_named_well = _RUN_ID.fullmatch(run["id"] or "") and SUITE_NAME.fullmatch(run["suite"])
    if not is_named_well or run["status"] not in get_args(RunStatus):
        raise damaged(f"the id, the suite or the status of the run {str(run['id'])[:50]!a} is not valid")

    for choice in Plan.model_validate_json(run["plan"]).harnesses.values():
        for variant in choice.definitions:
            # LiteLLM also takes an endpoint as a parameter, to which it would send the importer's key.
            if forbidden := variant.parameters.keys() - set(SHAPING_PARAMETERS):
                raise damaged(f"a variant sets {min(forbidden)[:50]!a}, which no variant may set")


def _checked_task(record: Record) -> Task:
    """A task is found by its hash, and a plug-in is allowed by its fingerprint, so neither is taken on trust."""
    task = Task.model_validate_json(record["definition"])
    if task.hash != record["hash"]:
        raise damaged(f"the task {task.id[:100]!a} does not have the hash that is given for it")
    if task.plugin and task.plugin.fingerprint != _fingerprint(task.plugin):
        raise damaged(
            f"the plug-in of the task {task.id[:100]!a} does not have the fingerprint that is given for it"
        )
    return task


def _fingerprint(plugin: Plugin) -> str:
    """Compute the fingerprint as `add_suite` does, from all of the plug-in's files but the task's own."""
    if not re.fullmatch(r"tasks/(?!\.\.?$)[^/]+", plugin.task_folder):
        return "none, since its task has no folder of its own"
    own_folder = f"{plugin.task_folder}/"
    return fingerprint_of(
        {path: entry for path, entry in plugin.files.items() if not path.startswith(own_folder)}
    )


def _check_cells(bundle: Bundle, tables: Tables, task_ids: dict[str, str]) -> None:
    for row in bundle.database.execute(f"SELECT {CELL_COLUMNS} FROM cells"):
        cell_from(row)

    cell_of_grade: dict[int, str] = {}
    for grade in tables["grades"]:
        cell_of_grade[grade["number"]] = grade["cell_id"]
        if Grade.model_validate_json(grade["grade"]).task_hash not in task_ids:
            raise damaged(f"a grade of {grade['cell_id'][:100]!a} is for a task that it lacks")

    configurations = {None, *(configuration["id"] for configuration in tables["configurations"])}
    for cell in tables["cells"]:
        is_consistent = (
            cell["id"].startswith(f"{cell['run_id']}.")
            and cell["task"] == task_ids.get(cell["task_hash"])
            and cell["configuration_id"] in configurations
            and (cell["grade_number"] is None or cell_of_grade.get(cell["grade_number"]) == cell["id"])
            and all(
                0 <= (cell[part] or 0) <= 1 + 1e-9 for part in ("score", "automated", "judge", "override")
            )
        )
        if not is_consistent:
            raise damaged(
                f"the cell {cell['id'][:100]!a} does not agree with its run, its task or its grades"
            )


def _check_paths(tree: Tree) -> None:
    """Some trees are written to a folder on this machine, such as a plug-in's files."""
    for path in tree:
        if path.startswith("/") or "\0" in path or ".." in path.split("/"):
            raise damaged(f"the path {path[:100]!a} leaves its folder")
        if len(path) > _MAX_PATH_LENGTH:
            raise damaged(f"the path {path[:100]!a} is longer than any file's")
    for folder in folders_above(tree):
        if folder in tree and tree[folder].kind == "link":
            raise damaged(f"a path goes through a link, {folder[:100]!a}")
