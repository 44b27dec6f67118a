"""OpenClaw, through its gateway: the mode that PawBench used, and the only one in which sub-agents work."""

import socket
from contextlib import closing

from .base import MOST_OUTPUT_TOKENS, Assignment, Ending, Harness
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


async def play(assignment: Assignment) -> Ending:
    sandbox = assignment.sandbox
    openclaw = [f"{assignment.prefix}/bin/node", f"{assignment.prefix}/bin/openclaw"]
    prompt_file = f"{sandbox.home}/.openclaw/prompt.md"
    await assignment.configure(".openclaw/openclaw.json", settings(assignment))
    await sandbox.write(prompt_file, assignment.task.prompt)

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
    if "embedded" in assignment.variants:
        return await assignment.launch([*openclaw, *turn, "--json", "--local"], ENV)

    async with assignment.service(
        [*openclaw, "gateway", "run"], ENV, ready=rb"\[gateway\]\S* \S*ready"
    ) as is_ready:
        return await assignment.launch([*openclaw, *turn, "--json"], ENV) if is_ready else "harness_crash"


def settings(assignment: Assignment) -> dict[str, object]:
    endpoint, model = assignment.endpoint, assignment.gateway.model
    offered = {
        "id": endpoint.model,
        "name": endpoint.model,
        "input": ["text", "image"] if model.sees_images else ["text"],
        "reasoning": True,
        "contextWindow": model.context_window,
        "maxTokens": MOST_OUTPUT_TOKENS,
    }
    provider = {
        "baseUrl": endpoint.url,
        "api": "openai-completions",
        "apiKey": endpoint.token,
        "models": [offered],
    }
    agent = {
        "model": {"primary": f"bench/{endpoint.model}"},
        "workspace": assignment.sandbox.workspace,
        "skipBootstrap": True,  # Else it writes files of its own into the workspace.
    }
    servers = (
        {"apps": {"url": assignment.apps.url, "transport": "streamable-http"}} if assignment.apps else {}
    )
    return {
        **({"mcp": {"servers": servers}} if servers else {}),
        **({"skills": {"load": {"extraDirs": [assignment.skills]}}} if assignment.skills else {}),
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
        **({"tools": {"toolSearch": False}} if "all-tools" in assignment.variants else {}),
    }


def free_port() -> int:
    """Open tasks may share this host's loopback, where the default port would clash."""
    with closing(socket.socket()) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


OPENCLAW = Harness(
    play,
    "OpenClaw.",
    package=Package("npm", "openclaw", "2026.9.6"),
    variants={
        "embedded": "Runs without its gateway: lighter, but sub-agents fail.",
        "all-tools": "Offers every tool at once, not behind its tool search.",
    },
    logs=(".openclaw/agents",),
    memory_mb=1600,
)
