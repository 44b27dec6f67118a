"""Commands that draw conclusions from stored results: `leaderboard`, `compare`, `diagnose` and `search`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pawbench_mcp.server.analysis.compare import SideBySide, objections
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.leaderboard import Leaderboard
from pawbench_mcp.server.analysis.search import TraceSearch
from pawbench_mcp.server.api import analysis
from pawbench_mcp.server.commands.conclusions import (
    comparison_as_markdown,
    show_board,
    show_comparison,
    show_diagnosis,
    show_search,
    show_side_by_side,
)
from pawbench_mcp.server.commands.spelling import with_flags_of
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    Runs,
    call,
    exit_with,
    pass_on,
    print_json,
    show,
)
from pawbench_mcp.tasks.common.errors import InputError

commands = typer.Typer()

Chart = Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a PNG to this file.")]


@commands.command()
@with_flags_of(analysis.get_leaderboard)
def leaderboard(run_ids: Runs = None, chart: Chart = None, as_json: AsJson = False, **arguments: Any) -> None:
    """Rank models and harnesses on a suite or a slice of it."""
    board = call(analysis.get_leaderboard, run_ids=run_ids, chart=bool(chart), **arguments)
    if chart and board.image:
        chart.write_bytes(board.image)
    show(board, as_json, show_board, Leaderboard)


@commands.command()
@with_flags_of(analysis.compare)
def compare(
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 on a real loss, in any slice, or if it cannot tell."
        ),
    ] = False,
    max_drop: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Exit with 1 if the score falls by more, real or not. From 0 to 1."),
    ] = None,
    chart: Chart = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")] = False,
    **arguments: Any,
) -> None:
    """Test whether the candidate differs from the baseline, paired by task."""
    if as_json and markdown:
        raise InputError("Give either --json or --markdown.")
    found = call(analysis.compare, chart=bool(chart), **arguments)
    failures = objections(found, on_regression=fail_on_regression, max_drop=max_drop)
    if chart and found.image:
        chart.write_bytes(found.image)
    if as_json:
        print_json(found, SideBySide if isinstance(found, SideBySide) else Comparison)
    elif markdown:
        pass_on(comparison_as_markdown(found, failures).encode())
    elif isinstance(found, SideBySide):
        show_side_by_side(found)
    else:
        show_comparison(found)

    exit_with(failures)


@commands.command()
def diagnose(
    run_id: Annotated[str, typer.Argument(help="Default: the newest run.")] = "",
    slice: str = "",
    as_json: AsJson = False,
    more_run_ids: Annotated[list[str] | None, typer.Argument(help="More runs to examine with it.")] = None,
    label: Annotated[str, typer.Option(help="Examine every run with this label.")] = "",
) -> None:
    """Look for known faults in the cells of some runs, and say whose they are and how to test them."""
    found = call(analysis.diagnose, run_id, slice, run_ids=more_run_ids, label=label)
    show(found, as_json, show_diagnosis, Diagnosis)


@commands.command()
@with_flags_of(analysis.search_traces)
def search(
    limit: Annotated[int | None, typer.Option(help="The most steps to show.")] = None,
    cursor: Annotated[str, typer.Option(help="Where the last page ended.")] = "",
    as_json: AsJson = False,
    **arguments: Any,
) -> None:
    """Find text in the traces of a run or a suite, with the scores of the cells that have it and that do not."""
    found = call(analysis.search_traces, limit=limit, cursor=cursor, **arguments)
    show(found, as_json, show_search, TraceSearch)
