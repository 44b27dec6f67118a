"""Starting a run: plan it, check it, forecast it and launch it. The tool and the command both call `start_run`."""

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import default_note
from pawbench_mcp.server.core.waiting import Poller
from pawbench_mcp.server.results.run_status import follow
from pawbench_mcp.server.runs import forecast, preflight
from pawbench_mcp.server.runs.control import launch
from pawbench_mcp.server.runs.draft import Draft
from pawbench_mcp.server.runs.planning import draft_run
from pawbench_mcp.server.runs.request import RunRequest
from pawbench_mcp.tasks.model import Frozen

MAX_CELLS_PREVIEWED = 100


class CellPreview(Frozen):
    task: str
    model: str
    harness: str
    repeat: int


class RunStarted(Frozen):
    run_id: str | None
    status: str
    suite: str
    slice: str
    cell_count: int
    models: list[str]
    harnesses: list[str]
    sandbox: str
    concurrency: int
    to_install: list[str]
    estimate: forecast.Estimate
    cells: list[CellPreview]
    """The first of them, for a dry run."""
    warnings: list[str]
    note: str
    score: float | None = None
    """As in `get_run`, if the run finished within the call's wait."""
    next: str


async def start_run(context: ServerContext, request: RunRequest, *, dry_run: bool) -> RunStarted:
    """Start the run, or with `dry_run` only describe it. Raises InputError before anything is spent."""
    draft = await draft_run(context, request)
    started = await start_draft(context, draft, request.label, dry_run=dry_run)
    return started.model_copy(update={"note": default_note(request.suite or request.like, draft.suite)})


async def start_draft(context: ServerContext, draft: Draft, label: str, *, dry_run: bool) -> RunStarted:
    preflight.require_prices(draft.plan, draft.tasks, context.settings)
    await preflight.require_browser(context, draft)
    described = RunStarted(
        run_id=None,
        status="dry_run",
        suite=draft.suite.name,
        slice=draft.plan.slice,
        cell_count=len(draft.cells),
        models=list(draft.plan.models),
        harnesses=list(draft.plan.harnesses),
        sandbox=draft.plan.sandbox,
        concurrency=draft.plan.concurrency,
        to_install=await forecast.to_install(context, draft),
        estimate=await forecast.estimate(context, draft),
        cells=_previews(draft) if dry_run else [],
        warnings=await to_thread.run_sync(preflight.warnings, context, draft),
        note="",
        next="Make the same call without dry_run to start it.",
    )
    if dry_run:
        return described

    plan = draft.plan
    if seconds := described.estimate.seconds:
        at_a_time = min(plan.concurrency, len(draft.cells))
        plan = plan.model_copy(update={"expected_cell_seconds": seconds * at_a_time / len(draft.cells)})
    run_id = await launch(context, draft.suite.name, label, plan, draft.cells)
    return described.model_copy(update={"run_id": run_id, "status": "queued", "next": "get_run follows it."})


async def after_waiting(context: ServerContext, started: RunStarted, poller: Poller) -> RunStarted:
    """Wait for a run that has been started, and add how it then stands."""
    if not started.run_id:
        return started
    report = await follow(context, started.run_id, poller)
    score = report.score if report.status == "finished" else None
    return started.model_copy(update={"status": report.status, "score": score, "next": report.next})


def _previews(draft: Draft) -> list[CellPreview]:
    return [
        CellPreview(task=cell.task.id, model=cell.model, harness=cell.harness, repeat=cell.repeat)
        for cell in draft.cells[:MAX_CELLS_PREVIEWED]
    ]
