"""Tools that bring results in and write them out."""

from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.analysis.selection import run_ids_in
from pawbench_mcp.server.api.export import Format, export
from pawbench_mcp.server.core.paging import paginate
from pawbench_mcp.server.exchange import importing
from pawbench_mcp.server.exchange.importing import Imported
from pawbench_mcp.server.mcp.tools.base import Call, JobStatus, Label, Toolset, context_of
from pawbench_mcp.server.mcp.tools.jobs import ASK_AGAIN, outcome_of
from pawbench_mcp.tasks.model import Frozen

TOOLS = Toolset()


class Exported(Frozen):
    status: JobStatus
    file_count: int = 0
    paths: list[str] = []
    """The first of them. All are in one folder."""
    notes: list[str] = []
    next: str


@TOOLS.add("adds", repeatable=True)
async def import_results(
    call: Call,
    path: Annotated[str, Field(description="On the server's machine")],
    suite: Annotated[str, Field(description="Default: the results' own")] = "",
    harness: Annotated[Label, Field(description="For run files")] = "",
) -> Imported:
    """Import PawBench submissions or run files, Harbor job folders, or a bundle."""
    context = context_of(call)
    admitted = await context.admission.path(context, path)
    imported = await outcome_of(
        call,
        ("import", admitted, suite, harness),
        lambda: importing.import_results(context, admitted, suite, harness),
    )
    return imported or Imported(
        status="running", suite=suite, run_count=0, run_ids=[], cell_count=0, problems=[], next=ASK_AGAIN
    )


@TOOLS.add("adds", repeatable=True)
async def export_results(
    call: Call,
    format: Format,
    run_id: Annotated[str, Field(description="Or several, with commas. Default: the suite's")] = "",
    suite: Annotated[str, Field(description="Without run_id: export all its results")] = "",
) -> Exported:
    """Write results to files in the server's home folder: PawBench submissions, ATIF traces, CSV, an offline HTML
    report, browser videos, or a bundle of whole runs to import elsewhere."""
    run_ids = run_ids_in(run_id)
    written = await outcome_of(
        call, ("export", format, run_id, suite), lambda: export(context_of(call), format, run_ids, suite)
    )
    if not written:
        return Exported(status="running", next=ASK_AGAIN)

    return Exported(
        status="finished",
        file_count=len(written.paths),
        paths=paginate([str(path) for path in written.paths], None, "")[0],
        notes=written.notes,
        next=f"Tell the user that the files are in {written.paths[0].parent}, on the server's machine.",
    )
