"""Hermes Agent, by Nous Research."""

import shlex
from pathlib import PurePosixPath

from pawbench_mcp.sandbox.harnesses.base import (
    REQUEST_TIMEOUT_SECONDS,
    SKILLS_VARIANT,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.packages import COLLECT_GARBAGE_LESS_OFTEN, Package
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending

_TURN_SCRIPT = guest_source(__file__, "turn.py")

# Without this extra, Hermes ignores its MCP servers. The version that is installed stays.
_INSTALL_MCP_EXTRA = 'uv pip install --python "$PREFIX" --compile-bytecode "hermes-agent[mcp]"'
_TIMERS = ("HERMES_API_TIMEOUT", "HERMES_API_CALL_STALE_TIMEOUT", "HERMES_STREAM_STALE_TIMEOUT")
_SIDE_CALLS = ("compression", "vision", "web_extract")


async def run_hermes(context: HarnessContext) -> Ending:
    home = f"{context.sandbox.home}/.hermes"
    if context.is_first_turn:
        await _configure(context, home)

    python, isolated, program = context.python_program("hermes")
    command = [python, isolated, program]
    if context.is_continuing or context.mcp_servers:
        command = [python, isolated, "-c", _TURN_SCRIPT, program]
    if context.is_continuing:  # `--oneshot` always starts a new conversation.
        command += ["chat", "--quiet", "--continue", f"--query={context.prompt}"]
    else:
        command.append(f"--oneshot={context.prompt}")
    return await context.launch(command, await _variables(context, home))


async def _variables(context: HarnessContext, home: str) -> dict[str, str]:
    env = {
        "HERMES_HOME": home,
        "HERMES_INTERACTIVE": "1",  # As `hermes chat` sets it. Without it there is no `cronjob` tool.
        # As `--oneshot` sets these. Without them it would ask for approval.
        "HERMES_YOLO_MODE": "1",
        "HERMES_ACCEPT_HOOKS": "1",
        **dict.fromkeys(_TIMERS, str(REQUEST_TIMEOUT_SECONDS)),
    }
    # The `execute_code` tool runs on the Python that this variable names, or else on Hermes's own.
    python = await context.sandbox.run("command -v python3")
    if not python.exit_code:
        env["VIRTUAL_ENV"] = str(PurePosixPath(python.stdout.decode().strip()).parent.parent)
    return env


async def _configure(context: HarnessContext, home: str) -> None:
    sandbox, endpoint, model = context.sandbox, context.endpoint, context.gateway.model
    start_up_files = [await _write_path_file(context, home), "~/.profile", "~/.bash_profile", "~/.bashrc"]
    side_calls = {name: {"timeout": REQUEST_TIMEOUT_SECONDS} for name in _SIDE_CALLS}
    settings: dict[str, object] = {
        "model": {
            "provider": "custom",
            "default": endpoint.model,
            "base_url": endpoint.url,
            "api_key": endpoint.token,
            "context_length": model.context_window,
            "max_tokens": model.output_tokens,
            "supports_vision": model.sees_images,
        },
        "terminal": {"cwd": sandbox.workspace, "shell_init_files": start_up_files},
        "clarify": {"timeout": 1},  # `hermes chat` would wait two minutes for a key to be pressed.
        # Each of these would download something, or call the model for nothing.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
        "auxiliary": {"title_generation": {"enabled": False}, **side_calls},
    }
    if context.skills:
        settings["skills"] = {"external_dirs": [context.skills]}
    if context.mcp_servers:
        settings["mcp_servers"] = {server.name: _server_entry(server) for server in context.mcp_servers}
    await context.configure(".hermes/config.yaml", settings)


def _server_entry(server: McpServer) -> Json:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    if server.transport == "sse":
        return {"url": server.url, "headers": server.headers, "transport": "sse"}
    return {"url": server.url, "headers": server.headers}


async def _write_path_file(context: HarnessContext, home: str) -> str:
    """Write a shell start-up file that sets PATH to the task's own plus a `hermes` command, and return its path.

    Hermes puts its own Python first on its shell's PATH. That is a login shell, so /etc/profile may then replace the
    whole PATH. Either would hide the task's Python.
    """
    command = f'#!/bin/sh\nexec {shlex.join(context.python_program("hermes"))} "$@"\n'
    script = """
        mkdir -p "$0/bin" && cat > "$0/bin/hermes" && chmod +x "$0/bin/hermes" &&
        printf 'export PATH=%q' "$0/bin:$PATH" > "$0/path.sh"
    """
    await context.set_up(script, home, stdin=command)
    return f"{home}/path.sh"


HERMES = Harness(
    run_hermes,
    "Hermes Agent.",
    package=Package("pypi", "hermes-agent", "0.19.0", after=(_INSTALL_MCP_EXTRA, COLLECT_GARBAGE_LESS_OFTEN)),
    variants=SKILLS_VARIANT,
    logs=(".hermes/logs", ".hermes/state.db", ".hermes/state.db-wal"),
    resumes=True,
)
