"""A typed async client for scripts. It has one method for each tool, with the tool's name, arguments and result.

async with connect() as bench:
    run = await bench.start_run(suite="starter", slice="automated", harnesses=["oracle"])
    print((await bench.wait(run.run_id)).score)
"""

import base64
import inspect
import json
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, ImageContent, TextContent
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from pawbench_mcp.server.api import (
    analysis,
    artifacts,
    attempts,
    audits,
    cells,
    exchange,
    harness_checks,
    own_tasks,
    reviews,
    setup,
    studies,
    suites,
    traces,
    variants,
)
from pawbench_mcp.server.api.operation import StillWorking, arguments_of
from pawbench_mcp.server.api.own_tasks.records import TaskRequest
from pawbench_mcp.server.api.runs import control, forking, start, status
from pawbench_mcp.server.api.runs.request import RunRequest
from pawbench_mcp.server.api.runs.status import RunReport
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS
from pawbench_mcp.server.core.settings import TOKEN_VARIABLE
from pawbench_mcp.server.mcp import viewer_app
from pawbench_mcp.store.records import UNDER_WAY

__all__ = ["Client", "RefusedError", "connect"]

HTTP_SECONDS = 300

P = ParamSpec("P")
R = TypeVar("R")
Request = TypeVar("Request")


class RefusedError(Exception):
    """The server refused a call or a connection. The message gives the cause and the fix."""


def _method(
    operation: Callable[Concatenate[Any, P], Awaitable[R]],
) -> Callable[Concatenate["Client", P], Coroutine[Any, Any, R]]:
    """Make the client's method for a tool, with the arguments and the result of the tool's operation."""
    result = TypeAdapter[R](inspect.signature(operation).return_annotation)
    signature = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *arguments_of(operation)]
    )

    async def method(self: "Client", /, *arguments: P.args, **keywords: P.kwargs) -> R:
        given = signature.bind(self, *arguments, **keywords).arguments
        del given["self"]
        # A newer server may send fields that this client does not know.
        return result.validate_python(await self.call(operation.__name__, **given), extra="ignore")

    method.__name__, method.__doc__ = operation.__name__, operation.__doc__
    vars(method).update(__signature__=signature, result=result)
    return method


def _method_with_request(
    operation: Callable[[Any, Request], Awaitable[R]], _request: Callable[P, Request]
) -> Callable[Concatenate["Client", P], Coroutine[Any, Any, R]]:
    """Do what `_method` does, and tell a type checker that the arguments are the request's fields."""
    return _method(cast(Callable[Concatenate[Any, P], Awaitable[R]], operation))


class Client:
    """A connection to one server. Every method raises RefusedError if the server refuses the call."""

    def __init__(self, session: mcp.Client) -> None:
        self._session = session

    describe_setup = _method(setup.describe_setup)
    add_suite = _method(suites.add_suite)
    add_task = _method_with_request(own_tasks.add_task, TaskRequest)
    audit_suite = _method(audits.audit_suite)
    list_slices = _method(suites.list_slices)
    list_tasks = _method(suites.list_tasks)
    get_task = _method(suites.get_task)

    start_run = _method_with_request(start.start_run, RunRequest)
    get_run = _method(status.get_run)
    list_runs = _method(status.list_runs)
    cancel_run = _method(control.cancel_run)
    resume_run = _method(control.resume_run)
    regrade_run = _method(control.regrade_run)
    delete_run = _method(control.delete_run)
    add_variant = _method(variants.add_variant)
    fork_cell = _method(forking.fork_cell)
    check_harness = _method(harness_checks.check_harness)

    list_cells = _method(cells.list_cells)
    get_cell = _method(cells.get_cell)
    get_trace = _method(traces.get_trace)
    get_artifact = _method(artifacts.get_artifact)

    start_attempt = _method(attempts.start_attempt)
    run_in_attempt = _method(attempts.run_in_attempt)
    submit_attempt = _method(attempts.submit_attempt)
    grade_output = _method(attempts.grade_output)

    get_judge_request = _method(reviews.get_judge_request)
    review_cell = _method(reviews.review_cell)

    get_leaderboard = _method(analysis.get_leaderboard)
    compare = _method(analysis.compare)
    diagnose = _method(analysis.diagnose)
    search_traces = _method(analysis.search_traces)
    get_study = _method(studies.get_study)
    add_note = _method(studies.add_note)
    import_results = _method(exchange.import_results)
    export_results = _method(exchange.export_results)
    open_viewer = _method(viewer_app.open_viewer)

    async def wait(self, run_id: str | None) -> RunReport:
        """Poll a run until it has finished or stopped, and return it. Check its `status` to see which."""
        if run_id is None:
            raise RefusedError("A dry run has nothing to wait for. Start the run without dry_run.")
        while True:
            run = await self.get_run(run_id, wait_seconds=MAX_WAIT_SECONDS)
            if run.status not in UNDER_WAY:
                return run

    async def call(self, tool: str, /, **arguments: object) -> dict[str, Any]:
        """Call a tool by name, and return its result as a dictionary."""
        while True:
            fields = _fields_of(await self._session.call_tool(tool, to_jsonable_python(arguments)))
            if fields != _STILL_WORKING:
                return fields


