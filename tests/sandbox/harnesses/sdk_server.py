"""A server made with the MCP SDK. Its argument is its transport. Over HTTP it prints its port."""

import base64
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

server = MCPServer("sums", instructions="Add with me.")


@server.tool()
async def add(left: int, right: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return left + right


@server.tool()
def refuse() -> str:
    raise ToolError("Not today.")


@server.tool()
def draw() -> Image:
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
def crash() -> str:
    os._exit(1)


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
