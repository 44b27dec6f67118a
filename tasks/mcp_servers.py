"""An MCP server that an agent is given, by its task or by a variant."""

from typing import Literal

from .common.frozen import Frozen


class McpServer(Frozen):
    """It runs in the agent's sandbox, or is reached from there. It has a `command` or a `url`."""

    name: str
    transport: Literal["stdio", "streamable-http", "sse"] = "stdio"
    command: str = ""
    """The program alone. No shell reads it."""
    args: tuple[str, ...] = ()
    url: str = ""
    headers: dict[str, str] = {}
