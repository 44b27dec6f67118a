"""The report: one self-contained HTML file."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from ...grading.diagnosis.findings import Examined
from ...store.bulk_reads import CellRecord
from ...store.reviews import Review
from ...tasks.common.files import Blobs
from ...tasks.common.json_values import Json
from ...tasks.common.limits import MEGABYTE
from ..analysis.diagnosis import DONE, examine_all
from ..analysis.results import Results
from .details import packed_detail
from .views import views_of

ASSETS = Path(__file__).parent / "assets"

TEXT_BUDGET = 60 * MEGABYTE
"""The size that all cells' traces and files share, before compression."""
CELL_BUDGETS = (3000, 2 * MEGABYTE)
"""The least and the most that one cell gets of it."""


def write_report(
    gathered: Sequence[Results],
    records: Sequence[CellRecord],
    blobs: Blobs,
    file: Path,
    reviews: Mapping[str, Sequence[Review]] | None = None,
) -> None:
    """Write the report, with the cells that count in the leaderboard. Does blocking I/O."""
    from jinja2 import Environment, FileSystemLoader

    suite_of: dict[str, str] = {}
    for results in gathered:
        for cell in results.cell_scores():
            suite_of[cell.cell_id] = results.suite
    records = [record for record in records if record.cell.cell_id in suite_of]
    cells = list(zip(records, examine_all(records, blobs), strict=True))

    least, most = CELL_BUDGETS
    equal_share = TEXT_BUDGET // max(1, len(cells))
    budget = min(max(least, equal_share), most)
    script = "".join(
        (ASSETS / name).read_text(encoding="utf-8") for name in ("elements.js", "cell.js", "report.js")
    )

    reviews_of = reviews or {}
    details = (
        packed_detail(record, examined.findings, blobs, budget, reviews_of.get(record.cell.cell_id, ()))
        for record, examined in cells
    )

    template = Environment(loader=FileSystemLoader(ASSETS), autoescape=True).get_template("report.html")
    page = template.generate(
        suite=", ".join(results.suite for results in gathered),
        run_count=sum(len(results.runs) for results in gathered),
        cell_count=len(cells),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        data=_page_data(gathered, cells, suite_of),
        details=details,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(page)


def _page_data(
    gathered: Sequence[Results], cells: Sequence[tuple[CellRecord, Examined]], suite_of: Mapping[str, str]
) -> Json:
    """Build what the page's script shows before a cell is opened: the views, the suites and the list of cells."""
    listed_cells: list[Json] = []
    by_suite_and_task = {results.suite: defaultdict[str, list[Examined]](list) for results in gathered}
    variations = _variations(gathered)
    for record, examined in cells:
        suite = suite_of[record.cell.cell_id]
        fields = record.cell.model_dump(include={"cell_id", "task", "model", "harness", "status", "score"})
        if variation := variations.get(record.cell.cell_id):
            fields["variation"] = variation
        kinds = [finding.kind for finding in examined.findings]
        listed_cells.append(fields | {"suite": suite, "name": record.task.name, "kinds": kinds})
        if record.cell.status in DONE:
            by_suite_and_task[suite][record.cell.task].append(examined)

    views: list[Json] = []
    suites: Json = {}
    for results in gathered:
        for view in views_of(results, by_suite_and_task[results.suite]):
            views.append(view.model_dump(mode="json"))
        suites[results.suite] = {"version": results.suite_version, "hashes": results.versions}
    return {"views": views, "suites": suites, "cells": listed_cells}


def _variations(gathered: Sequence[Results]) -> dict[str, str]:
    """Map each cell to the variation of its row on the leaderboard."""
    variations: dict[str, str] = {}
    for results in gathered:
        for pair in results.entrants:
            cell_ids = [cell.cell_id for cell in chain.from_iterable(pair.cells.values())]
            variations |= dict.fromkeys(cell_ids, str(pair.variation))
    return variations
