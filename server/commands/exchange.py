"""Commands that bring results in and write them out: `import`, `export` and `report`."""

from typing import Annotated, Any

import typer

from pawbench_mcp.server.api import exchange
from pawbench_mcp.server.api.spelling import as_commands
from pawbench_mcp.server.commands.spelling import with_flags_of
from pawbench_mcp.server.commands.terminal import (
    Runs,
    advise,
    call,
    say,
)
from pawbench_mcp.tasks.common.errors import some_of

commands = typer.Typer()

MAX_PATHS_SHOWN = 30


@commands.command("import")
@with_flags_of(exchange.import_results)
def import_results(**arguments: Any) -> None:
    """Import PawBench's submissions or run files, Harbor's jobs, a bundle, or an agent's log."""
    imported = call(exchange.import_results, **arguments)
    say(f"Imported into {imported.suite}: {some_of(imported.run_ids)}. New cells: {imported.cell_count}.")
    if submissions := imported.added_count - imported.cell_count:
        say(f"New submissions, which hold means and no cells: {submissions}.")
    advise(*imported.problems)


@commands.command()
def export(
    format: Annotated[exchange.Format, typer.Option()],
    run_ids: Runs = None,
    suite: str = "",
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="A file for csv, html and bundle, else a folder. Default: in the home folder.",
        ),
    ] = None,
) -> None:
    """Write results as submissions, ATIF traces, CSV, an HTML report, videos or a bundle, and print the paths."""
    written = call(exchange.export_results, format, ",".join(run_ids or ()), suite, output=output)
    for path in written.paths[:MAX_PATHS_SHOWN]:
        say(path)
    if len(written.paths) > MAX_PATHS_SHOWN:
        say(f"and {len(written.paths) - MAX_PATHS_SHOWN} more in that folder")
    for note in written.notes:
        typer.echo(as_commands(note), err=True)


@commands.command()
def report(
    run_ids: Runs = None,
    suite: str = "",
    output: Annotated[str, typer.Option("--output", "-o")] = "report.html",
) -> None:
    """Write one HTML file that works offline: the matrix, comparisons, findings and every cell."""
    export("html", run_ids, suite, output)
