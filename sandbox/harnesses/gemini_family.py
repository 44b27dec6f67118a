"""What Gemini CLI and its fork Qwen Code have in common."""

import shlex

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.tasks.common.json_values import Json

MESSAGE_COMMAND = "user-message"
"""The custom command that gives the model the user's message.

Both programs parse a message that they are given directly: they run one that starts with a slash, and can turn
"ann@example.com" into "ann @example.com". They do not parse what a custom command reads from a file.
"""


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
