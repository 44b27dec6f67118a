"""Tools that run in the worker, such as the apps or a browser, and the MCP server through which a sandbox uses them.

The server speaks streamable HTTP with plain JSON replies and no session, on a relayed connection.
"""

import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from pawbench_mcp.sandbox.runtime.http import Request, Response, json_response, serve_http
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.model.trace import Screen

PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601


class BadCallError(Exception):
    """The model called a tool in a way that cannot be carried out."""


@dataclass(frozen=True)
class Result:
    text: str
    image: str = ""
    """A data URL."""
    screen: Screen | None = None
    is_error: bool = False


@dataclass(frozen=True)
class Toolset:
    name: str
    """The name of its MCP server."""
    tools: list[Json]
    """In the format of MCP's `tools/list`."""
    call: Callable[[str, Json], Awaitable[Result]]
    """Raises BadCallError, and InputError for a call that the tool refuses."""


def object_schema(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}


@asynccontextmanager
async def serve_toolset(toolset: Toolset, sandbox: Sandbox) -> AsyncGenerator[str]:
    """Yield the server's URL in the sandbox. It holds a secret, since sandboxes may share the host's loopback."""
    path = f"/{secrets.token_hex(16)}/mcp"
    async with sandbox.listen(partial(serve_http, partial(_answer, toolset, path))) as origin:
        yield origin + path


async def _answer(toolset: Toolset, path: str, request: Request) -> Response:
    if not secrets.compare_digest(request.path.encode(), path.encode()):
        return Response(b"", 404)
    if request.method != "POST":
        return Response(b"", 405, headers={"allow": "POST"})

    message = read_object(request.body)
    if not isinstance(message.get("method"), str):
        error = {"code": _INVALID_REQUEST, "message": "Send one JSON-RPC request, as a JSON object."}
        return json_response({"jsonrpc": "2.0", "id": None, "error": error}, 400)
    if "id" not in message:
        return Response(b"", 202)

    outcome = await _run_method(toolset, message["method"], mapping(message.get("params")))
    return json_response({"jsonrpc": "2.0", "id": message["id"], **outcome})


async def _run_method(toolset: Toolset, method: str, parameters: Json) -> Json:
    match method:
        case "initialize":
            asked = parameters.get("protocolVersion")
            greeting: Json = {
                "protocolVersion": asked if asked in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": toolset.name, "version": "1"},
            }
            return {"result": greeting}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": toolset.tools}}
        case "tools/call":
            try:
                result = await toolset.call(str(parameters.get("name")), mapping(parameters.get("arguments")))
            except (InputError, BadCallError) as error:
                result = Result(str(error), is_error=True)
            content = [{"type": "text", "text": result.text}]
            if result.image:
                media_type, _, data = result.image.removeprefix("data:").partition(";base64,")
                content.append({"type": "image", "mimeType": media_type, "data": data})
            return {"result": {"content": content, "isError": result.is_error}}
        case _:
            return {"error": {"code": _METHOD_NOT_FOUND, "message": "This server offers only tools."}}
