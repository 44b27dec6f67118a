"""`python -m pawbench_mcp.server` is the `pawbench-mcp` command."""

from .cli import main

main()
