"""The `pawbench-mcp` command."""

import sys

from ..tasks.common.start_up import collector_paused


def main() -> None:
    """With no arguments, serve MCP on stdio. That path imports none of the commands, since hosts wait for it."""
    with collector_paused():
        from .core.error_messages import explain

        if sys.argv[1:]:
            from .commands import app as run
        else:
            from .mcp.app import create_server

            run = create_server().run

    try:
        run()
    except Exception as error:
        if not (message := explain(error)):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
