"""Cells as CSV, one to a line."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import Run

_CELL_FIELDS = (
    *("cell_id", "run_id", "task", "model", "harness", "repeat", "status", "ended_by", "score", "automated"),
    *("judge", "judge_model", "sandbox", "seconds", "steps", "input_tokens", "output_tokens", "cost_usd"),
)
_LABELS = ("scenario", "complexity", "modality", "environment", "source", "grading", "category", "subset")
_OTHERS = ("capabilities", "task_name", "task_hash", "saw_grading", "error_kind", "error", "judge_notes")
_ORIGIN = ("suite", "suite_version", "instrument")
_DETAILS = (
    "cached_tokens",
    "reasoning_tokens",
    "estimated_calls",
    "overridden",
    "self_judged",
    "configuration_id",
)


def write_csv(
    records: Iterable[CellRecord],
    runs: Mapping[str, Run],
    file: Path,
    configurations: Mapping[str, Configuration],
) -> None:
    """Write one line for each cell. Does blocking I/O.

    The file starts with a byte order mark, because Excel misreads UTF-8 without one.
    """
    as_json = {key: configuration.as_short_json() for key, configuration in configurations.items()}
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(
            [
                *_CELL_FIELDS,
                *_LABELS,
                *_OTHERS,
                *_ORIGIN,
                *_DETAILS,
                "configuration",
                "is_retry",
                "chosen_from",
            ]
        )
        for record in records:
            cell, run = record.cell, runs[record.cell.run_id]
            values = _values(record, run)
            values += [as_json.get(cell.configuration_id or ""), cell.is_retry, run.plan.chosen_from or None]
            writer.writerow(map(_escape_formula, values))


def _values(record: CellRecord, run: Run) -> list[object]:
    cell, task, episode, grade = record
    verdict = grade.verdict if grade else None
    return [
        *(getattr(cell, name) for name in _CELL_FIELDS),
        *(getattr(task.labels, name) for name in _LABELS),
        "|".join(task.labels.capabilities),
        task.name,
        cell.task_hash,
        bool(episode and episode.saw_grading),
        cell.error.kind if cell.error else None,
        cell.error.message if cell.error else None,
        verdict.notes if verdict else None,
        run.suite,
        run.plan.suite_version,
        task.instrument,
        *(getattr(cell, name) for name in _DETAILS),
    ]


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that starts like a formula, so that a spreadsheet does not evaluate it."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r")):
        return f"'{value}"
    return value
