"""Tools for looking into cells."""

from typing import Annotated

from anyio import to_thread
from mcp.server.mcpserver import Image
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from pawbench_mcp.server.api.artifacts import Listed
from pawbench_mcp.server.api.attempts import current_artifacts, view_image
from pawbench_mcp.server.api.cells import CellReport, cells_of_pair, find_cells, follow_cell
from pawbench_mcp.server.api.traces import UNTRUSTED, Detail, StepView, open_trace, step_views
from pawbench_mcp.server.core.paging import Page, paginate
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    Limit,
    Offset,
    SliceText,
    Toolset,
    Unset,
    Wait,
    as_result,
    context_of,
    poller_of,
)
from pawbench_mcp.store.cells import load_cell
from pawbench_mcp.store.records import Cell, CellStatus
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.trace import ThreadKind

TOOLS = Toolset()

MAX_TOOLS_SHOWN = 150


class Cells(Page):
    slice: str
    cells: list[Cell]
    next: str = "get_cell gives one cell's checks and judge notes, and get_trace its steps."


class ThreadView(Frozen):
    id: str
    kind: ThreadKind
    tools: list[str]


class TracePage(Page):
    cell_id: str
    untrusted: str = UNTRUSTED
    threads: list[ThreadView]
    steps: list[StepView]
    next: str = "detail='full' cuts less, and get_artifact(path='@trace/step-N.txt') has all of step N."


class Files(Page):
    files: list[Listed]
    warnings: list[str] = []
    next: str = "Give a path to read one."


@TOOLS.add("reads")
async def list_cells(
    call: Call,
    run_id: Annotated[
        str, Field(description="With task, leave it out for that task's cells in every run")
    ] = "",
    slice: SliceText = "",
    status: CellStatus | Unset = None,
    max_score: Annotated[float, Field(ge=0, le=1)] | Unset = None,
    task: str = "",
    suite: Annotated[str, Field(description="Without run_id: the task's suite")] = "",
    limit: Limit = None,
    cursor: str = "",
    model: str = "",
    harness: str = "",
) -> Cells:
    """A run's cells, or a task's. A cell is one task, run once by one model in one harness. Scores run from 0 to 1."""
    chosen, cells = await find_cells(context_of(call), run_id, suite, task, slice)
    cells = cells_of_pair(cells, model, harness)
    if status:
        cells = [cell for cell in cells if cell.status == status]
    if max_score is not None:
        cells = [cell for cell in cells if cell.score is not None and cell.score <= max_score]
    page, position = paginate(cells, limit, cursor)
    return Cells(slice=str(chosen), cells=page, **position)


@TOOLS.add("reads")
async def get_cell(call: Call, cell_id: str, wait_seconds: Wait = 0) -> CellReport:
    """One cell in full: each check, the judge's notes, its grades and reviews, and its configuration."""
    return await follow_cell(context_of(call), cell_id, poller_of(call, wait_seconds))


@TOOLS.add("reads")
async def get_trace(
    call: Call,
    cell_id: str,
    query: Annotated[str, Field(description="Only steps that hold this text")] = "",
    detail: Detail = "brief",
    limit: Limit = None,
    cursor: str = "",
) -> TracePage:
    """What a cell's agent was told, said and did, step by step. It works while the cell runs."""
    context = context_of(call)
    cell = await load_cell(context.store, cell_id)
    trace = await open_trace(context, cell)

    steps, position = paginate(await to_thread.run_sync(step_views, trace, query, detail), limit, cursor)
    shown = {step.thread for step in steps}
    threads = [
        ThreadView(id=thread.id, kind=thread.kind, tools=list(thread.tools[:MAX_TOOLS_SHOWN]))
        for thread in trace.threads
        if thread.id in shown
    ]
    page = TracePage(cell_id=cell.cell_id, threads=paginate(threads, None, "")[0], steps=steps, **position)
    if cell.status == "running" and not cell.ended_by:
        so_far = f"The cell is still running, and has {counted(len(trace.steps), 'step')} so far."
        return page.model_copy(update={"next": f"{so_far} {page.next}"})
    return page


@TOOLS.add("reads")
async def get_artifact(
    call: Call,
    cell_id: Annotated[str, Field(description="Or an attempt_id")],
    path: Annotated[str, Field(description="Leave out to list the files")] = "",
    offset: Annotated[Offset, Field(description="next_offset, for long files")] = 0,
    limit: Limit = None,
    cursor: str = "",
) -> CallToolResult:
    """A file from a cell's workspace or logs, as text or an image; or the list of them, with what the agent changed."""
    context = context_of(call)
    artifacts = await current_artifacts(context, cell_id, path)

    if not path:
        files, position = paginate(await to_thread.run_sync(artifacts.listing), limit, cursor)
        return as_result(Files(files=files, warnings=list(artifacts.damage[:5]), **position))

    if image := await view_image(context, cell_id, artifacts, path):
        # With structured content beside it, some hosts would drop the image.
        picture = Image(data=image[0], format=image[1].removeprefix("image/")).to_image_content()
        return CallToolResult(content=[TextContent(type="text", text=f"{path}. {UNTRUSTED}"), picture])
    return as_result(await to_thread.run_sync(artifacts.excerpt, path, offset))
