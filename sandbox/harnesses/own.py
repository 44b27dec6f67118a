"""The user's own harness, from `config.toml`: a command, or an agent that speaks the Agent Client Protocol (ACP)."""

import json
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from functools import partial

from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.json_rpc import MAX_STREAM_BYTES, JsonRpcPeer, PeerError
from pawbench_mcp.sandbox.harnesses.mcp_servers import as_stdio, mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.harness import HarnessSettings


def own_harness(settings: HarnessSettings, files: Tree) -> Harness:
    package = None
    if settings.pypi or settings.npm:
        package = Package("pypi" if settings.pypi else "npm", settings.pypi or settings.npm, settings.version)

    is_acp = settings.protocol == "acp"
    return Harness(
        run_turn=None if is_acp else partial(_run_command, settings, files),
        summary=f"Your own, from config.toml ({settings.protocol}).",
        package=package,
        logs=settings.logs,
        memory_mb=settings.memory_mb,
        sessions=partial(_open_acp_agent, settings, files) if is_acp else None,
        resumes=bool(settings.continue_command),
        has_own_timers=True,
    )


async def _run_command(settings: HarnessSettings, files: Tree, context: HarnessContext) -> Ending:
    env = await _prepare(files, context) | {"TURN": str(context.turn)}
    if not context.is_first_turn:
        await context.sandbox.write(env["PROMPT_FILE"], context.prompt)

    command = settings.continue_command if context.is_continuing else settings.command
    return await context.launch(_with_path(settings, command), env, stdin=context.prompt)


@asynccontextmanager
async def _open_acp_agent(
    settings: HarnessSettings, files: Tree, context: HarnessContext
) -> AsyncGenerator[Session]:
    env = await _prepare(files, context)
    command = _with_path(settings, settings.command)
    async with context.spawn(command, env, merge=False, most_bytes=MAX_STREAM_BYTES) as process:
        try:
            yield _AcpSession(context, process)
        finally:
            context.log += process.stderr


async def _prepare(files: Tree, context: HarnessContext) -> dict[str, str]:
    """Return the harness's variables. Before its first turn, write the files that they name."""
    sandbox, endpoint = context.sandbox, context.endpoint
    folder = sandbox.scratch if sandbox.home == sandbox.workspace else sandbox.home
    env = {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "GOOGLE_GEMINI_BASE_URL": endpoint.origin,
        "GEMINI_API_KEY": endpoint.token,
        "MODEL": endpoint.model,
        "PROMPT_FILE": f"{folder}/prompt.md",
        "MCP_CONFIG": f"{folder}/mcp.json",
        "HARNESS_FILES": f"{folder}/harness",
        "SKILLS_DIR": context.skills,
        "PREFIX": context.prefix,
    }
    if context.is_first_turn:
        await sandbox.write(env["PROMPT_FILE"], context.prompt)
        servers = {"mcpServers": mcp_servers_json(context.mcp_servers)}
        await sandbox.write(env["MCP_CONFIG"], json.dumps(servers, indent=1))
        await sandbox.put(files, env["HARNESS_FILES"])
    return env


def _with_path(settings: HarnessSettings, command: str) -> str:
    """A Node program finds its runtime through PATH. A Python one does not, and must not hide the task's Python."""
    path = 'PATH="$PREFIX/bin:$PATH"' if settings.npm else 'PATH="$PATH:$PREFIX/bin"'
    return f"{path}; {command}"


class _AcpPeer(JsonRpcPeer):
    """The connection to an agent. It allows whatever the agent asks permission for."""

    def result_for(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None

        for option in objects(params.get("options")):
            if str(option.get("kind")).startswith("allow"):
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}


class _AcpSession:
    """One process and one ACP session, which take every message of a conversation."""

    def __init__(self, context: HarnessContext, process: Channel) -> None:
        self._context = context
        self._process = process
        self._agent = _AcpPeer(process)
        self._is_open = False
        self._id: object = None

    async def send(self, message: str) -> Ending:
        self._context.message = message
        try:
            if not self._is_open:
                await self._open()
            async with self._context.stopping_if_cut_off(self._cancel):
                prompt = [{"type": "text", "text": message}]
                turn = await self._agent.call("session/prompt", sessionId=self._id, prompt=prompt)
        except PeerError as error:
            self._process.stderr += f"\nThe agent failed. {error}\n".encode(errors="replace")
            return "harness_crash"

        return "step_limit" if turn.get("stopReason") == "max_turn_requests" else "finished"

    async def _open(self) -> None:
        greeting = await self._agent.call("initialize", protocolVersion=1, clientCapabilities={})
        transports = mapping(mapping(greeting.get("agentCapabilities")).get("mcpCapabilities"))
        servers = [self._describe(server, transports) for server in self._context.mcp_servers]
        workspace = self._context.sandbox.workspace
        opened = await self._agent.call("session/new", cwd=workspace, mcpServers=servers)
        self._is_open, self._id = True, opened.get("sessionId")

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
