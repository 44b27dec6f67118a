"""Drawing conclusions from stored results: leaderboards, comparisons, diagnoses and searches."""

from functools import partial
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.server.analysis import diagnosis, search
from pawbench_mcp.server.analysis.charts import comparison_chart, leaderboard_chart
from pawbench_mcp.server.analysis.compare import SideBySide
from pawbench_mcp.server.analysis.compare import compare as compare_sides
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.leaderboard import GroupBy, Leaderboard, leaderboard
from pawbench_mcp.server.analysis.selection import Selection, read_side, run_ids_in
from pawbench_mcp.server.api.operation import JobStatus, Limit, SliceText, finish_job
from pawbench_mcp.server.api.traces import UNTRUSTED
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.paging import Page
from pawbench_mcp.store.seen import note_work_seen
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.options import Unset
from pawbench_mcp.tasks.model.trace import Role

MAX_SPREADS_SHOWN = 20
MAX_SLICES_SHOWN = 12
MAX_SUBSETS_SHOWN = 12
MAX_SHOWN_FOR_A_SUBSET = 2


class Charted(Frozen):
    image: bytes | None = None
    """The chart as a PNG, if the call had `chart=True`."""


class ChartedLeaderboard(Page, Leaderboard, Charted):
    pass


class ChartedComparison(Comparison, Charted):
    @property
    def parts(self) -> list[Comparison]:
        """One comparison for each subset. With no subsets, that is this one."""
        return [self]


class ChartedSideBySide(SideBySide, Charted):
    @property
    def parts(self) -> list[Comparison]:
        """One comparison for each subset."""
        return self.subsets


class FlaggedCell(Frozen):
    cell_id: str
    score: float | None
    steps: tuple[int, ...]
    detail: str


class DiagnosisPage(Page, Diagnosis):
    status: JobStatus = "finished"
    flagged: list[FlaggedCell]
    """With a kind, these are what is paged."""
    next: str = "To test a finding, pass its experiment to start_run, and also its control if it has one."


class SearchPage(search.TraceSearch):
    status: JobStatus = "finished"
    untrusted: str = UNTRUSTED
    next: str = (
        "get_trace shows a match in full. A gap between the two scores is a lead, and proves no cause."
    )


async def get_leaderboard(
    context: ServerContext,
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
) -> ChartedLeaderboard:
    """Rank models and harnesses on a slice, with 95% intervals, each model's harness spread, and the variance due
    to model and harness. A row needs scores on 90% of the tasks in view. chart adds a PNG."""
    selection = Selection(suite, run_ids_in(*run_ids or ()))
    board = await leaderboard(
        context, selection, slice, by=group_by, split_by=split_by, model=model, harness=harness
    )
    image = await to_thread.run_sync(leaderboard_chart, board) if chart else None
    rows, position = context.caller.paginate(board.rows, limit, cursor)
    spreads = board.spreads
    if context.caller.is_assistant:
        spreads = [] if cursor else spreads[:MAX_SPREADS_SHOWN]
    shown = board.model_copy(update={"rows": rows, "spreads": spreads})
    return ChartedLeaderboard(**dict(shown), **position, image=image)


async def compare(
    context: ServerContext,
    baseline: Annotated[
        str,
        Field(description="A run id, 'model=..., harness=...', 'label=...', 'configuration=...', or a mix"),
    ],
    candidate: str,
    slice: SliceText = "",
    suite: str = "",
    chart: bool = False,
) -> ChartedComparison | ChartedSideBySide:
    """Test whether candidate differs from baseline, paired by task, with the slices and tasks that moved most,
    the change in cost, the settings that differ and each finding's count. Each subset has its own test."""
    sides = await read_side(context, baseline), await read_side(context, candidate)
    found = await compare_sides(context, *sides, slice, suite)
    if context.caller.is_assistant:
        found = _abridged(found)
    image = await to_thread.run_sync(comparison_chart, found) if chart else None
    charted = ChartedComparison if isinstance(found, Comparison) else ChartedSideBySide
    return charted(**dict(found), image=image)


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


async def diagnose(
    context: ServerContext,
    run_id: Annotated[str, Field(description="Default: the newest run")] = "",
    slice: SliceText = "",
    kind: Annotated[str, Field(description="List all cells with this finding")] = "",
    limit: Limit = None,
    cursor: str = "",
    run_ids: list[str] | Unset = None,
    label: str = "",
) -> DiagnosisPage:
    """Heuristic findings on where runs lost points, each with an owner (model, harness, task or infrastructure),
    trace steps, a fix, and an experiment: the start_run arguments that test it. Points are out of 100."""
    runs = run_ids_in(run_id, *run_ids or ())
    work = partial(diagnosis.diagnose, context, runs, slice, kind, label)
    whole, cells = await finish_job(context, ("diagnose", runs, slice, kind, label), work)
    if not kind and context.caller.is_assistant:
        whole = whole.model_copy(update={"summary": _with_costliest(whole)})
    if kind:
        flagged, position = context.caller.paginate(_flagged(cells, kind), limit, cursor)
        page = DiagnosisPage(**dict(whole), flagged=flagged, **position)
    else:
        findings, position = context.caller.paginate(whole.findings, limit, cursor)
        shown = whole.model_copy(update={"findings": findings})
        page = DiagnosisPage(**dict(shown), flagged=[], **position)

    # The reply quotes the cells that it gives as evidence.
    written = page.model_dump_json(exclude={"unexplained_cells"})
    await note_work_seen(context.store, (cell.cell_id for cell in cells if f'{cell.cell_id}"' in written))
    return page


def _with_costliest(whole: Diagnosis) -> str:
    """Add each owner's costliest finding to the summary, since a model may read no further."""
    costliest: dict[str, str] = {}
    for finding in sorted(whole.findings, key=lambda finding: -finding.points_lost):
        if finding.points_lost:
            cells = counted(finding.cell_count, "cell")
            costliest.setdefault(finding.owner, f"{finding.kind} ({finding.owner}, {cells})")
    leads = f" The costliest finding of each owner: {', '.join(costliest.values())}." if costliest else ""
    return whole.summary + leads


def _flagged(cells: list[DiagnosedCell], kind: str) -> list[FlaggedCell]:
    flagged: list[FlaggedCell] = []
    for cell in sorted(cells, key=lambda cell: -cell.loss):
        for finding in cell.findings:
            if finding.kind == kind:
                flagged.append(
                    FlaggedCell(
                        cell_id=cell.cell_id, score=cell.score, steps=finding.steps, detail=finding.detail
                    )
                )
    return flagged


async def search_traces(
    context: ServerContext,
    query: str,
    regex: bool = False,
    role: Role | Unset = None,
    run_id: str = "",
    suite: str = "",
    slice: SliceText = "",
    limit: Limit = None,
    cursor: str = "",
) -> SearchPage:
    """Find text, in any case, in a run's or a suite's traces, with the mean scores of cells with and without it."""
    selection = Selection(suite, run_ids_in(run_id))
    work = partial(search.search_traces, context, query, selection, regex, role, slice, limit, cursor)
    key = ("search_traces", query, regex, role, run_id, suite, slice, limit, cursor)
    return SearchPage(**dict(await finish_job(context, key, work)))
