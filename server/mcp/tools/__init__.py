"""The MCP tools. Each takes its arguments, calls a function that the commands share, and shapes the reply."""

from . import analysis, attempts, cells, exchange, runs, suites, tasks

TOOLS = [
    tool
    for module in (suites, tasks, runs, cells, attempts, analysis, exchange)
    for tool in module.TOOLS.tools
]
