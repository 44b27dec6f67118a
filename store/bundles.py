"""A bundle's records: rows of the store's own tables, so that a new column or model field needs no change here."""

import sqlite3
from collections.abc import Collection, Iterator

from pydantic import BaseModel

from pawbench_mcp.store.cells import CELL_COLUMNS, cell_from
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.database import MIGRATIONS, Record, Transaction, json_list, rows
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.references import Document
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.store.submissions import Submission
from pawbench_mcp.store.suites import OwnFields
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, objects
from pawbench_mcp.tasks.folders import is_secret_name
from pawbench_mcp.tasks.model.episode import Episode, Progress
from pawbench_mcp.tasks.model.files import without
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.harness import HarnessChoice, HarnessSettings, Variant
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Step

Tables = dict[str, list[Record]]

_RUNS = "SELECT value FROM json_each(:runs)"
_CELLS = f"SELECT id FROM cells WHERE run_id IN ({_RUNS})"
_SUITES = f"SELECT suite FROM runs WHERE id IN ({_RUNS})"

CELLS_TABLES = ("episodes", "progress", "progress_steps", "grades", "reviews")
"""The tables in which each row belongs to a cell."""

BUNDLED_ROWS = {
    "tasks": f"""hash IN (SELECT task_hash FROM cells WHERE run_id IN ({_RUNS})
        UNION SELECT hash FROM suite_tasks WHERE suite IN ({_SUITES})
        UNION SELECT json_extract(grade, '$.task_hash') FROM grades WHERE cell_id IN ({_CELLS}))""",
    "suites": f"name IN ({_SUITES})",
    "suite_tasks": f"suite IN ({_SUITES})",
    "configurations": f"id IN (SELECT configuration_id FROM cells WHERE run_id IN ({_RUNS}))",
    "runs": f"id IN ({_RUNS})",
    "imports": f"run_id IN ({_RUNS})",
    "notes": f"run_id IN ({_RUNS})",
    "cells": f"run_id IN ({_RUNS})",
    **dict.fromkeys(CELLS_TABLES, f"cell_id IN ({_CELLS})"),
}
"""Which rows of each table belong to some runs. A table comes after those that it refers to."""

LOCAL_TABLES = ("requests", "seen", "variants", "deleted_runs", "places")
"""These describe one home folder and its callers. A run's variants and its looks are in its plan."""

WORKERS_COLUMNS = ("lease", "leased_until", "worker_pid", "machine", "ended_at")

_DOCUMENTS: dict[tuple[str, str], type[BaseModel]] = {
    ("tasks", "definition"): Task,
    ("suite_tasks", "own_fields"): OwnFields,
    ("configurations", "configuration"): Configuration,
    ("runs", "plan"): Plan,
    ("imports", "submission"): Submission,
    ("episodes", "episode"): Episode,
    ("progress", "progress"): Progress,
    ("progress_steps", "step"): Step,
    ("grades", "grade"): Grade,
    ("reviews", "review"): Review,
}
"""The model that each column of JSON holds."""

HISTORY_LENGTH = """SELECT (SELECT count(*) FROM grades JOIN cells ON cells.id = cell_id WHERE run_id = ?1)
    + (SELECT count(*) FROM reviews JOIN cells ON cells.id = cell_id WHERE run_id = ?1)
    + (SELECT count(*) FROM notes WHERE run_id = ?1)"""
"""Counts a run's grades, reviews and notes."""

_TYPES: dict[str, tuple[type, ...]] = {"TEXT": (str,), "INTEGER": (int,), "REAL": (int, float)}
_MAX_NUMBER = 10**15
_LATEST_TIME = 2**33


class BundledRecords:
    """A bundle's records, in a store of their own in memory. Its methods block.

    The schema checks the records, and fills in what an older release did not have.
    """

    def __init__(self) -> None:
        self.runs: list[Record] = []
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        self._database.execute("PRAGMA foreign_keys = ON")
        for migration in MIGRATIONS:
            self._database.executescript(migration.read_text())

    def load(self, tables: Json) -> None:
        """Raises InputError or sqlite3.Error if the records do not fit the schema."""
        database = self._database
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
        self.runs = [dict(row) for row in database.execute("SELECT * FROM runs")]

    def close(self) -> None:
        self._database.close()

    def tables(self, run_ids: Collection[str]) -> Tables:
        tables: Tables = {}
        for table in BUNDLED_ROWS:
            found = self._database.execute(_rows_query(table), {"runs": json_list(run_ids)})
            tables[table] = [dict(row) for row in found]
        return tables

    def check_cells(self) -> None:
        """Raises ValidationError if the store could not read one of the cells."""
        for row in self._database.execute(f"SELECT {CELL_COLUMNS} FROM cells"):
            cell_from(row)

    def imported_runs(self) -> list[str]:
        """List the runs that the sender imported from files or trials."""
        found = self._database.execute(
            "SELECT run_id FROM imports UNION SELECT run_id FROM cells WHERE import_digest IS NOT NULL"
        )
        return [row[0] for row in found]

    def size_of(self, run_id: str) -> tuple[int, int]:
        """Count a run's cells, and its grades, reviews and notes."""
        [[cells]] = self._database.execute("SELECT count(*) FROM cells WHERE run_id = ?", [run_id])
        [[history]] = self._database.execute(HISTORY_LENGTH, [run_id])
        return cells, history


def damaged(fault: str) -> InputError:
    return InputError(f"It is damaged: {fault.rstrip('.')}. Ask for it to be exported and sent again.")


async def read_tables(transaction: Transaction, run_ids: Collection[str]) -> Tables:
    tables: Tables = {}
    for table in BUNDLED_ROWS:
        found = await rows(transaction, _rows_query(table), {"runs": json_list(run_ids)})
        tables[table] = [dict(row) for row in found]
    return tables


def documents_in(tables: Tables) -> Iterator[Document]:
    for (table, column), model in _DOCUMENTS.items():
        for record in tables[table]:
            if record[column] is not None:
                yield model, record[column]


def portable(plan: Plan) -> Plan:
    """Remove what only makes sense on the machine that made a plan, or could act on another.

    That is the sandbox, the judge, and each harness's command, paths and files. Its name and version stay, and so do
    the names of its variables, since results with and without them are not repeats.
    """
    harnesses: dict[str, HarnessChoice] = {}
    for label, choice in plan.harnesses.items():
        changes = {
            "settings": HarnessSettings(base=choice.settings.base),
            "source": "",
            "files": "",
            "senders_variables": choice.passed_variables,
            "secret_files": (),
            "definitions": tuple(map(_without_secret_files, choice.definitions)),
        }
        harnesses[label] = choice.model_copy(update=changes)
    return plan.model_copy(update={"harnesses": harnesses, "sandbox": "", "judge": ""})


def _without_secret_files(variant: Variant) -> Variant:
    trees = {
        "files": without(variant.files, is_secret_name),
        "skills": without(variant.skills, is_secret_name),
    }
    return variant.model_copy(update=trees)


def _rows_query(table: str) -> str:
    """The query for a table's rows that belong to the runs in the JSON list `:runs`."""
    return f"SELECT * FROM {table} WHERE {BUNDLED_ROWS[table]} ORDER BY rowid"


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
