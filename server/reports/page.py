"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from ...grading.diagnosis.findings import Examined
from ...store.bulk_reads import CellRecord
from ...tasks.common.files import Blobs
from ...tasks.common.limits import MEGABYTE
from ..analysis.diagnosis import DONE, examine_all
from ..analysis.results import Results
from .details import packed_detail
from .views import views_of

ASSETS = Path(__file__).parent / "assets"

TEXT_BUDGET = 60 * MEGABYTE
"""For all cells' traces and files, before compression."""
CELL_BUDGETS = (3000, 2 * MEGABYTE)


def write_report(
    gathered: Sequence[Results], records: Sequence[CellRecord], blobs: Blobs, file: Path
) -> None:
    """It holds the cells that count in the leaderboard. Blocks."""
    from jinja2 import Environment, FileSystemLoader

    suite_of = {
        mark.cell_id: results.suite
        for results in gathered
        for entrant in results.entrants
        for repeats in entrant.cells.values()
        for mark in repeats
    }
    records = [record for record in records if record.cell.cell_id in suite_of]
    cells = list(zip(records, examine_all(records, blobs), strict=True))

    by_task = {results.suite: defaultdict[str, list[Examined]](list) for results in gathered}
    for record, examined in cells:
        if record.cell.status in DONE:
            by_task[suite_of[record.cell.cell_id]][record.cell.task].append(examined)

    listed = {"cell_id", "task", "model", "harness", "status", "score"}
    data = {
        "views": [
            view.model_dump(mode="json")
            for results in gathered
            for view in views_of(results, by_task[results.suite])
        ],
        "suites": {
            results.suite: {"version": results.suite_version, "hashes": results.versions}
            for results in gathered
        },
        "cells": [
            record.cell.model_dump(include=listed)
            | {
                "suite": suite_of[record.cell.cell_id],
                "name": record.task.name,
                "kinds": [finding.kind for finding in examined.findings],
            }
            for record, examined in cells
        ],
    }
    budget = min(max(CELL_BUDGETS[0], TEXT_BUDGET // max(1, len(cells))), CELL_BUDGETS[1])
    script = "".join(
        (ASSETS / name).read_text(encoding="utf-8") for name in ("elements.js", "cell.js", "report.js")
    )

    template = Environment(loader=FileSystemLoader(ASSETS), autoescape=True).get_template("report.html")
    page = template.generate(
        suite=", ".join(results.suite for results in gathered),
        run_count=sum(len(results.runs) for results in gathered),
        cell_count=len(cells),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        data=data,
        details=(packed_detail(record, examined.findings, blobs, budget) for record, examined in cells),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(page)
