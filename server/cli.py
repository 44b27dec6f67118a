"""The `pawbench-mcp` command."""

import sys

from .faults import explain


def main() -> None:
    """With no arguments, serve MCP on stdio. That path imports none of the commands, since hosts wait for it."""
    try:
        if sys.argv[1:]:
            from .commands import app

            app(prog_name="pawbench-mcp")
        else:
            from .app import create_server

            create_server().run()
    except Exception as error:
        if not (message := explain(error)):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
