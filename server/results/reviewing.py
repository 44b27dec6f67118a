"""Reviewing a cell: giving a verdict, an override or a note."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.results.cells import CellReport, report_on_cell
from pawbench_mcp.server.results.judge_request import unjudged_cells
from pawbench_mcp.store.cells import load_cell
from pawbench_mcp.store.reviews import Review, save_review
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.common.errors import InputError

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Note = Annotated[str, Field(max_length=10_000)]


async def review_cell(
    context: ServerContext,
    cell_id: str,
    *,
    reviewer: str,
    judge: float | None,
    score: float | None,
    withdraw: bool,
    note: str,
) -> CellReport:
    """Store a review, and return the cell as it then is. Raises InputError."""
    if withdraw and score is not None:
        raise InputError("Give either score or withdraw. A new score replaces the earlier override.")
    if judge is None and score is None and not withdraw and not note.strip():
        raise InputError("Give judge (the judge's part), score (an override), withdraw, or a note.")

    cell = await load_cell(context.store, cell_id)
    run = await load_run(context.store, cell.run_id)
    review = Review(
        reviewed_at=datetime.now(UTC).replace(microsecond=0),
        reviewer=reviewer,
        judge=judge,
        score=score,
        withdraw=withdraw,
        note=note.strip(),
    )
    await save_review(context.store, cell.cell_id, review, is_callers_work=run.plan.traits.is_callers_work)
    report = await report_on_cell(context, await load_cell(context.store, cell.cell_id))
    return report if judge is None else await _after_verdict(context, report)


async def _after_verdict(context: ServerContext, report: CellReport) -> CellReport:
    """Say if the verdict does not count in the score, and whether other cells still need one."""
    warnings, advice = list(report.warnings), report.next
    if not report.overridden and (report.ungated_score or 0) > (report.score or 0):
        warnings.append(
            "The checks scored too low for the judge's part to count. If they are wrong too, give score to override."
        )
    if waiting := await unjudged_cells(context, report.run_id):
        advice = (
            f"Cells that still need a judge: {len(waiting)}. "
            f"get_judge_request(run_id='{report.run_id}') gives the next."
        )
    return report.model_copy(update={"warnings": warnings, "next": advice})
