"""What a reader hands to the writer, and what the writer reports. A result is a cell or a submission."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from anyio import to_thread

from pawbench_mcp.store.database import Record, Row, Store, json_list
from pawbench_mcp.store.history import episode_columns, grade_columns, is_reviewer
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.store.submissions import Submission
from pawbench_mcp.tasks.model.files import FileVersion
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Usage


@dataclass(frozen=True)
class CellRows:
    """A cell's rows, in one form whether they come from a file, a bundle or the store."""

    cell: Record
    episode: str | None
    grades: Sequence[Record]
    """Oldest first."""
    reviews: Sequence[str] = ()
    task: Task | None = None
    """It is given if the store may lack it."""

    @property
    def id(self) -> str:
        return self.cell["id"]

    @property
    def run_id(self) -> str:
        return self.cell["run_id"]

    @cached_property
    def imported_grade(self) -> Record:
        """The fields of the latest grade that no reviewer gave. It is empty if there is none."""
        for record in reversed(self.grades):
            grade: Record = json.loads(record["grade"])
            if not is_reviewer(grade.get("judge_model")):
                return grade
        return {}


@dataclass
class ImportedRun:
    """A run file, a submission, or one agent's trials in a Harbor job."""

    suite: str
    label: str
    plan: Plan
    cells: Sequence[CellRows] = ()
    submission: Submission | None = None
    id: str = ""
    """Its id here or in a bundle. It is empty for a run that has just been read."""
    created_at: float | None = None
    """It is None for a run that has just been read."""

    @property
    def versions(self) -> tuple[FileVersion, ...]:
        """Those of its file, oldest first. A job has none, since each of its trials has a file of its own."""
        return self.plan.imported_from


@dataclass(frozen=True)
class Updated:
    id: str
    old_score: float | None
    new_score: float | None
    is_reviewed: bool = False


@dataclass
class Changes:
    run_ids: list[str] = field(default_factory=list[str])
    """The runs that hold the results, whether or not they are new. An id may be repeated."""
    new_cells: int = 0
    new_submissions: int = 0
    extended: Counter[str] = field(default_factory=Counter[str])
    """How many of the new cells went into each run that was here before."""
    updated: list[Updated] = field(default_factory=list[Updated])
    unchanged: Counter[str] = field(default_factory=Counter[str])
    """How many of the results each run had already."""
    newer_here: list[str] = field(default_factory=list[str])
    """The results that were kept, because the import had an older value."""
    absent: list[str] = field(default_factory=list[str])
    """The cells that were kept, though their run file no longer has them."""
    namesakes: dict[str, str] = field(default_factory=dict[str, str])
    """For a new run, an earlier run of the same pair whose file had the same name."""
    doubled: list[str] = field(default_factory=list[str])
    """The cells that an earlier release stored a second time."""
    more_history: list[str] = field(default_factory=list[str])
    """The runs of which a bundle has grades or reviews that were not taken."""


def finished_cell(cell: PlannedCell, grade: Grade, columns: Record) -> CellRows:
    """Make the rows of a cell that has no id yet. Every cell of a run must give the same further `columns`."""
    record = cell.as_record()
    episode = None
    if cell.episode:
        episode = cell.episode.model_dump_json(exclude_defaults=True)
        record |= episode_columns(cell.episode)
    return CellRows(record | grade_columns(grade) | columns, episode, [grade_record(grade)], task=cell.task)


def grade_record(grade: Grade) -> Record:
    return {"graded_at": time.time(), "grade": grade.model_dump_json(exclude_defaults=True)}


def numbered(
    cells: Iterable[CellRows], earlier: Sequence[CellRows] = (), configuration_id: str | None = None
) -> list[CellRows]:
    """Give cells their repeat numbers and their ids within a run, after the `earlier` cells of that run."""
    of_task = Counter(rows.cell["task"] for rows in earlier)
    repeats = Counter((rows.cell["task"], rows.cell["model"]) for rows in earlier)
    made: list[CellRows] = []
    for rows in cells:
        task, model = rows.cell["task"], rows.cell["model"]
        of_task[task] += 1
        repeats[task, model] += 1
        columns = {
            "id": f".{task}.{of_task[task]}",
            "repeat": repeats[task, model],
            "configuration_id": configuration_id,
        }
        made.append(replace(rows, cell=rows.cell | columns))
    return made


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


def with_versions(stored: Sequence[FileVersion], incoming: Sequence[FileVersion]) -> tuple[FileVersion, ...]:
    """Join two histories of a file. The incoming version comes last, even if the file has had it before."""
    earlier = dict.fromkeys((*stored, *incoming[:-1]))
    return (*earlier, incoming[-1])


def stated_time(stated: object) -> float | None:
    """Read an ISO date or time, as UTC if it has no zone. Returns None for anything else."""
    for text in (str(stated), str(stated)[:10]):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
