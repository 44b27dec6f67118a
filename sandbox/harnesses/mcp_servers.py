"""MCP servers in a sandbox, or reached from one: a client for them, and their entries in a harness's settings."""

import json
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

import anyio

from pawbench_mcp.sandbox.harnesses.json_rpc import MAX_STREAM_BYTES, JsonRpcPeer, PeerError, PeerExitedError
from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.toolset import PROTOCOL_VERSIONS
from pawbench_mcp.tasks.common.json_values import Json, objects, well_formed
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.container import McpServer

START_SECONDS = 60
EXIT_SECONDS = 2
_QUOTED_BYTES = 500
_BRIDGE = guest_source(__file__, "mcp_bridge.py")


def as_stdio(server: McpServer, python: str) -> McpServer:
    """The same server on standard streams. A remote one is reached through a bridge, which runs on `python`."""
    if server.transport == "stdio":
        return server
    arguments = ("-I", "-c", _BRIDGE, server.transport, server.url, json.dumps(server.headers))
    return McpServer(name=server.name, command=python, args=arguments)


def mcp_servers_json(servers: Iterable[McpServer]) -> dict[str, Json]:
    """The value of the `mcpServers` key that most harnesses read: each server's entry, by its name."""
    return {server.name: _entry(server) for server in servers}


class McpClient:
    """A connection to one server. `warn` is given a sentence if the server fails to start, or exits."""

    def __init__(self, server: McpServer, process: Channel, warn: Callable[[str], None]) -> None:
        self.server = server
        self.instructions = ""
        self.tools: list[Json] = []
        self.has_started = False
        self.problem = ""
        self._process = process
        self._peer = JsonRpcPeer(process)
        self._warn = warn

    async def start(self) -> None:
        """Greet the server and list its tools. A server that fails to start is left with none."""
        try:
            with anyio.fail_after(START_SECONDS):
                await self._initialize()
            self.has_started = True
        except TimeoutError:
            self._report(f"failed to start. It did not answer within {START_SECONDS} s.")
        except PeerError as error:
            self._report(f"failed to start. {error}")

    async def call_tool(self, name: str, arguments: Json) -> Json:
        """Return the tool's result. Raises PeerError."""
        try:
            return well_formed(await self._peer.call("tools/call", name=name, arguments=arguments))
        except PeerExitedError:
            self._report("exited while the agent was using it.")
            raise

    async def stop(self) -> None:
        """Close the server's input, and give it a moment to exit by itself."""
        with anyio.move_on_after(EXIT_SECONDS):
            await self._process.send_eof()
            await self._process.read()

    async def _initialize(self) -> None:
        greeting = await self._peer.call(
            "initialize",
            protocolVersion=PROTOCOL_VERSIONS[-1],
            capabilities={},
            clientInfo={"name": "pawbench-mcp", "version": "1"},
        )
        await self._peer.notify("notifications/initialized")
        if "tools" in (greeting.get("capabilities") or {}):
            self.tools = await self._list_tools()
        self.instructions = str(well_formed(greeting).get("instructions") or "")

    async def _list_tools(self) -> list[Json]:
        page = await self._peer.call("tools/list")
        tools = objects(page.get("tools"))
        while cursor := page.get("nextCursor"):
            page = await self._peer.call("tools/list", cursor=cursor)
            tools += objects(page.get("tools"))
        return [well_formed(tool) for tool in tools]

    def _report(self, what: str) -> None:
        sentence = f"The MCP server {self.server.name} {what}"
        if output := self._process.stderr[-_QUOTED_BYTES:].decode(errors="replace").strip():
            sentence += f" Its output ends: {output}"
        self.problem = sentence
        self._warn(sentence)


@asynccontextmanager
async def connect_to_server(
    server: McpServer, sandbox: Sandbox, env: Mapping[str, str], warn: Callable[[str], None]
) -> AsyncGenerator[McpClient]:
    """Start or reach a server from the sandbox, for the length of the block."""
    program = as_stdio(server, sandbox.python)
    command = [program.command, *program.args]
    async with sandbox.spawn(command, env=env, most_bytes=MAX_STREAM_BYTES) as process:
        client = McpClient(server, process, warn)
        await client.start()
        yield client
        await client.stop()


def _entry(server: McpServer) -> Json:
    if server.transport == "stdio":
        return {"type": "stdio", "command": server.command, "args": list(server.args)}

    entry: Json = {"type": "sse" if server.transport == "sse" else "http", "url": server.url}
    if server.headers:
        entry["headers"] = dict(server.headers)
    return entry
