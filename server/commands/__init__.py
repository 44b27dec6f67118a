"""The commands. Each parses its flags, calls operations of `server/api`, and prints their results."""

from importlib.metadata import version
from typing import Annotated

import typer

from pawbench_mcp.server.commands import (
    analysis,
    cache,
    cells,
    demo,
    exchange,
    experiments,
    runs,
    serve,
    setup,
    skills,
    suites,
)

app = typer.Typer(
    help="Run and analyse agent benchmarks. With no command, serve MCP on stdio.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

for module in (demo, serve, setup, suites, runs, experiments, skills, cells, analysis, exchange, cache):
    app.add_typer(module.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"pawbench-mcp {version('pawbench-mcp')}")
        raise typer.Exit


@app.callback()
def options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""
