"""Starting a run: plan it, check it, list what it installs, and launch it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from anyio import to_thread

from pawbench_mcp.sandbox.episode.environment import obstacles
from pawbench_mcp.sandbox.harnesses.choice import toolkit_of
from pawbench_mcp.sandbox.runtime.containers import RUNTIME
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.analysis.skills import SkillResult
from pawbench_mcp.server.api.operation import refuse_empty
from pawbench_mcp.server.api.runs import preflight
from pawbench_mcp.server.api.runs.control import launch
from pawbench_mcp.server.api.runs.forecast import Estimate, forecast
from pawbench_mcp.server.api.runs.looks import counting_looks, warnings_on_looks, with_answers, with_looks
from pawbench_mcp.server.api.runs.planning import draft_run, in_paired_order
from pawbench_mcp.server.api.runs.races import with_sides
from pawbench_mcp.server.api.runs.request import Draft, RunRequest
from pawbench_mcp.server.api.runs.status import AS_OBJECTS, follow
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.server.core.suites import default_note
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Runtime, Task

MAX_CELLS_PREVIEWED = 100


class CellPreview(Frozen):
    task: str
    model: str
    harness: str
    repeat: int


class RunStarted(Frozen):
    summary: str = ""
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
    estimate: Estimate
    cells: list[CellPreview]
    """The first of them, for a dry run."""
    warnings: list[str]
    note: str
    score: float | None = None
    """This and `skills` are as in `get_run`, if the run finished within the call's wait."""
    skills: Annotated[list[SkillResult], AS_OBJECTS] = []
    next: str


async def start_run(context: ServerContext, request: RunRequest) -> RunStarted:
    """Run tasks x models x harnesses in sandboxes, in the background. This spends money on model calls.
    'Rerun skill tasks on QwenPaw' is slice='skill', harnesses=['qwenpaw']."""
    poller = context.caller.poller(request.wait_seconds)
    refuse_empty(request.tasks, request.models, request.harnesses)
    draft = await with_answers(context, await draft_run(context, request.model_copy(update={"until": None})))
    if request.until:
        draft = replace(with_sides(draft), cells=in_paired_order(draft.cells, request.seed))
    errors_of = request.like if request.only == "errored" else ""
    started = await start_draft(
        context, draft, request.label, poller, dry_run=request.dry_run, errors_of=errors_of
    )
    return started.model_copy(update={"note": default_note(request.suite or request.like, draft.suite.name)})


async def start_draft(
    context: ServerContext,
    draft: Draft,
    label: str,
    poller: Poller,
    *,
    dry_run: bool = False,
    errors_of: str = "",
) -> RunStarted:
    """Check a draft, launch it and wait for it. Raises InputError before anything is spent.

    `errors_of` is the run whose errors the draft reruns, if it does only that.
    """
    preflight.require_prices(draft.plan, draft.tasks, context.settings)
    await preflight.require_toolsets(context, draft)
    described = RunStarted(
        summary=f"Nothing was started. It would run {counted(len(draft.cells), 'cell')}.",
        run_id=None,
        status="dry_run",
        suite=draft.suite.name,
        slice=draft.plan.slice,
        cell_count=len(draft.cells),
        models=list(draft.plan.models),
        harnesses=list(draft.plan.harnesses),
        sandbox=draft.plan.sandbox,
        concurrency=draft.plan.concurrency,
        to_install=await _to_install(context, draft),
        estimate=await forecast(context, draft),
        cells=_previews(draft) if dry_run else [],
        warnings=await to_thread.run_sync(preflight.warnings, context, draft),
        note="",
        next="Make the same call without dry_run to start it.",
    )
    async with counting_looks(context):
        draft = await with_looks(context, draft, errors_of)
        described = described.model_copy(update={"warnings": described.warnings + warnings_on_looks(draft)})
        if dry_run:
            return described

        plan = draft.plan.model_copy(update={"expected_cell_seconds": described.estimate.cell_seconds})
        run_id = await launch(context, draft.suite.name, label, plan, draft.cells)

    report = await follow(context, run_id, poller)
    shown = {"summary", "run_id", "status", "next"}
    if report.status == "finished":
        shown |= {"score", "skills"}
    return described.model_copy(update={name: getattr(report, name) for name in shown})


def _previews(draft: Draft) -> list[CellPreview]:
    return [
        CellPreview(task=cell.task.id, model=cell.model, harness=cell.harness, repeat=cell.repeat)
        for cell in draft.cells[:MAX_CELLS_PREVIEWED]
    ]


async def _to_install(context: ServerContext, draft: Draft) -> list[str]:
    """The images and harnesses that the run will install before its first cells."""
    sandboxes = draft.sandboxes
    missing: list[str] = []
    runtimes: set[Runtime] = {task.runtime for task in draft.tasks if not task.kind.has_own_image}
    for runtime in runtimes:
        if not await sandboxes.has_environment(runtime):
            missing.append("the stock image" if runtime == "stock" else "the task environment")

    missing += await _own_images(draft.tasks, sandboxes)
    if unprepared := [task.id for task in draft.tasks if task.setup and not await sandboxes.has_setup(task)]:
        missing.append(f"the setup of {some_of(unprepared, 5)}")

    for choice in draft.plan.harnesses.values():
        toolkit = toolkit_of(choice, context.store.blobs)
        if toolkit and not await sandboxes.has_installed(toolkit):
            missing.append(str(toolkit))
    return list(dict.fromkeys(missing))


async def _own_images(tasks: Iterable[Task], sandboxes: Sandboxes) -> list[str]:
    needs_runtime = False
    unbuilt: list[str] = []
    for task in tasks:
        if task.container and not obstacles(task, sandboxes.settings):
            needs_runtime = True
            if not await sandboxes.backend.has_own_image(task.container, sandboxes.blobs):
                unbuilt.append(task.id)

    missing = [f"the images of {some_of(unbuilt, 5)}"] if unbuilt else []
    if needs_runtime and not await sandboxes.has_installed(RUNTIME):
        missing.append(str(RUNTIME))
    return missing
