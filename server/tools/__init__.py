"""The MCP tools. Each takes its arguments, calls a function that the commands share, and shapes the reply."""

from . import analysis, attempts, cells, runs, suites, tasks

TOOLS = [tool for module in (suites, tasks, runs, cells, attempts, analysis) for tool in module.TOOLS.tools]
