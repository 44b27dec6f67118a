"""Drives an agent that speaks the Agent Client Protocol on its standard streams."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager, suppress

from pawbench_mcp.sandbox.harnesses.base import HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.json_rpc import MAX_STREAM_BYTES, JsonRpcPeer, PeerError
from pawbench_mcp.sandbox.harnesses.mcp_config import as_stdio
from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.sandbox import Command
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending


class Peer(JsonRpcPeer):
    """The connection to an agent. It allows whatever the agent asks permission for."""

    def result_for(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None

        for option in objects(params.get("options")):
            if str(option.get("kind")).startswith("allow"):
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}


class AcpSession:
    """One process and one ACP session, which take every message of a conversation."""

    def __init__(self, context: HarnessContext, process: Channel) -> None:
        self._context = context
        self._process = process
        self._agent = Peer(process)
        self._opened: Json | None = None

    async def send(self, message: str) -> Ending:
        self._context.message = message
        try:
            if self._opened is None:
                self._opened = await self._open()
            async with self._context.stopping_if_cut_off(self._cancel):
                prompt = [{"type": "text", "text": message}]
                turn = await self._agent.call("session/prompt", sessionId=self._id, prompt=prompt)
        except PeerError as error:
            self._process.stderr += f"\nThe agent failed. {error}\n".encode(errors="replace")
            return "harness_crash"

        return "step_limit" if turn.get("stopReason") == "max_turn_requests" else "finished"

    @property
    def _id(self) -> object:
        return mapping(self._opened).get("sessionId")

    async def _open(self) -> Json:
        greeting = await self._agent.call("initialize", protocolVersion=1, clientCapabilities={})
        transports = mapping(mapping(greeting.get("agentCapabilities")).get("mcpCapabilities"))
        servers = [self._describe(server, transports) for server in self._context.mcp_servers]
        return await self._agent.call("session/new", cwd=self._context.sandbox.workspace, mcpServers=servers)

    def _describe(self, server: McpServer, transports: Json) -> Json:
        """Every agent takes servers on standard streams, so any other kind that it lacks is bridged to those."""
        kind = "sse" if server.transport == "sse" else "http"
        if server.transport != "stdio" and transports.get(kind):
            headers = [{"name": name, "value": value} for name, value in server.headers.items()]
            return {"type": kind, "name": server.name, "url": server.url, "headers": headers}

        program = as_stdio(server, self._context.sandbox.python)
        return {"name": server.name, "command": program.command, "args": list(program.args), "env": []}

    async def _cancel(self) -> None:
        await self._agent.notify("session/cancel", sessionId=self._id)
        with suppress(PeerError):  # Some agents answer a cancelled prompt with an error.
            await self._agent.wait_for_result("session/prompt")


@asynccontextmanager
async def open_acp(
    context: HarnessContext, command: Command, env: Mapping[str, str]
) -> AsyncGenerator[Session]:
    """Keep the agent running for the block."""
    variables = {**context.env, **env}
    async with context.sandbox.spawn(command, env=variables, most_bytes=MAX_STREAM_BYTES) as process:
        try:
            yield AcpSession(context, process)
        finally:
            context.log += process.stderr
