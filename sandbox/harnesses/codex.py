"""Codex, by OpenAI."""

import json
from typing import cast

from pawbench_mcp.sandbox.harnesses.base import (
    MCP_START_SECONDS,
    REQUEST_TIMEOUT_MS,
    RUNS_AT_PROVIDER,
    SKILLS_VARIANT,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.mcp_servers import as_stdio
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

_TOOL_OUTPUT_TOKENS = 10_000
"""What it shows the models that it knows of a tool's output. Others would get a quarter of that."""


async def run_codex(context: HarnessContext) -> Ending:
    if context.is_first_turn:
        await context.write_file(".codex/config.toml", "\n".join(_toml_pairs(_settings(context))) + "\n")
        await context.copy_skills(".codex/skills")

    command = [*context.node_program("codex"), "exec"]
    command += ["--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check", "--json"]
    if context.is_continuing:
        command += ["resume", "--last"]
    return await context.run_headless([*command, "-"], {}, context.prompt)


def _settings(context: HarnessContext) -> Json:
    endpoint, python = context.endpoint, context.sandbox.python
    provider = {
        "name": "gateway",
        "base_url": endpoint.url,
        "experimental_bearer_token": endpoint.token,
        "wire_api": "responses",
        "stream_idle_timeout_ms": REQUEST_TIMEOUT_MS,
    }
    features = {"plugins": False, "apps": False}  # Each fetches a catalogue at start-up.
    if "skill-descriptions" in context.variants:
        features["omit_skill_descriptions"] = False
    return {
        "model": endpoint.model,
        "model_provider": "gateway",
        "model_providers": {"gateway": provider},
        "model_context_window": context.gateway.model.context_window,
        "tool_output_token_limit": _TOOL_OUTPUT_TOKENS,
        "allow_login_shell": False,  # /etc/profile would replace the task's PATH, and so hide its Python.
        "web_search": "disabled",  # It runs on OpenAI's servers, which the gateway does not allow.
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "features": features,
        "mcp_servers": {server.name: _mcp_entry(server, python) for server in context.mcp_servers},
    }


def _mcp_entry(server: McpServer, python: str) -> Json:
    """Codex has no SSE client, so it reaches such a server through a bridge."""
    entry: Json = {"startup_timeout_sec": MCP_START_SECONDS}
    if server.transport == "streamable-http":
        return entry | {"url": server.url, "http_headers": dict(server.headers)}
    program = as_stdio(server, python)
    return entry | {"command": program.command, "args": list(program.args)}


def _toml_pairs(table: Json) -> list[str]:
    """Write each `key = value`. TOML reads JSON's strings, numbers, booleans and lists of these."""
    pairs: list[str] = []
    for key, value in table.items():
        if isinstance(value, dict):
            text = "{" + ", ".join(_toml_pairs(cast(Json, value))) + "}"
        else:
            text = json.dumps(value, ensure_ascii=False)
        pairs.append(f"{json.dumps(key, ensure_ascii=False)} = {text}")
    return pairs


CODEX = Harness(
    run_codex,
    "Codex.",
    package=Package("npm", "@openai/codex", "0.177.3"),
    variants={
        **SKILLS_VARIANT,
        "skill-descriptions": "Lists each skill with its description, and not only by name.",
    },
    logs=(".codex/sessions",),
    memory_mb=200,
    resumes=True,
    switched_off={
        "offers_search": RUNS_AT_PROVIDER,
        "offers_fetch": RUNS_AT_PROVIDER,
        "catches_outside_writes": "It has a sandbox of its own for this, which is off inside ours.",
    },
)
