"""Links to the page's screens, each with a summary for a caller who cannot see the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from pawbench_mcp.server.analysis.compare import compare_named
from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.analysis.selection import run_ids_in
from pawbench_mcp.server.api.runs.status import report_on
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.cells import load_cell
from pawbench_mcp.store.records import UNDER_WAY, Cell
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import points


@dataclass(frozen=True)
class Link:
    route: str
    """The part of the page's URL after `#`."""
    summary: str

    def url(self, page: str, token: str) -> str:
        """Return the whole URL. A browser never sends the part after `#`, so the token reaches no log."""
        separator = "&" if "?" in self.route else "?"
        return f"{page}#{self.route}{separator}{urlencode({'token': token})}"


def _route(screen: str, **parameters: str) -> str:
    return f"/{screen}?{urlencode(parameters, safe=',')}"


async def link_to(context: ServerContext, run_id: str, cell_id: str, compare_with: str) -> Link:
    """Choose the screen for a cell, for runs, or else the list of runs. Raises InputError.

    `compare_with` is a second cell for a cell, and a baseline for a run. A fork is shown beside its origin.
    """
    if cell_id:
        return await _cell_link(context, await load_cell(context.store, cell_id), compare_with)
    if run_ids := run_ids_in(run_id):
        return await _run_link(context, run_ids, compare_with)
    if compare_with:
        raise InputError("compare_with needs a run_id or a cell_id to compare it with.")

    runs = await load_runs(context.store)
    under_way = sum(run.status in UNDER_WAY for run in runs)
    return Link("/runs", f"The list of runs: {len(runs)} stored, {under_way} under way.")


async def _cell_link(context: ServerContext, cell: Cell, other_id: str) -> Link:
    fork = (await load_run(context.store, cell.run_id)).plan.fork
    if fork and not other_id:
        try:
            other_id = (await load_cell(context.store, fork.cell_id)).cell_id
        except InputError:
            other_id = ""  # The origin's run was deleted.
    if not other_id:
        return Link(_route("cell", id=cell.cell_id), _in_words(cell))

    other = await load_cell(context.store, other_id)
    route = _route("side-by-side", left=other.cell_id, right=cell.cell_id)
    return Link(route, f"Two cells side by side. {_in_words(other)} {_in_words(cell)}")


def _in_words(cell: Cell) -> str:
    outcome = f"is {cell.status}" if cell.score is None else f"scored {points(cell.score)} of 100"
    return f"{cell.cell_id} ({name_of((cell.model, cell.harness))}) {outcome}."


async def _run_link(context: ServerContext, run_ids: Sequence[str], baseline: str) -> Link:
    runs = [await load_run(context.store, run_id) for run_id in run_ids]
    named = ",".join(run_ids)
    if baseline:
        comparison = await compare_named(context, baseline, named)
        return Link(_route("compare", runs=named, baseline=baseline, candidate=named), comparison.summary)

    sentences: list[str] = []
    for run in runs[:5]:
        report = await report_on(context, run)
        sentences.append(f"{run.id} on {run.suite} is {report.status}: {report.progress}. {report.summary}")
    return Link(_route("results", runs=named), " ".join(sentences))
