"""The live viewer: its token, its HTTP endpoints, and the links to its screens."""

import hmac
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlencode

from anyio import to_thread
from anyio.abc import TaskGroup
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.analysis.selection import Side, read_side, run_ids_in
from pawbench_mcp.server.api.harness_checks import read_check
from pawbench_mcp.server.api.operation import Label
from pawbench_mcp.server.api.reviews import Note, Share, review_cell
from pawbench_mcp.server.api.runs.status import report_on
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.server.viewer.page import empty_page
from pawbench_mcp.server.viewer.queries import Queries
from pawbench_mcp.server.viewer.wording import for_people
from pawbench_mcp.store.cells import load_cell
from pawbench_mcp.store.records import UNDER_WAY, Cell
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import points
from pawbench_mcp.tasks.model import Frozen

PAGE_PATH = "/view"
DATA_PATHS = (f"{PAGE_PATH}/query", f"{PAGE_PATH}/review")

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The rest of the policy is in the page.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Body = TypeVar("Body", bound=Frozen)


class LiveViewer:
    """One server's viewer. Its token allows reading results and reviewing cells, and no tool calls."""

    tasks: TaskGroup
    """For the task that serves it on loopback."""
    _context: ServerContext

    def __init__(self, server_token: str = "") -> None:
        """A shared server gives its token. The viewer's is derived from it, so that links outlast a restart."""
        self.is_shared = bool(server_token)
        secret = server_token or secrets.token_urlsafe(32)
        self.token = hmac.new(secret.encode(), b"viewer", "sha256").hexdigest()[:40]
        self.loopback_url = ""
        self._queries: Queries | None = None

    @asynccontextmanager
    async def opened(self, context: ServerContext) -> AsyncGenerator[None]:
        """Answer from this context until the block ends, which also closes the loopback port."""
        async with background() as self.tasks:
            self._context, self._queries, self.loopback_url = context, None, ""
            yield

    def queries(self) -> Queries:
        """Return the queries. They are made on first use, because most sessions never open the viewer."""
        if not self._queries:
            self._queries = Queries(self._context)
        return self._queries


@dataclass(frozen=True)
class Link:
    """A link to a screen, with a summary for a caller who cannot see the page."""

    route: str
    """The part of the page's URL after `#`."""
    summary: str

    def url(self, page: str, token: str) -> str:
        """Return the whole URL. A browser never sends the part after `#`, so the token reaches no log."""
        separator = "&" if "?" in self.route else "?"
        return f"{page}#{self.route}{separator}{urlencode({'token': token})}"


class _Query(Frozen):
    query: str
    arguments: Json = {}


class _Review(Frozen):
    cell_id: str
    reviewer: Label
    judge: Share | None = None
    score: Share | None = None
    withdraw: bool = False
    note: Note = ""


def routes(viewer: LiveViewer) -> list[Route]:
    """Make the routes for the page, its queries and its reviews. The page itself holds no data.

    They check nothing about the caller, so serve them only behind a guard.
    """

    async def page(_: Request) -> Response:
        return HTMLResponse(await to_thread.run_sync(empty_page, "server"), headers=_HEADERS)

    async def query(body: _Query) -> Json:
        return await viewer.queries().answer(body.query, body.arguments)

    async def review(body: _Review) -> Json:
        try:
            report = await review_cell(viewer.queries().context, **dict(body))
        except InputError as error:
            raise InputError(for_people(str(error))) from None
        return {"score": report.score}

    query_path, review_path = DATA_PATHS
    return [
        Route(PAGE_PATH, page),
        Route(query_path, _json_endpoint(_Query, query), methods=["POST"]),
        Route(review_path, _json_endpoint(_Review, review), methods=["POST"]),
    ]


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


def _json_endpoint(
    model: type[Body], answer: Callable[[Body], Awaitable[Json]]
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            result = await answer(_parse(model, await request.body()))
        except Exception as error:
            if not (message := explain(error)):
                raise
            return PlainTextResponse(message.encode(errors="replace"), 400, _HEADERS)
        return Response(to_json(result, inf_nan_mode="null"), headers=_HEADERS, media_type="application/json")

    return endpoint


def _parse(model: type[Body], content: bytes) -> Body:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        raise InputError(describe_invalid(error)) from None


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


async def _run_link(context: ServerContext, run_ids: tuple[str, ...], baseline: str) -> Link:
    runs = [await load_run(context.store, run_id) for run_id in run_ids]
    named = ",".join(run_ids)
    if baseline:
        comparison = await compare(context, await read_side(context, baseline), Side(run_ids=run_ids))
        return Link(_route("compare", runs=named, baseline=baseline, candidate=named), comparison.summary)

    if not runs[0].plan.traits.has_scores:
        return Link(_route("checks", run=runs[0].id), (await read_check(context, runs[0].id)).summary)

    sentences: list[str] = []
    for run in runs[:5]:
        report = await report_on(context, run)
        sentences.append(f"{run.id} on {run.suite} is {report.status}: {report.progress}. {report.summary}")
    return Link(_route("results", runs=named), " ".join(sentences))


def _route(screen: str, **parameters: str) -> str:
    return f"/{screen}?{urlencode(parameters, safe=',')}"
