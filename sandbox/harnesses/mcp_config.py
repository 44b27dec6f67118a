"""MCP servers, written as harnesses read them from their settings."""

import json
from collections.abc import Iterable

from pawbench_mcp.sandbox.runtime.guest_files import guest_source
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.container import McpServer

ALL_TRANSPORTS = ("stdio", "streamable-http", "sse")

_BRIDGE = guest_source("mcp_bridge.py")


def as_stdio(server: McpServer, python: str) -> McpServer:
    """The same server on standard streams. A remote one is reached through a bridge, which runs on `python`."""
    if server.transport == "stdio":
        return server
    arguments = ("-I", "-c", _BRIDGE, server.transport, server.url, json.dumps(server.headers))
    return McpServer(name=server.name, command=python, args=arguments)


def mcp_servers_json(servers: Iterable[McpServer]) -> dict[str, Json]:
    """The value of the `mcpServers` key that most harnesses read: each server's entry, by its name."""
    return {server.name: _entry(server) for server in servers}


def _entry(server: McpServer) -> Json:
    if server.transport == "stdio":
        return {"type": "stdio", "command": server.command, "args": list(server.args)}

    entry: Json = {"type": "sse" if server.transport == "sse" else "http", "url": server.url}
    if server.headers:
        entry["headers"] = dict(server.headers)
    return entry
