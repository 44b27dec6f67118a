"""Commands that draw conclusions from stored results: `leaderboard`, `compare`, `diagnose` and `search`."""

from pathlib import Path
from typing import Annotated

import typer

from pawbench_mcp.server.analysis import diagnosis
from pawbench_mcp.server.analysis import leaderboard as boards
from pawbench_mcp.server.analysis.charts import comparison_chart, leaderboard_chart
from pawbench_mcp.server.analysis.compare import SideBySide, compare_named, objections
from pawbench_mcp.server.analysis.leaderboard import GroupBy
from pawbench_mcp.server.analysis.search import search_traces
from pawbench_mcp.server.analysis.selection import Selection, run_ids_in
from pawbench_mcp.server.commands.conclusions import (
    show_board,
    show_comparison,
    show_diagnosis,
    show_search,
    show_side_by_side,
)
from pawbench_mcp.server.commands.markdown import comparison_as_markdown
from pawbench_mcp.server.commands.terminal import AsJson, pass_on, print_json, with_context
from pawbench_mcp.server.core.paging import MAX_NUMBER
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.trace import Role

commands = typer.Typer()

Runs = Annotated[list[str] | None, typer.Argument(help="Run ids. Default: all of the suite's runs.")]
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
    selection = Selection(suite, run_ids_in(*run_ids or ()))
    board = with_context(
        lambda context: boards.leaderboard(
            context, selection, slice, by=group_by, split_by=split_by, model=model, harness=harness
        )
    )
    if chart:
        chart.write_bytes(leaderboard_chart(board))
    if as_json:
        print_json(board)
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
    found = with_context(lambda context: compare_named(context, baseline, candidate, slice, suite))
    failures = objections(found, on_regression=fail_on_regression, max_drop=max_drop)
    if chart:
        chart.write_bytes(comparison_chart(found))
    if as_json:
        print_json(found)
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
    runs = run_ids_in(run_id, *more_run_ids or ())
    found, _ = with_context(lambda context: diagnosis.diagnose(context, runs, slice, label=label))
    if as_json:
        print_json(found)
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
    found = with_context(
        lambda context: search_traces(
            context,
            query,
            Selection(suite, run_ids_in(run_id)),
            is_regex=regex,
            role=role,
            slice_text=slice,
            limit=limit,
            cursor=cursor,
        )
    )
    if as_json:
        print_json(found)
    else:
        show_search(found)
