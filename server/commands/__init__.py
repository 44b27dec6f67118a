"""The commands. They call the same functions as the tools."""

from importlib.metadata import version
from typing import Annotated

import typer

from pawbench_mcp.server.commands import (
    analysis,
    attempts,
    cache,
    cells,
    demo,
    exchange,
    experiments,
    reviews,
    runs,
    serve,
    setup,
    tasks,
    view,
)

app = typer.Typer(
    help="Run and analyse agent benchmarks. With no command, serve MCP on stdio.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

for module in (
    demo,
    serve,
    setup,
    tasks,
    runs,
    experiments,
    cells,
    attempts,
    reviews,
    analysis,
    exchange,
    view,
    cache,
):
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
