"""Qwen Code, by Alibaba."""

from pawbench_mcp.sandbox.harnesses.base import (
    ASKS_THE_USER,
    MCP_START_SECONDS,
    REQUEST_TIMEOUT_MS,
    SKILLS_VARIANT,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.gemini_cli import MESSAGE_COMMAND, common_settings, write_message
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

# npm unpacks the bundled ripgrep without its execute permission, and a cell's copy is read-only.
_ENABLE_RIPGREP = """find "$PREFIX/lib/node_modules" -path '*/vendor/ripgrep/*/rg' -exec chmod +x {} +"""
_HIDDEN_FROM_THE_MODEL = "---\ndisable-model-invocation: true\n---\n"


async def run_qwen_code(context: HarnessContext) -> Ending:
    endpoint = context.endpoint
    if context.is_first_turn:
        await context.configure(".qwen/settings.json", _settings(context))
    prompt = await write_message(context, ".qwen", context.prompt)
    await context.write_file(f".qwen/commands/{MESSAGE_COMMAND}.md", _HIDDEN_FROM_THE_MODEL + prompt)

    command = [*context.node_program("qwen"), "--yolo"]
    command += ["--output-format", "stream-json", f"--prompt=/{MESSAGE_COMMAND}"]
    if context.is_continuing:
        command.append("--continue")
    env = {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "OPENAI_MODEL": endpoint.model,
        "QWEN_CODE_MAX_OUTPUT_TOKENS": str(context.gateway.model.output_tokens),
        "QWEN_STREAM_IDLE_TIMEOUT_MS": str(REQUEST_TIMEOUT_MS),
        "QWEN_STREAM_MAX_LIFETIME_MS": str(REQUEST_TIMEOUT_MS),
        "QWEN_CODE_NO_RELAUNCH": "true",  # Else it starts one more Node, only to allow itself a larger heap.
    }
    return await context.run_headless(command, env)


def _settings(context: HarnessContext) -> Json:
    model = context.gateway.model
    generation = {
        "contextWindowSize": model.context_window,
        "modalities": {"image": model.sees_images},
        "timeout": REQUEST_TIMEOUT_MS,
    }
    return {
        **common_settings("openai"),
        "model": {"name": context.endpoint.model, "generationConfig": generation},
        "skills": {"directories": [context.skills] if context.skills else []},
        "mcpServers": {server.name: _mcp_entry(server) for server in context.mcp_servers},
    }


def _mcp_entry(server: McpServer) -> Json:
    """Qwen Code ignores `type`, and tells the transports apart by the key that holds the address."""
    entry: Json = {"discoveryTimeoutMs": MCP_START_SECONDS * 1000}
    if server.transport == "stdio":
        return entry | {"command": server.command, "args": list(server.args)}
    address = "url" if server.transport == "sse" else "httpUrl"
    return entry | {address: server.url, "headers": dict(server.headers)}


QWEN_CODE = Harness(
    run_qwen_code,
    "Qwen Code.",
    package=Package("npm", "@qwen-code/qwen-code", "0.24.4", after=(_ENABLE_RIPGREP,)),
    variants=SKILLS_VARIANT,
    logs=(".qwen/projects",),
    memory_mb=500,
    resumes=True,
    switched_off={
        "catches_outside_writes": ASKS_THE_USER,
        "continues_cut_off_reply": "It goes on only if it chose the limit on a reply itself, and a cell sets that.",
    },
)
