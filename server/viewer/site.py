"""The live viewer's HTTP endpoints. They check nothing about the caller, so serve them only behind a guard."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from anyio import to_thread
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from pawbench_mcp.server.api.operation import Label
from pawbench_mcp.server.api.reviews import Note, Share, review_cell
from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.server.viewer.document import empty_page
from pawbench_mcp.server.viewer.live import LiveViewer
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import Json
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
    """Make the routes for the page, its queries and its reviews. The page itself holds no data."""

    async def page(_: Request) -> Response:
        return HTMLResponse(await to_thread.run_sync(empty_page, "server"), headers=_HEADERS)

    async def query(body: _Query) -> Json:
        return await viewer.queries().answer(body.query, body.arguments)

    async def review(body: _Review) -> Json:
        report = await review_cell(viewer.queries().context, **dict(body))
        return {"score": report.score}

    query_path, review_path = DATA_PATHS
    return [
        Route(PAGE_PATH, page),
        Route(query_path, _json_endpoint(_Query, query), methods=["POST"]),
        Route(review_path, _json_endpoint(_Review, review), methods=["POST"]),
    ]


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
