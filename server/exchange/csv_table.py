"""Cells as CSV, one to a line."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import Run

_CELL_FIELDS = (
    "cell_id",
    "run_id",
    "task",
    "model",
    "harness",
    "repeat",
    "status",
    "ended_by",
    "score",
    "automated",
    "judge",
    "judge_model",
    "sandbox",
    "seconds",
    "steps",
    "input_tokens",
    "output_tokens",
    "cost_usd",
)
_LABELS = ("scenario", "complexity", "modality", "environment", "source", "grading", "category", "subset")


def write_csv(
    records: Iterable[CellRecord],
    runs: Mapping[str, Run],
    file: Path,
    configurations: Mapping[str, Configuration],
) -> None:
    """Write one line for each cell, of which there is at least one. Does blocking I/O.

    The file starts with a byte order mark, because Excel misreads UTF-8 without one.
    """
    as_json = {key: configuration.as_short_json() for key, configuration in configurations.items()}
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        for index, record in enumerate(records):
            line = _line(record, runs[record.cell.run_id], as_json)
            if index == 0:
                writer.writerow(line.keys())
            writer.writerow(map(_escape_formula, line.values()))


def _line(record: CellRecord, run: Run, configurations: Mapping[str, str]) -> Mapping[str, object]:
    """Return a cell's value for each column, in their order."""
    cell, task, episode, grade = record
    line = {name: getattr(cell, name) for name in _CELL_FIELDS}
    line |= {name: getattr(task.labels, name) for name in _LABELS}
    return line | {
        "capabilities": "|".join(task.labels.capabilities),
        "task_name": task.name,
        "task_hash": cell.task_hash,
        "saw_grading": bool(episode and episode.saw_grading),
        "error_kind": cell.error.kind if cell.error else None,
        "error": cell.error.message if cell.error else None,
        "judge_notes": grade.verdict.notes if grade and grade.verdict else None,
        "suite": run.suite,
        "suite_version": run.plan.suite_version,
        "instrument": task.instrument,
        "cached_tokens": cell.cached_tokens,
        "reasoning_tokens": cell.reasoning_tokens,
        "estimated_calls": cell.estimated_calls,
        "overridden": cell.overridden,
        "self_judged": cell.self_judged,
        "configuration_id": cell.configuration_id,
        "configuration": configurations.get(cell.configuration_id or ""),
        "is_retry": cell.is_retry,
        "chosen_from": run.plan.chosen_from or None,
    }


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that starts like a formula, so that a spreadsheet does not evaluate it."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r")):
        return f"'{value}"
    return value
