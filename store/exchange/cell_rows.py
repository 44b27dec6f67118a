"""A cell's rows, in one form whether they come from a file, a bundle or the store."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from anyio import to_thread

from pawbench_mcp.store.database import Record, Row, Store, json_list
from pawbench_mcp.store.history import episode_columns, grade_columns, is_reviewer
from pawbench_mcp.store.inserts import NewCell, cell_records
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.usage import Usage


@dataclass(frozen=True)
class FinishedCell:
    cell: NewCell
    grade: Grade
    columns: Record
    """More values for the cell's row. All the cells of a run give the same columns."""
    episode: Episode | None = None


@dataclass(frozen=True)
class CellRows:
    cell: Record
    episode: str | None
    grades: Sequence[Record]
    """Oldest first."""
    reviews: Sequence[str] = ()

    @property
    def id(self) -> str:
        return self.cell["id"]

    @cached_property
    def imported_grade(self) -> Record:
        """The fields of the latest grade that no reviewer gave. It is empty if there is none."""
        for record in reversed(self.grades):
            grade: Record = json.loads(record["grade"])
            if not is_reviewer(grade.get("judge_model")):
                return grade
        return {}

    def in_run(self, run_id: str) -> "CellRows":
        """Give the cell its id in another run."""
        cell_id = f"{run_id}.{self.id.partition('.')[2]}"
        return replace(self, cell=self.cell | {"number": None, "id": cell_id, "run_id": run_id})


def total_usage(cells: Iterable[CellRows]) -> Usage:
    """Add up what these cells contribute to their run's totals."""
    totals: Record = dict.fromkeys(Usage.model_fields, 0)
    for rows in cells:
        if rows.episode:
            spent = Usage.model_validate(json.loads(rows.episode).get("usage", {})).amounts()
        else:
            spent = {name: rows.cell[name] for name in ("input_tokens", "output_tokens")}
        for name, amount in spent.items():
            totals[name] += amount
    return Usage(**totals)


def rows_of(finished: Sequence[FinishedCell]) -> list[CellRows]:
    """Make the rows of all the cells of a run that has no id yet."""
    made: list[CellRows] = []
    now = time.time()
    for cell, result in zip(cell_records("", [result.cell for result in finished]), finished, strict=True):
        episode = None
        if result.episode:
            episode = result.episode.model_dump_json(exclude_defaults=True)
            cell |= episode_columns(result.episode)
        cell |= grade_columns(result.grade) | result.columns
        grade = {"graded_at": now, "grade": result.grade.model_dump_json(exclude_defaults=True)}
        made.append(CellRows(cell, episode, [grade]))
    return made


def rows_by_cell(tables: Mapping[str, Sequence[Record | Row]]) -> list[CellRows]:
    """Gather each cell's rows from the tables `cells`, `episodes`, `grades` and `reviews`."""
    episodes = {record["cell_id"]: record["episode"] for record in tables["episodes"]}
    grades = defaultdict[str, list[Record]](list)
    for record in tables["grades"]:
        grades[record["cell_id"]].append(dict(record))
    reviews = defaultdict[str, list[str]](list)
    for record in tables["reviews"]:
        reviews[record["cell_id"]].append(record["review"])

    return [
        CellRows(dict(cell), episodes.get(cell["id"]), grades[cell["id"]], reviews[cell["id"]])
        for cell in tables["cells"]
    ]


async def load_cell_rows(store: Store, run_ids: Iterable[str]) -> list[CellRows]:
    """Load the cells of these runs, oldest first, even if the runs are hidden."""
    cells = "FROM main.cells WHERE run_id IN (SELECT value FROM json_each(?))"
    parameters = [json_list(run_ids)]
    tables = {"cells": await store.rows(f"SELECT * {cells} ORDER BY number", parameters)}
    for table in ("episodes", "grades", "reviews"):
        query = f"SELECT * FROM {table} WHERE cell_id IN (SELECT id {cells}) ORDER BY rowid"
        tables[table] = await store.rows(query, parameters)
    return await to_thread.run_sync(rows_by_cell, tables)