# A reply that holds no result, and only asks for the call to be repeated.
_STILL_WORKING = StillWorking().model_dump()


def _fields_of(result: CallToolResult) -> dict[str, Any]:
    text = "".join(block.text for block in result.content if isinstance(block, TextContent))
    if result.is_error:
        raise RefusedError(text)
    if result.structured_content is not None:
        return cast(dict[str, Any], result.structured_content)

    # A reply with images has no structured form. Its text is the result's JSON, or only a caption.
    images = [
        {"image": base64.b64decode(block.data), "media_type": block.mime_type}
        for block in result.content
        if isinstance(block, ImageContent)
    ]
    if not text.startswith('{"'):
        return images[0]
    fields: dict[str, Any] = json.loads(text)
    if "image_numbers" in fields:
        return fields | {"images": images}
    return fields | {"image": images[0]["image"]}


@asynccontextmanager
async def connect(
    url: str | None = None, token: str | None = None, *, environment: Mapping[str, str] | None = None
) -> AsyncGenerator[Client]:
    """Start a server on stdio, or connect to the shared one at `url`. Runs go on after the block ends.

    `token` defaults to PAWBENCH_TOKEN. `environment` holds the settings and keys, and defaults to this process's.
    """
    variables = dict(os.environ if environment is None else environment)
    async with AsyncExitStack() as stack:
        if url:
            http = await stack.enter_async_context(_http_client(token or variables.get(TOKEN_VARIABLE, "")))
            await _check_server(http, url)
            server = streamable_http_client(url, http_client=http)
        else:
            arguments = ["-P", "-m", "pawbench_mcp.server"]
            server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=variables)
        yield await stack.enter_async_context(open_client(mcp.Client(server)))


@asynccontextmanager
async def open_client(session: mcp.Client) -> AsyncGenerator[Client]:
    """Open an MCP session. An exception from the block comes out as itself, not inside the SDK's task groups."""
    try:
        async with session:
            yield Client(session)
    except BaseExceptionGroup as group:
        error = _first_error(group)
        raise error from error.__cause__


def _first_error(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _first_error(cast(BaseExceptionGroup[BaseException], error).exceptions[0])
    return error


def _http_client(token: str) -> httpx2.AsyncClient:
    if not token:
        raise RefusedError(f"A shared server needs its token. Give token, or set {TOKEN_VARIABLE}.")
    return httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=HTTP_SECONDS)


async def _check_server(http: httpx2.AsyncClient, url: str) -> None:
    """The SDK reports a wrong address or token only as a failed handshake, without the server's reason."""
    try:
        response = await http.head(url)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise RefusedError(f"No server answers at {url}: {error}. Start one with `serve --http`.") from None
    if fix := _HTTP_FIXES.get(response.status_code):
        raise RefusedError(f"{url} answered {response.status_code}. {fix}")


_HTTP_FIXES = {
    401: "The token is wrong. The server says where its token is when it starts.",
    404: "The server's URL ends in /mcp.",
    421: "Add this host name to the server's PAWBENCH_ALLOWED_HOSTS.",
}
