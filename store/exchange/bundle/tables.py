"""A bundle's records: rows of the store's own tables, so that a new column or model field needs no change here."""

from collections.abc import Collection, Iterator

from pydantic import BaseModel

from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.database import Record, Transaction, json_list, rows
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.references import Document
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.store.suites import OwnFields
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
    "cells": f"run_id IN ({_RUNS})",
    **dict.fromkeys(CELLS_TABLES, f"cell_id IN ({_CELLS})"),
}
"""Which rows of each table belong to some runs. A table comes after those that it refers to."""

LOCAL_TABLES = ("requests", "reveals", "feedback", "variants")
"""These describe one home folder and its callers. The variants that a run used are in its plan."""

WORKERS_COLUMNS = ("lease", "leased_until", "worker_pid", "machine", "ended_at")

DOCUMENTS: dict[tuple[str, str], type[BaseModel]] = {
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


def rows_query(table: str) -> str:
    """The query for a table's rows that belong to the runs in the JSON list `:runs`."""
    return f"SELECT * FROM {table} WHERE {BUNDLED_ROWS[table]} ORDER BY rowid"


async def read_tables(transaction: Transaction, run_ids: Collection[str]) -> Tables:
    tables: Tables = {}
    for table in BUNDLED_ROWS:
        found = await rows(transaction, rows_query(table), {"runs": json_list(run_ids)})
        tables[table] = [dict(row) for row in found]
    return tables


def documents_in(tables: Tables) -> Iterator[Document]:
    for (table, column), model in DOCUMENTS.items():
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
