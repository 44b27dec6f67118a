"""The report: the page with all of its data, as one HTML file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pawbench_mcp.grading.diagnosis.findings import summarise
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_records
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.server.exchange.output import pack
from pawbench_mcp.server.viewer.comparisons import compare_sides
from pawbench_mcp.server.viewer.details import needs_of, packed_detail
from pawbench_mcp.server.viewer.document import render
from pawbench_mcp.server.viewer.steps import tool_definitions
from pawbench_mcp.server.viewer.views import (
    cell_line,
    cells_in,
    overview_of,
    run_choice,
    side_choices,
    slice_choices,
    slices_of,
    subset_boards,
)
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import fair_share
from pawbench_mcp.tasks.model.files import Blobs

TEXT_BUDGET = 60 * MEGABYTE
"""The size that all cells' traces and files share, before compression."""
CELL_BUDGETS = (3000, 2 * MEGABYTE)
"""The least and the most that one cell gets of it. What small cells do not use goes to the large ones."""


def write_report(
    views: Sequence[View],
    records: Sequence[CellRecord],
    blobs: Blobs,
    file: Path,
    reviews: Mapping[str, Sequence[Review]],
    compared_runs: Sequence[Json],
) -> None:
    """Write the report, with the cells that count in any of its leaderboards. Does blocking I/O.

    `views` has one for each suite and subset, and `compared_runs` is the result of `compare_runs`.
    """
    sliced = [view.on(chosen) for view in views for chosen in slices_of(view)]
    counted = {cell.cell_id for cell in cells_in(sliced)}
    records = [record for record in records if record.cell.cell_id in counted]
    examination = examine_records(records, blobs)

    needs = [needs_of(record, blobs) for record in records]
    budget = cell_budget([need.budget for need in needs])

    def details() -> Iterator[str]:
        for record in records:
            cell_id = record.cell.cell_id
            yield packed_detail(
                record, examination.cells[cell_id].findings, blobs, budget, reviews.get(cell_id, ())
            )

    page = render(
        "file",
        data=_page_data(views, sliced, records, examination),
        comparisons=pack([*compare_sides(views, examination), *compared_runs]),
        tools=pack(_tools((need.tools_digest for need in needs), blobs)),
        details=details(),
    )
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(page)


def cell_budget(needs: Sequence[int]) -> int:
    """Return the most that any one cell may take, given what each would take in full."""
    least, most = CELL_BUDGETS
    capped = [min(need, most) for need in needs]
    if sum(capped) <= TEXT_BUDGET:
        return most
    return max(least, fair_share(capped, TEXT_BUDGET))


def _tools(digests: Iterable[str], blobs: Blobs) -> Json:
    definitions: Json = {}
    for digest in sorted(set(digests)):
        with suppress(DamagedBlobError):  # The page then shows only the tools' names.
            definitions[digest] = tool_definitions(blobs, digest)
    return definitions


def _page_data(
    views: Sequence[View], sliced: Sequence[View], records: Sequence[CellRecord], examination: Examination
) -> Json:
    """Build what the page shows before a cell or a comparison is opened. The cells keep the order of their details."""
    overviews: list[Json] = []
    for view in sliced:
        examined = [examination.cells[cell.cell_id] for cell in cells_in([view]) if cell.status in DONE]
        findings = [finding.model_dump(mode="json") for finding in summarise(examined)]
        overviews.append(overview_of(view) | {"findings": findings})

    task_names = {record.cell.cell_id: record.task.name for record in records}
    lines: dict[str, Json] = {}
    suites: Json = {}
    for suite, results in {view.results.suite: view.results for view in views}.items():
        for cell, rows in cells_in(view for view in sliced if view.results is results).items():
            line = cell_line(cell, rows, task_names[cell.cell_id], examination.cells[cell.cell_id])
            lines[cell.cell_id] = line | {"suite": suite}

        run_ids = sorted(results.runs, key=run_number)
        sides = side_choices([view for view in views if view.results is results])
        sides += [run_choice(results.runs[run_id]) for run_id in reversed(run_ids)]
        suites[suite] = {
            "version": results.suite_version,
            "hashes": dict(results.catalogue.versions),
            "runs": run_ids,
            "sides": [side.shown() for side in sides],
        }

    return {
        "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "slices": slice_choices(views),
        "subsets": subset_boards(views),
        "views": overviews,
        "suites": suites,
        "cells": [lines[cell_id] for cell_id in task_names],
    }
