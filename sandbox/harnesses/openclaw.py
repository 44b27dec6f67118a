"""OpenClaw, through its gateway: the mode that PawBench used, and the only one in which sub-agents work."""

import re
import socket
from collections.abc import Sequence
from contextlib import closing

import anyio

from .base import Ending, Harness, HarnessContext
from .packages import Package

ENV = dict.fromkeys(
    [
        "OPENCLAW_NO_RESPAWN",
        "OPENCLAW_NO_AUTO_UPDATE",
        "DO_NOT_TRACK",
        "OPENCLAW_DISABLE_BONJOUR",
        "OPENCLAW_SKIP_CHANNELS",
    ],
    "1",
)

_YIELDED = re.compile(rb'"yielded":\s*true')
_ACTIVE = re.compile(rb'"hasActive(Subagent)?Run":\s*true')
_POLL_SECONDS = 2


async def run_openclaw(context: HarnessContext) -> Ending:
    sandbox = context.sandbox
    openclaw = [f"{context.prefix}/bin/node", f"{context.prefix}/bin/openclaw"]
    prompt_file = f"{sandbox.home}/.openclaw/prompt.md"
    path = await sandbox.run('printf %s "$PATH"')
    await context.configure(".openclaw/openclaw.json", settings(context, path.stdout.decode().split(":")))
    await sandbox.write(prompt_file, context.prompt)

    # Our clock ends the cell, so OpenClaw's own is set beyond it.
    turn = [
        "agent",
        "--agent",
        "main",
        "--session-id",
        "task",
        "--message-file",
        prompt_file,
        "--timeout",
        "86400",
    ]
    if "embedded" in context.variants:
        return await context.launch([*openclaw, *turn, "--json", "--local"], ENV)

    async with context.service(
        [*openclaw, "gateway", "run"], ENV, ready=rb"\[gateway\]\S* \S*ready"
    ) as is_ready:
        if not is_ready:
            return "harness_crash"
        start = len(context.log)
        ending = await context.launch([*openclaw, *turn, "--json"], ENV)
        if ending == "finished" and _YIELDED.search(context.log, start):
            return await _wait_until_idle(context, openclaw)
        return ending


async def _wait_until_idle(context: HarnessContext, openclaw: list[str]) -> Ending:
    """Wait for the sub-agents, and for the turn in which the main agent gets their results.

    An agent waits for its sub-agents by calling `sessions_yield`, and `openclaw agent` exits at that point.
    """
    list_sessions = [*openclaw, "gateway", "call", "sessions.list", "--json", "--timeout", "120000"]
    idle_polls = 0
    while idle_polls < 2:  # One poll may fall between a sub-agent's end and the main agent's next turn.
        await anyio.sleep(_POLL_SECONDS)
        sessions = await context.sandbox.run(list_sessions, env={**context.env, **ENV})
        if sessions.exit_code:
            context.log += sessions.text.encode()
            return "harness_crash"
        idle_polls = 0 if _ACTIVE.search(sessions.stdout) else idle_polls + 1
    return "finished"


def settings(context: HarnessContext, path: Sequence[str] = ()) -> dict[str, object]:
    """The content of openclaw.json. `path` holds the folders of the task's PATH."""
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
        "models": [offered],
    }
    agent = {
        "model": {"primary": f"bench/{endpoint.model}"},
        "workspace": context.sandbox.workspace,
        "skipBootstrap": True,  # Else it writes files of its own into the workspace.
    }
    # OpenClaw puts a login shell's PATH first, which would hide the task's Python behind the system's.
    tools: dict[str, object] = {"exec": {"pathPrepend": list(path)}}
    if "all-tools" in context.variants:
        tools["toolSearch"] = False

    servers = {"apps": {"url": context.apps.url, "transport": "streamable-http"}} if context.apps else {}
    return {
        **({"mcp": {"servers": servers}} if servers else {}),
        **({"skills": {"load": {"extraDirs": [context.skills]}}} if context.skills else {}),
        "models": {"catalogRefresh": {"enabled": False}, "providers": {"bench": provider}},
        "agents": {"defaults": agent},
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": free_port(),
            "auth": {"mode": "token", "token": endpoint.token},
        },
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "tools": tools,
    }


def free_port() -> int:
    """Open tasks may share this host's loopback, where the default port would clash."""
    with closing(socket.socket()) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


OPENCLAW = Harness(
    run_openclaw,
    "OpenClaw.",
    package=Package("npm", "openclaw", "2026.9.6"),
    variants={
        "embedded": "Runs without its gateway: lighter, but sub-agents fail.",
        "all-tools": "Offers every tool at once, not behind its tool search.",
    },
    logs=(".openclaw/agents",),
    memory_mb=1600,
)
