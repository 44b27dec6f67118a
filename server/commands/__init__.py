"""The commands. They call the same functions as the tools."""

import typer

from . import analysis, demo, exchange, runs, serve, setup

app = typer.Typer(
    help="Run and analyse agent benchmarks. With no command, serve MCP on stdio.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, serve, setup, runs, analysis, exchange):
    app.add_typer(module.commands)
