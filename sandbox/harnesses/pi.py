"""pi, by Earendil."""

import re

from pawbench_mcp.sandbox.harnesses.base import (
    REQUEST_TIMEOUT_MS,
    SKILLS_VARIANT,
    WORD_JOINER,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.mcp_servers import as_stdio, mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import Package, fill_compile_cache, link_compile_cache
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

_ENV = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

_SLASH_COMMAND = re.compile(r"\s*/[^\s/]+(\s|$)")


async def run_pi(context: HarnessContext) -> Ending:
    if context.is_first_turn:
        await _configure(context)
        await link_compile_cache(context.sandbox, context.prefix)

    command = [*context.node_program("pi"), "--print", "--approve"]
    if context.skills:
        command += ["--skill", context.skills]
    if context.is_continuing:
        command.append("--continue")

    # Keep pi from running a message such as "/mcp is empty" as a command. It has no option for that.
    message = WORD_JOINER + context.prompt if _SLASH_COMMAND.match(context.prompt) else context.prompt
    return await context.run_headless(command, _ENV, message)


async def _configure(context: HarnessContext) -> None:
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

    servers: list[McpServer] = []
    for server in context.mcp_servers:
        needs_bridge = server.transport == "sse"  # pi has no SSE client.
        servers.append(as_stdio(server, context.sandbox.python) if needs_bridge else server)
    await context.configure(".pi/agent/mcp.json", {"mcpServers": mcp_servers_json(servers)})


PI = Harness(
    run_pi,
    "pi.",
    package=Package(
        "npm", "@earendil-works/pi-coding-agent", "1.10.0", after=(fill_compile_cache("pi --help", _ENV),)
    ),
    variants=SKILLS_VARIANT,
    logs=(".pi/agent/sessions", ".pi/agent/mcp.log"),
    memory_mb=200,
    resumes=True,
)
