"""Gemini CLI, by Google, and what its fork Qwen Code has in common with it."""

import json
import shlex

from pawbench_mcp.sandbox.harnesses.base import (
    REQUEST_TIMEOUT_MS,
    RUNS_AT_PROVIDER,
    SKILLS_VARIANT,
    WORD_JOINER,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.mcp_servers import mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import (
    ENABLE_COMPILE_CACHE,
    Package,
    fill_compile_cache,
    link_compile_cache,
)
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.episode import Ending

MESSAGE_COMMAND = "user-message"
"""The custom command that gives the model the user's message.

Both programs parse a message that they are given directly: they run one that starts with a slash, and can turn
"ann@example.com" into "ann @example.com". They do not parse what a custom command reads from a file.
"""

# Gemini CLI takes a model's window to be this large, and by default compresses the history when half is used.
_ASSUMED_WINDOW = 1_048_576
_OTHER_WINDOWS = {"gemma-4-31b-it": 256_000, "gemma-4-26b-a4b-it": 256_000}
_COMPRESSION_THRESHOLD = 0.5

_ENV = {"GEMINI_CLI_NO_RELAUNCH": "true"}  # Else it starts a second Node, only to allow itself a larger heap.
_SHOW_HELP = f'node "{ENABLE_COMPILE_CACHE}" "$PREFIX/bin/gemini" --help'


async def run_gemini_cli(context: HarnessContext) -> Ending:
    endpoint = context.endpoint
    if context.is_first_turn:
        await context.configure(".gemini/settings.json", _settings(context))
        await context.copy_skills(".gemini/skills")
        await link_compile_cache(context.sandbox, context.prefix)

    # Keep a message that starts like a command from being left out of the history when a session is resumed.
    message = context.prompt
    if message.lstrip().startswith(("/", "?")):
        message = WORD_JOINER + message
    prompt = await write_message(context, ".gemini", message)
    await context.write_file(f".gemini/commands/{MESSAGE_COMMAND}.toml", f"prompt = {json.dumps(prompt)}\n")

    command = [*context.node_program("gemini", ENABLE_COMPILE_CACHE), "--yolo", "--model", endpoint.model]
    command += ["--output-format", "stream-json", f"--prompt=/{MESSAGE_COMMAND}"]
    if context.is_continuing:
        command += ["--resume", "latest"]
    env = {
        "GOOGLE_GEMINI_BASE_URL": endpoint.origin,
        "GEMINI_API_KEY": endpoint.token,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        **_ENV,
    }
    return await context.run_headless(command, env)


async def write_message(context: HarnessContext, folder: str, message: str) -> str:
    """Save the message in a folder under the sandbox's home, and return the custom command's prompt, which reads it."""
    path = f"{folder}/message.txt"
    await context.write_file(path, message)
    return "!{cat " + shlex.quote(f"{context.sandbox.home}/{path}") + "}"


def common_settings(auth_type: str) -> Json:
    """The part of settings.json that both programs read."""
    return {
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": auth_type}},
    }


def _settings(context: HarnessContext) -> Json:
    model = context.gateway.model
    name = context.endpoint.model
    share_of_window = min(1, model.context_window / _OTHER_WINDOWS.get(name, _ASSUMED_WINDOW))
    reply_limit = {"generateContentConfig": {"maxOutputTokens": model.output_tokens}}
    matches = [{"model": name}, {"overrideScope": "core"}]  # It replaces some of the names that it knows.
    overrides = [{"match": match, "modelConfig": reply_limit} for match in matches]
    return {
        **common_settings("gemini-api-key"),
        "model": {
            "compressionThreshold": _COMPRESSION_THRESHOLD * share_of_window,
            "requestTimeoutMs": REQUEST_TIMEOUT_MS,
        },
        "modelConfigs": {"customOverrides": overrides},
        "mcpServers": mcp_servers_json(context.mcp_servers),
        "experimental": {"directWebFetch": True},  # Else `web_fetch` has Google's servers read the page.
        "tools": {
            # It runs on Google's servers, which the gateway does not allow.
            "exclude": ["google_web_search"],
            "shell": {"enableInteractiveShell": False},  # Else the message is read through a terminal.
        },
    }


GEMINI_CLI = Harness(
    run_gemini_cli,
    "Gemini CLI.",
    package=Package("npm", "@google/gemini-cli", "0.72.0", after=(fill_compile_cache(_SHOW_HELP, _ENV),)),
    variants=SKILLS_VARIANT,
    logs=(".gemini/tmp",),
    memory_mb=400,
    resumes=True,
    switched_off={"offers_search": RUNS_AT_PROVIDER},
)
