"""The MCP tools. Each takes its arguments, calls a function that the commands share, and shapes the reply."""

from itertools import chain

from pawbench_mcp.server.mcp.tools import (
    analysis,
    attempts,
    cells,
    exchange,
    experiments,
    reviews,
    runs,
    suites,
    tasks,
    viewer,
)

_MODULES = (suites, tasks, runs, experiments, cells, attempts, reviews, analysis, exchange, viewer)
TOOLS = list(chain.from_iterable(module.TOOLS.tools for module in _MODULES))
