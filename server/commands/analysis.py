"""Commands that draw conclusions from stored results: `leaderboard`, `compare`, `diagnose` and `search`."""

from pathlib import Path
from typing import Annotated

import typer

from pawbench_mcp.server.analysis.compare import SideBySide, objections
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.leaderboard import GroupBy, Leaderboard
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
from pawbench_mcp.server.commands.terminal import AsJson, Runs, call, pass_on, print_json
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.options import MAX_NUMBER
from pawbench_mcp.tasks.model.trace import Role

commands = typer.Typer()

Side = Annotated[str, typer.Argument(help="A run id, 'model=..., harness=...', 'label=...', or a mix.")]
Chart = Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a PNG to this file.")]


@commands.command()
def leaderboard(
    run_ids: Runs = None,
    suite: str = "",
    slice: str = "",
    group_by: GroupBy = "pair",
    split_by: Annotated[str, typer.Option(help="A dimension, such as modality.")] = "",
    chart: Chart = None,
    as_json: AsJson = False,
    model: Annotated[str, typer.Option(help="Rank only this model's pairs.")] = "",
    harness: Annotated[str, typer.Option(help="Rank only this harness's pairs.")] = "",
) -> None:
    """Rank models and harnesses on a suite or a slice of it."""
    board = call(
        analysis.get_leaderboard,
        suite,
        slice,
        run_ids,
        group_by,
        split_by,
        bool(chart),
        model=model,
        harness=harness,
    )
    if chart and board.image:
        chart.write_bytes(board.image)
    if as_json:
        print_json(board, Leaderboard)
    else:
        show_board(board)


@commands.command()
def compare(
    baseline: Side,
    candidate: Side,
    slice: str = "",
    suite: str = "",
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 on a real loss, in any slice, or if it cannot tell."
        ),
    ] = False,
    max_drop: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="Exit with 1 if the score falls by more, real or not. From 0 to 1.",
        ),
    ] = None,
    chart: Chart = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")] = False,
) -> None:
    """Test whether the candidate differs from the baseline, paired by task."""
    if as_json and markdown:
        raise InputError("Give either --json or --markdown.")
    found = call(analysis.compare, baseline, candidate, slice, suite, bool(chart))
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

    for failure in failures:
        typer.echo(f"Failed: {failure}", err=True)
    raise typer.Exit(1 if failures else 0)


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
    if as_json:
        print_json(found, Diagnosis)
    else:
        show_diagnosis(found)


@commands.command()
def search(
    query: str,
    regex: Annotated[bool, typer.Option("--regex", help="Read the query as a regular expression.")] = False,
    role: Role | None = None,
    run_id: Annotated[str, typer.Option("--run", help="Default: all of the suite's runs.")] = "",
    suite: str = "",
    slice: str = "",
    limit: Annotated[int | None, typer.Option(min=1, max=MAX_NUMBER, help="The most steps to show.")] = None,
    cursor: Annotated[str, typer.Option(help="Where the last page ended.")] = "",
    as_json: AsJson = False,
) -> None:
    """Find text in the traces of a run or a suite, with the scores of the cells that have it and that do not."""
    found = call(analysis.search_traces, query, regex, role, run_id, suite, slice, limit, cursor)
    if as_json:
        print_json(found, TraceSearch)
    else:
        show_search(found)
