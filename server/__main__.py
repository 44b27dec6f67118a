"""`python -m pawbench_mcp.server` is the `pawbench-mcp` command."""

from pawbench_mcp.server.cli import main

main()
