"""Cells as CSV, one to a line."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..bulk_reads import CellRecord
from ..records import Run

_CELL_FIELDS = (
    *("cell_id", "run_id", "task", "model", "harness", "repeat", "status", "ended_by", "score", "automated"),
    *("judge", "judge_model", "sandbox", "seconds", "steps", "input_tokens", "output_tokens", "cost_usd"),
)
_LABELS = ("scenario", "complexity", "modality", "environment", "source", "grading", "category", "subset")
_OTHERS = ("capabilities", "task_name", "task_hash", "saw_grading", "error_kind", "error", "judge_notes")
_ORIGIN = ("suite", "suite_version", "instrument")


def write_csv(records: Iterable[CellRecord], runs: Mapping[str, Run], file: Path) -> None:
    """With a byte order mark, without which Excel misreads UTF-8. Blocks."""
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([*_CELL_FIELDS, *_LABELS, *_OTHERS, *_ORIGIN])
        writer.writerows(map(_inert, _values(record, runs[record.cell.run_id])) for record in records)


def _values(record: CellRecord, run: Run) -> list[object]:
    cell, task, episode, grade = record
    return [
        *(getattr(cell, name) for name in _CELL_FIELDS),
        *(getattr(task.labels, name) for name in _LABELS),
        "|".join(task.labels.capabilities),
        task.name,
        cell.task_hash,
        bool(episode and episode.saw_grading),
        cell.error and cell.error.kind,
        cell.error and cell.error.message,
        grade and grade.verdict and grade.verdict.notes,
        run.suite,
        run.plan.suite_version,
        task.instrument,
    ]


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in ("\t", "\r")):
        return f"'{value}"
    return value
