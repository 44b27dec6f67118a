"""OpenCode."""

from pawbench_mcp.sandbox.harnesses.base import (
    ASKS_THE_USER,
    REQUEST_TIMEOUT_MS,
    SKILLS_VARIANT,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

_ENV = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
}


async def run_opencode(context: HarnessContext) -> Ending:
    if context.is_first_turn:
        await context.configure(".config/opencode/opencode.json", _settings(context))
        await _prevent_downloads(context)

    command = [f"{context.prefix}/bin/opencode", "run", "--format", "json"]
    if context.is_continuing:
        command.append("--continue")
    return await context.run_headless(command, _ENV, context.prompt)


async def _prevent_downloads(context: HarnessContext) -> None:
    """Supply ripgrep, which its search tools need, and mark its library for writing plug-ins as installed."""
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    await context.configure(".config/opencode/package-lock.json", lock)

    script = """
        mkdir -p ~/.config/opencode/node_modules ~/.cache/opencode/bin &&
        ln -sf "$0/bin/rg" ~/.cache/opencode/bin/rg
    """
    await context.set_up(script, context.prefix)


def _settings(context: HarnessContext) -> Json:
    endpoint, model = context.endpoint, context.gateway.model
    offered = {
        "limit": {"context": model.context_window, "output": model.output_tokens},
        "modalities": {"input": ["text", "image"] if model.sees_images else ["text"], "output": ["text"]},
    }
    timers = {"headerTimeout": REQUEST_TIMEOUT_MS, "chunkTimeout": REQUEST_TIMEOUT_MS}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": endpoint.url, "apiKey": endpoint.token, **timers},
        "models": {endpoint.model: offered},
    }
    return {
        "model": f"gateway/{endpoint.model}",
        "small_model": f"gateway/{endpoint.model}",
        "enabled_providers": ["gateway"],
        "provider": {"gateway": provider},
        "autoupdate": False,
        "share": "disabled",
        "permission": "allow",
        "skills": {"paths": [context.skills] if context.skills else []},
        "mcp": {server.name: _mcp_entry(server) for server in context.mcp_servers},
    }


def _mcp_entry(server: McpServer) -> Json:
    if server.transport == "stdio":
        return {"type": "local", "command": [server.command, *server.args]}
    return {"type": "remote", "url": server.url, "headers": dict(server.headers)}


OPENCODE = Harness(
    run_opencode,
    "OpenCode.",
    package=Package("npm", "opencode-ai", "1.19.5", conda=("ripgrep",)),
    variants=SKILLS_VARIANT,
    logs=(".local/share/opencode/log", ".local/state/opencode", ".config/opencode", ".cache/opencode"),
    memory_mb=600,
    resumes=True,
    switched_off={"catches_outside_writes": ASKS_THE_USER, "breaks_loops": ASKS_THE_USER},
)
