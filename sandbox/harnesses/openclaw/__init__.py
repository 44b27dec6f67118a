"""OpenClaw, through its gateway: the mode that PawBench used, and the only one in which sub-agents work."""

import json
import re
import shlex
import socket
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from pawbench_mcp.sandbox.harnesses.base import (
    REQUEST_TIMEOUT_SECONDS,
    Harness,
    HarnessContext,
    OneTurnSession,
    Session,
)
from pawbench_mcp.sandbox.harnesses.packages import Package, fill_compile_cache, link_compile_cache
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

_ENV = {
    "OPENCLAW_NO_RESPAWN": "1",
    "OPENCLAW_NO_AUTO_UPDATE": "1",
    "DO_NOT_TRACK": "1",
    "OPENCLAW_DISABLE_BONJOUR": "1",
    "OPENCLAW_SKIP_CHANNELS": "1",
}

_YIELDED = re.compile(rb'"yielded":\s*true')
_ACTIVE = re.compile(rb'"hasActive(Subagent)?Run":\s*true')
_POLL_SECONDS = 2


@asynccontextmanager
async def open_openclaw(context: HarnessContext) -> AsyncGenerator[Session]:
    """Keep the gateway running for one conversation. A later one finds the same settings and memory."""
    if context.is_first_turn:
        await _configure(context)

    if "embedded" in context.variants:
        yield OneTurnSession(_send_message, context, resumes=True)
        return

    gateway = _openclaw(context, "gateway", "run")
    async with context.service(gateway, _ENV, ready=rb"\[gateway\]\S* \S*ready") as is_ready:
        yield OneTurnSession(partial(_take_turn, is_ready), context, resumes=True)


async def _configure(context: HarnessContext) -> None:
    """OpenClaw puts a login shell's PATH first, which would hide the task's Python behind the system's.

    Its setting against that costs seconds: with any `tools` key, it runs its migrations even in a new home folder.
    So the login shell is given the task's PATH instead, unless the home folder belongs to the task's own image.
    """
    path = (await context.sandbox.run('printf %s "$PATH"')).stdout.decode()
    if context.task.kind.has_own_image:
        await context.configure(".openclaw/openclaw.json", _settings(context, path.split(":")))
    else:
        await context.configure(".openclaw/openclaw.json", _settings(context))
        line = f'\nexport PATH={shlex.quote(path)}:"$PATH"\n'
        await context.set_up("cat >> ~/.profile", stdin=line)
    await link_compile_cache(context.sandbox, context.prefix)


async def _take_turn(is_ready: bool, context: HarnessContext) -> Ending:
    if not is_ready:
        return "harness_crash"

    start = len(context.log)
    async with context.stopping_if_cut_off(partial(_abort, context)):
        ending = await _send_message(context)
        if ending == "finished" and _YIELDED.search(context.log, start):
            return await _wait_until_idle(context)
        return ending


async def _send_message(context: HarnessContext) -> Ending:
    await context.write_file(".openclaw/prompt.md", context.prompt)
    prompt_file = f"{context.sandbox.home}/.openclaw/prompt.md"

    command = _openclaw(context, "agent", "--agent", "main", "--session-id", _session_id(context))
    # Our clock ends the turn, so OpenClaw's own is set beyond it.
    command += ["--message-file", prompt_file, "--timeout", str(REQUEST_TIMEOUT_SECONDS), "--json"]
    if "embedded" in context.variants:
        command.append("--local")
    return await context.launch(command, _ENV)


async def _abort(context: HarnessContext) -> None:
    session = {"key": f"agent:main:explicit:{_session_id(context)}", "clearQueued": True}
    abort = _openclaw(context, "gateway", "call", "sessions.abort", "--params", json.dumps(session))
    await context.launch(abort, _ENV)


def _session_id(context: HarnessContext) -> str:
    return "task" if context.session <= 1 else f"task-{context.session}"


def _openclaw(context: HarnessContext, *arguments: str) -> list[str]:
    return [*context.node_program("openclaw"), *arguments]


async def _wait_until_idle(context: HarnessContext) -> Ending:
    """Wait for the sub-agents, and for the turn in which the main agent gets their results.

    An agent waits for its sub-agents by calling `sessions_yield`, and `openclaw agent` exits at that point.
    """
    list_sessions = _openclaw(context, "gateway", "call", "sessions.list", "--json", "--timeout", "120000")
    idle_polls = 0
    while idle_polls < 2:  # One poll may fall between a sub-agent's end and the main agent's next turn.
        await anyio.sleep(_POLL_SECONDS)
        sessions = await context.sandbox.run(list_sessions, env={**context.env, **_ENV})
        if sessions.exit_code:
            context.log += sessions.text.encode()
            return "harness_crash"
        idle_polls = 0 if _ACTIVE.search(sessions.stdout) else idle_polls + 1
    return "finished"


def _settings(context: HarnessContext, path: Sequence[str] = ()) -> Json:
    """The content of openclaw.json. The folders in `path` come first on the PATH of the agent's shell."""
    endpoint, model = context.endpoint, context.gateway.model
    offered = {
        "id": endpoint.model,
        "name": endpoint.model,
        "input": ["text", "image"] if model.sees_images else ["text"],
        "reasoning": True,
        "contextWindow": model.context_window,
        "maxTokens": model.output_tokens,
    }
    provider = {
        "baseUrl": endpoint.url,
        "api": "openai-completions",
        "apiKey": endpoint.token,
        "timeoutSeconds": REQUEST_TIMEOUT_SECONDS,
        "models": [offered],
    }
    agent = {
        "model": {"primary": f"bench/{endpoint.model}"},
        "workspace": context.sandbox.workspace,
        "skipBootstrap": True,  # Else it writes files of its own into the workspace.
    }
    tools: Json = {}
    if path:
        tools["exec"] = {"pathPrepend": list(path)}
    if "all-tools" in context.variants:
        tools["toolSearch"] = False

    optional: Json = {}
    if context.mcp_servers:
        optional["mcp"] = {"servers": {server.name: _server_entry(server) for server in context.mcp_servers}}
    if tools:
        optional["tools"] = tools
    if context.skills:
        optional["skills"] = {"load": {"extraDirs": [context.skills]}}
    return optional | {
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"bench": provider}},
        "agents": {"defaults": agent},
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": _free_port(),
            "auth": {"mode": "token", "token": endpoint.token},
            # This is its default. Left unnamed, the folder's 56 MB would be hashed and copied at each start.
            "controlUi": {"root": f"{context.prefix}/lib/node_modules/openclaw/dist/control-ui"},
        },
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
    }


def _server_entry(server: McpServer) -> Json:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    return {"url": server.url, "transport": server.transport, "headers": server.headers}


def _free_port() -> int:
    """Open tasks may share this host's loopback, where the default port would clash."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


OPENCLAW = Harness(
    run_turn=None,
    summary="OpenClaw.",
    package=Package(
        "npm",
        "openclaw",
        "2026.9.6",
        after=(fill_compile_cache('python3 rehearsal.py "$PREFIX"', _ENV),),
        texts={"rehearsal.py": guest_source(__file__, "rehearsal.py")},
    ),
    variants={
        "embedded": "Runs without its gateway: lighter, but sub-agents fail.",
        "all-tools": "Offers every tool at once, not behind its tool search.",
    },
    logs=(".openclaw/agents",),
    memory_mb=1600,
    sessions=open_openclaw,
)
