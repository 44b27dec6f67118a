"""Importing results, and exporting them in one of six formats."""

from functools import partial
from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.analysis.selection import Selection, run_ids_in, select_runs
from pawbench_mcp.server.api.operation import ASK_AGAIN, JobStatus, Label, StillWorkingError, finish_job
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange import importing
from pawbench_mcp.server.exchange.exporting import Export, Format, export
from pawbench_mcp.server.exchange.importing import Imported
from pawbench_mcp.server.viewer.report import write_report
from pawbench_mcp.store.cells import load_scores, load_trace_digests
from pawbench_mcp.store.seen import first_seen, note_seen
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import split_of

_FORMATS_WITH_TRACES = ("html", "atif", "webm")
"""A bundle has them too, but it is read by importing it, and the home folder that does so keeps its own record."""


class Exported(Frozen):
    status: JobStatus
    file_count: int = 0
    paths: list[str] = []
    """The first of them. All are in one folder."""
    notes: list[str] = []
    next: str


async def import_results(
    context: ServerContext,
    path: Annotated[str, Field(description="On the server's machine")],
    suite: Annotated[str, Field(description="Default: the results' own")] = "",
    harness: Annotated[Label, Field(description="For run files")] = "",
) -> Imported:
    """Import PawBench submissions or run files, Harbor jobs, a bundle, or an agent's log."""
    admitted = await context.admission.path(context, path)
    work = partial(importing.import_results, context, admitted, suite, harness)
    try:
        return await finish_job(context, ("import", admitted, suite, harness), work)
    except StillWorkingError:
        return Imported(
            status="running", suite=suite, run_count=0, run_ids=[], cell_count=0, problems=[], next=ASK_AGAIN
        )


async def export_results(
    context: ServerContext,
    format: Format,
    run_id: Annotated[str, Field(description="Or several, with commas. Default: the suite's")] = "",
    suite: Annotated[str, Field(description="Without run_id: export all its results")] = "",
    *,
    output: str | None = None,
) -> Exported:
    """Write results to files in the server's home folder: PawBench submissions, ATIF traces, CSV, an offline HTML
    report, browser videos, or a bundle of whole runs to import elsewhere."""
    selection = Selection(suite, run_ids_in(run_id))

    async def work() -> Export:
        written = await export(context, format, selection.run_ids, suite, output, write_report)
        if format in _FORMATS_WITH_TRACES:
            written.notes.extend(await _note_traces_seen(context, selection))
        return written

    try:
        written = await finish_job(context, ("export", format, run_id, suite, output), work)
    except StillWorkingError:
        return Exported(status="running", next=ASK_AGAIN)

    paths, _ = context.caller.paginate([str(path) for path in written.paths], None, "")
    return Exported(
        status="finished",
        file_count=len(written.paths),
        paths=paths,
        notes=written.notes,
        next=f"Tell the user that the files are in {written.paths[0].parent}, on the server's machine.",
    )


async def _note_traces_seen(context: ServerContext, selection: Selection) -> list[str]:
    """Count the exported traces as read, since nothing tells when they are. Returns a note if that costs anything."""
    newly_read = 0
    for selected in await select_runs(context, selection):
        traces = await load_trace_digests(context.store, selected.runs)
        cells = [cell for cell in await load_scores(context.store, selected.runs) if cell.cell_id in traces]
        on_test = {cell.task for cell in cells if split_of(cell.task) == "test"}
        newly_read += len(on_test) - len(await first_seen(context.store, selected.suite, on_test))
        for task, saw_grading in {(cell.task, cell.saw_grading) for cell in cells}:
            await note_seen(context.store, selected.suite, task, "grading" if saw_grading else "work")

    if not newly_read:
        return []
    tasks = counted(newly_read, "test task")
    return [f"This shows the traces of {tasks}, so they are not held out for changes written from now on."]
