"""The tools as an MCP server: streamable HTTP with plain JSON replies and no session, on a relayed connection."""

import secrets
from typing import Protocol

from pawbench_mcp.sandbox.runtime.http import Request, Response, json_response
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object

PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601


class Toolbox(Protocol):
    tools: list[Json]

    async def call(self, name: str, arguments: Json) -> str: ...


async def answer(toolbox: Toolbox, path: str, request: Request) -> Response:
    """Answer one MCP request. `path` holds this cell's secret, since sandboxes may share the host's loopback."""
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

    outcome = await _outcome(toolbox, message["method"], mapping(message.get("params")))
    return json_response({"jsonrpc": "2.0", "id": message["id"], **outcome})


async def _outcome(toolbox: Toolbox, method: str, parameters: Json) -> Json:
    match method:
        case "initialize":
            asked = parameters.get("protocolVersion")
            greeting: Json = {
                "protocolVersion": asked if asked in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "apps", "version": "1"},
            }
            return {"result": greeting}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": toolbox.tools}}
        case "tools/call":
            name, arguments = str(parameters.get("name")), mapping(parameters.get("arguments"))
            return {"result": await _call_tool(toolbox, name, arguments)}
        case _:
            return {"error": {"code": _METHOD_NOT_FOUND, "message": "This server offers only tools."}}


async def _call_tool(toolbox: Toolbox, name: str, arguments: Json) -> Json:
    try:
        text, is_error = await toolbox.call(name, arguments), False
    except InputError as error:
        text, is_error = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": is_error}
