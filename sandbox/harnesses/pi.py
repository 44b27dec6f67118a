"""pi, by Earendil."""

import re

from .base import Ending, Harness, HarnessContext
from .headless import REQUEST_TIMEOUT_MS, WORD_JOINER, node_program, run_headless
from .mcp_config import mcp_servers_json
from .packages import Package

_ENV = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

_SLASH_COMMAND = re.compile(r"\s*/[^\s/]+(\s|$)")


async def run_pi(context: HarnessContext) -> Ending:
    endpoint, model = context.endpoint, context.gateway.model
    offered = {
        "id": endpoint.model,
        "input": ["text", "image"] if model.sees_images else ["text"],
        "contextWindow": model.context_window,
        "maxTokens": model.output_tokens,
    }
    provider = {
        "baseUrl": endpoint.url,
        "apiKey": endpoint.token,
        "api": "openai-completions",
        "models": [offered],
    }
    settings = {
        "defaultProvider": "gateway",
        "defaultModel": endpoint.model,
        "httpIdleTimeoutMs": REQUEST_TIMEOUT_MS,
    }
    await context.configure(".pi/agent/models.json", {"providers": {"gateway": provider}})
    await context.configure(".pi/agent/settings.json", settings)
    if context.mcp_servers:
        await context.configure(".pi/agent/mcp.json", {"mcpServers": mcp_servers_json(context.mcp_servers)})

    command = [*node_program(context, "pi"), "--print", "--approve"]
    if context.skills:
        command += ["--skill", context.skills]
    if context.is_continuing:
        command.append("--continue")
    return await run_headless(context, command, _ENV, _as_text(context.prompt))


def _as_text(message: str) -> str:
    """Keep pi from running a message such as "/mcp is empty" as a command. It has no option for that."""
    if _SLASH_COMMAND.match(message):
        return WORD_JOINER + message
    return message


PI = Harness(
    run_pi,
    "pi.",
    package=Package("npm", "@earendil-works/pi-coding-agent", "1.10.0"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".pi/agent/sessions", ".pi/agent/mcp.log"),
    memory_mb=200,
    mcp_transports=("stdio", "streamable-http"),
    resumes=True,
)
