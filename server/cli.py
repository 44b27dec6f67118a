"""The `pawbench-mcp` command."""

import sys

from pawbench_mcp.tasks.common.start_up import collector_paused


def main() -> None:
    """With no arguments, serve MCP on stdio. That path imports none of the commands, since hosts wait for it."""
    with collector_paused():
        from pawbench_mcp.server.core.error_messages import explain

        if sys.argv[1:]:
            from pawbench_mcp.server.commands import app as run
        else:
            from pawbench_mcp.server.mcp.app import create_server

            run = create_server().run

    try:
        run()
    except Exception as error:
        if not (message := explain(error)):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
