"""OpenClaw, through its gateway: the mode that PawBench used, and the only one in which sub-agents work."""

import socket
from contextlib import closing

from .base import MAX_OUTPUT_TOKENS, Ending, Harness, HarnessContext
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


async def run_openclaw(context: HarnessContext) -> Ending:
    sandbox = context.sandbox
    openclaw = [f"{context.prefix}/bin/node", f"{context.prefix}/bin/openclaw"]
    prompt_file = f"{sandbox.home}/.openclaw/prompt.md"
    await context.configure(".openclaw/openclaw.json", settings(context))
    await sandbox.write(prompt_file, context.task.prompt)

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
        return await context.launch([*openclaw, *turn, "--json"], ENV) if is_ready else "harness_crash"


def settings(context: HarnessContext) -> dict[str, object]:
    endpoint, model = context.endpoint, context.gateway.model
    offered = {
        "id": endpoint.model,
        "name": endpoint.model,
        "input": ["text", "image"] if model.sees_images else ["text"],
        "reasoning": True,
        "contextWindow": model.context_window,
        "maxTokens": MAX_OUTPUT_TOKENS,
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
        **({"tools": {"toolSearch": False}} if "all-tools" in context.variants else {}),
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
