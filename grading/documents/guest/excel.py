"""Read an Excel workbook's cells, with each formula and the result that is stored for it."""
# pyright: basic, reportMissingImports=false, reportMissingModuleSource=false

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.worksheet._reader import WorkSheetParser

from .office import HIDDEN, STRUCK_OUT, inspect_archive, is_true, join_marked, marked
from .preview import MAX_CHARACTERS, Preview

MAX_SHEETS = 50
MAX_COLUMNS = 16_384


def read(job: dict[str, Any], preview: Preview) -> None:
    inspect_archive(job["path"], preview)
    preview.notes.append("Each line is a row. Formulas were not recalculated.")

    # openpyxl gives either the formulas or their results, so the file is read twice.
    formulas = openpyxl.load_workbook(job["path"], read_only=True, rich_text=True).worksheets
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
    result_rows = read_rows(results)
    for row in read_rows(formulas):
        result_row = next(result_rows)
        texts: list[str] = []
        for index, (cell, is_hidden) in enumerate(row):
            if cell.value is not None:
                text = describe(cell, result_row[index][0].value)
                shows_nothing = cell.number_format == ";;;"
                mark = HIDDEN if is_hidden or shows_nothing else ""
                texts.append(f"{cell.coordinate}: {marked(text, mark)}")
        if texts:
            yield " | ".join(texts)


def read_rows(sheet: Any) -> Iterator[list[tuple[Any, bool]]]:
    """Yield each row's cells, with whether each is hidden. `iter_rows` would lose that, and a cell's mixed fonts."""
    book = sheet.parent
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=book.data_only,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
            rich_text=True,
        )
        hidden_columns: set[int] = set()
        for number, row in parser.parse():
            while parser.column_dimensions:
                _, span = parser.column_dimensions.popitem()
                if is_true(span.get("hidden")):
                    hidden_columns.update(range(int(span["min"]), min(int(span["max"]), MAX_COLUMNS) + 1))
            is_hidden = is_true(parser.row_dimensions.pop(str(number), {}).get("hidden"))
            cells = [ReadOnlyCell(sheet, **fields) for fields in row]
            yield [(cell, is_hidden or cell.column in hidden_columns) for cell in cells]


def describe(cell: Any, result: object) -> str:
    pieces: list[tuple[str, str]] = []
    for part in cell.value if isinstance(cell.value, CellRichText) else [cell.value]:
        font = part.font if isinstance(part, TextBlock) else cell.font
        text = formula_text(cell, result) if cell.data_type == "f" else shown_value(part, cell.number_format)
        pieces.append((text, STRUCK_OUT if font.strike else ""))
    return join_marked(pieces)


def formula_text(cell: Any, result: object) -> str:
    formula = getattr(cell.value, "text", cell.value)  # An array formula is an object.
    if result is None:
        return f"{formula} -> (no stored result)"
    return f"{formula} -> {shown_value(result, cell.number_format)}"


def shown_value(value: object, number_format: str | None) -> str:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return str(value).replace("\n", "\\n")

    # A percent sign multiplies by 100, unless the format quotes or escapes it. Excel shows 15 digits.
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format or ""):
        return f"{value * 100:.15g}%"
    return f"{value:.15g}"
