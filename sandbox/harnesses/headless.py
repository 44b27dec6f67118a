"""Run a terminal agent without its terminal, as one process for each turn."""

import shlex
from collections.abc import Mapping, Sequence

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.tasks.model.episode import Ending

REQUEST_TIMEOUT_SECONDS = 24 * 60 * 60
"""The value for a harness's timers on a model call. The gateway decides when a provider has been silent too long."""
REQUEST_TIMEOUT_MS = REQUEST_TIMEOUT_SECONDS * 1000

MCP_START_SECONDS = 60
"""Some harnesses allow an MCP server only a few seconds to start, and on a busy machine go on without it."""

WORD_JOINER = "\u2060"
"""An invisible character. It goes before a message that a harness would otherwise take for one of its commands."""


def node_program(context: HarnessContext, name: str, *node_options: str) -> list[str]:
    """The command for one of the harness's Node scripts. The harness's Node stays off the agent's PATH."""
    return [f"{context.prefix}/bin/node", *node_options, f"{context.prefix}/bin/{name}"]


async def run_headless(
    context: HarnessContext, command: Sequence[str], env: Mapping[str, str], stdin: str = ""
) -> Ending:
    """Run the program for one turn. Its shell tool inherits what the task's own image sets up in ~/.bashrc."""
    return await context.launch(context.shell_command(f"exec {shlex.join(command)}"), env, stdin=stdin)
