"""Tools that draw conclusions from stored results."""

from collections.abc import Callable
from typing import Annotated

from anyio import to_thread
from mcp.server.mcpserver import Image
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.server.analysis import diagnosis, search
from pawbench_mcp.server.analysis.charts import comparison_chart, leaderboard_chart
from pawbench_mcp.server.analysis.compare import SideBySide, compare_named
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.leaderboard import GroupBy, Leaderboard, leaderboard
from pawbench_mcp.server.analysis.selection import Selection, run_ids_in
from pawbench_mcp.server.api.traces import UNTRUSTED
from pawbench_mcp.server.core.paging import Page, paginate
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    JobStatus,
    Limit,
    SliceText,
    Toolset,
    Unset,
    as_result,
    context_of,
)
from pawbench_mcp.server.mcp.tools.jobs import ASK_AGAIN, outcome_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.trace import Role

TOOLS = Toolset()

MAX_SPREADS_SHOWN = 20
MAX_SLICES_SHOWN = 12
MAX_SUBSETS_SHOWN = 12
MAX_SHOWN_FOR_A_SUBSET = 2


class LeaderboardPage(Page, Leaderboard):
    pass


@TOOLS.add("reads")
async def get_leaderboard(
    call: Call,
    suite: str = "",
    slice: SliceText = "",
    run_ids: list[str] | Unset = None,
    group_by: GroupBy = "pair",
    split_by: Annotated[str, Field(description="A dimension, such as modality")] = "",
    chart: bool = False,
    limit: Limit = None,
    cursor: str = "",
    model: str = "",
    harness: str = "",
) -> CallToolResult:
    """Rank models and harnesses on a slice, with 95% intervals, each model's harness spread, and the variance due
    to model and harness. A row needs scores on 90% of the tasks in view. chart adds a PNG."""
    selection = Selection(suite, run_ids_in(*run_ids or ()))
    board = await leaderboard(
        context_of(call), selection, slice, by=group_by, split_by=split_by, model=model, harness=harness
    )
    rows, position = paginate(board.rows, limit, cursor)
    shown = {"rows": rows, "spreads": [] if cursor else board.spreads[:MAX_SPREADS_SHOWN]}
    reply = LeaderboardPage(**dict(board.model_copy(update=shown)), **position)
    return await _with_chart(reply, lambda: leaderboard_chart(board)) if chart else as_result(reply)


@TOOLS.add("reads")
async def compare(
    call: Call,
    baseline: Annotated[
        str,
        Field(description="A run id, 'model=..., harness=...', 'label=...', 'configuration=...', or a mix"),
    ],
    candidate: str,
    slice: SliceText = "",
    suite: str = "",
    chart: bool = False,
) -> CallToolResult:
    """Test whether candidate differs from baseline, paired by task, with the slices and tasks that moved most,
    the change in cost, the settings that differ and each finding's count. Each subset has its own test."""
    whole = await compare_named(context_of(call), baseline, candidate, slice, suite)
    reply = _abridged(whole)
    return await _with_chart(reply, lambda: comparison_chart(reply)) if chart else as_result(reply)


def _abridged(whole: Comparison | SideBySide) -> Comparison | SideBySide:
    if isinstance(whole, Comparison):
        return whole.model_copy(update={"by_slice": whole.by_slice[:MAX_SLICES_SHOWN]})

    subsets: list[Comparison] = []
    for subset in whole.subsets[:MAX_SUBSETS_SHOWN]:
        lists = ("by_slice", "by_pair", "moved_most", "findings")
        shortened = {name: getattr(subset, name)[:MAX_SHOWN_FOR_A_SUBSET] for name in lists}
        subsets.append(subset.model_copy(update=shortened))
    warnings = whole.warnings[:MAX_SUBSETS_SHOWN]
    if len(subsets) < len(whole.subsets):
        warnings.append(f"These are {len(subsets)} of {len(whole.subsets)} subsets. A slice picks others.")
    return whole.model_copy(update={"subsets": subsets, "warnings": warnings})


class Flagged(Frozen):
    cell_id: str
    score: float | None
    steps: tuple[int, ...]
    detail: str


class DiagnosisPage(Page, Diagnosis):
    status: JobStatus = "finished"
    flagged: list[Flagged]
    """With a kind, these are what is paged."""
    next: str = (
        "To test a finding, pass its experiment to start_run, and then its compare to compare. "
        "get_trace shows the evidence's steps, and kind lists every cell of one finding."
    )


class StillWorking(Frozen):
    status: JobStatus = "running"
    next: str = ASK_AGAIN


@TOOLS.add("reads")
async def diagnose(
    call: Call,
    run_id: Annotated[str, Field(description="Default: the newest run")] = "",
    slice: SliceText = "",
    kind: Annotated[str, Field(description="List all cells with this finding")] = "",
    limit: Limit = None,
    cursor: str = "",
    run_ids: list[str] | Unset = None,
    label: str = "",
) -> CallToolResult:
    """Heuristic findings on where runs lost points, each with an owner (model, harness, task or infrastructure),
    trace steps, a fix, and an experiment: the start_run arguments that test it. Points are out of 100."""
    runs = run_ids_in(run_id, *run_ids or ())
    outcome = await outcome_of(
        call,
        ("diagnose", runs, slice, kind, label),
        lambda: diagnosis.diagnose(context_of(call), runs, slice, kind, label),
    )
    if not outcome:
        return as_result(StillWorking())

    whole, cells = outcome
    if kind:
        flagged, position = paginate(_flagged(cells, kind), limit, cursor)
        return as_result(DiagnosisPage(**dict(whole), flagged=flagged, **position))
    findings, position = paginate(whole.findings, limit, cursor)
    shown = whole.model_copy(update={"findings": findings})
    return as_result(DiagnosisPage(**dict(shown), flagged=[], **position))


def _flagged(cells: list[DiagnosedCell], kind: str) -> list[Flagged]:
    flagged: list[Flagged] = []
    for cell in sorted(cells, key=lambda cell: -cell.loss):
        for finding in cell.findings:
            if finding.kind == kind:
                flagged.append(
                    Flagged(
                        cell_id=cell.cell_id, score=cell.score, steps=finding.steps, detail=finding.detail
                    )
                )
    return flagged


class SearchPage(search.TraceSearch):
    status: JobStatus = "finished"
    untrusted: str = UNTRUSTED
    next: str = (
        "get_trace shows a match in full. A gap between the two scores is a lead, and proves no cause."
    )


@TOOLS.add("reads")
async def search_traces(
    call: Call,
    query: str,
    regex: bool = False,
    role: Role | Unset = None,
    run_id: str = "",
    suite: str = "",
    slice: SliceText = "",
    limit: Limit = None,
    cursor: str = "",
) -> CallToolResult:
    """Find text, in any case, in a run's or a suite's traces, with the mean scores of cells with and without it."""
    found = await outcome_of(
        call,
        ("search_traces", query, regex, role, run_id, suite, slice, limit, cursor),
        lambda: search.search_traces(
            context_of(call),
            query,
            Selection(suite, run_ids_in(run_id)),
            is_regex=regex,
            role=role,
            slice_text=slice,
            limit=limit,
            cursor=cursor,
        ),
    )
    return as_result(SearchPage(**dict(found)) if found else StillWorking())


async def _with_chart(reply: Frozen, draw: Callable[[], bytes]) -> CallToolResult:
    """Reply with JSON text and a chart. There is no structured content, since some hosts would then drop the image."""
    picture = Image(data=await to_thread.run_sync(draw), format="png").to_image_content()
    return CallToolResult(content=[TextContent(type="text", text=reply.model_dump_json()), picture])
