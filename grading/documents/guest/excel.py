"""Read an Excel workbook's cells, with each formula and the result that is stored for it."""
# pyright: basic, reportMissingImports=false, reportMissingModuleSource=false

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import openpyxl

from .office import inspect_archive
from .preview import MAX_CHARACTERS, Preview

MAX_SHEETS = 50


def read(job: dict[str, Any], preview: Preview) -> None:
    inspect_archive(job["path"], preview)
    preview.notes.append("Each line is a row. Formulas were not recalculated.")

    # openpyxl gives either the formulas or their results, so the file is read twice.
    formulas = openpyxl.load_workbook(job["path"], read_only=True).worksheets
    results = openpyxl.load_workbook(job["path"], read_only=True, data_only=True).worksheets
    if len(formulas) > MAX_SHEETS:
        preview.notes.append(f"cut: only the first {MAX_SHEETS} of {len(formulas)} sheets were read.")

    shown = formulas[:MAX_SHEETS]
    for index, sheet in enumerate(shown):
        heading = f"## Sheet: {sheet.title}"
        if sheet.sheet_state != "visible":
            heading += " (hidden)"
        preview.lines.append(heading)

        what = "this sheet"
        if sheet.max_row:
            what += f", which has {sheet.max_row} rows"
        preview.add_text(row_lines(sheet, results[index]), what, MAX_CHARACTERS // len(shown))


def row_lines(formulas: Any, results: Any) -> Iterator[str]:
    formulas.reset_dimensions()  # Some programs state a wrong size, and the cells beyond it would be skipped.
    results.reset_dimensions()
    result_rows = results.iter_rows(values_only=True)
    for row in formulas.iter_rows():
        values = next(result_rows)
        cells = [describe(cell, values[index]) for index, cell in enumerate(row) if cell.value is not None]
        if cells:
            yield " | ".join(cells)


def describe(cell: Any, result: object) -> str:
    if cell.data_type != "f":
        return f"{cell.coordinate}: {shown_value(cell.value, cell.number_format)}"

    formula = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if result is None:
        return f"{cell.coordinate}: {formula} -> (no stored result)"
    return f"{cell.coordinate}: {formula} -> {shown_value(result, cell.number_format)}"


def shown_value(value: object, number_format: str | None) -> str:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return str(value).replace("\n", "\\n")

    # A percent sign multiplies by 100, unless the format quotes or escapes it. Excel shows 15 digits.
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format or ""):
        return f"{value * 100:.15g}%"
    return f"{value:.15g}"
