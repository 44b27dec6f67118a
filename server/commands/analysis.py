"""Commands that draw conclusions from stored results: `leaderboard`, `compare` and `diagnose`."""

from pathlib import Path
from typing import Annotated

import typer

from ...grading.diagnosis.findings import Finding
from ..analysis import comparison, diagnosis, side_by_side
from ..analysis import leaderboard as boards
from ..analysis.changes import Change
from ..analysis.gate import objections
from ..analysis.groups import GroupBy
from ..analysis.rows import Row
from ..reports.charts import comparison_chart, leaderboard_chart
from .terminal import points, say, show_table, with_bench

commands = typer.Typer()

Runs = Annotated[list[str] | None, typer.Argument(help="Run ids. Default: all of the suite's runs.")]
Side = Annotated[str, typer.Argument(help="A run id, 'model=..., harness=...', 'label=...', or a mix.")]
Chart = Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a PNG to this file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")]

MOST_SLICES_SHOWN = 10


@commands.command()
def leaderboard(
    run_ids: Runs = None,
    suite: str = "",
    slice: str = "",
    group_by: GroupBy = "pair",
    split_by: Annotated[str, typer.Option(help="A dimension, such as modality.")] = "",
    chart: Chart = None,
    as_json: AsJson = False,
) -> None:
    """Rank models and harnesses on a suite or a slice of it."""
    board = with_bench(
        lambda bench: boards.leaderboard(bench, suite, slice, run_ids or [], group_by, split_by)
    )
    if chart:
        chart.write_bytes(leaderboard_chart(board))
    if as_json:
        typer.echo(board.model_dump_json(indent=2))
    else:
        _show_board(board)


def _show_board(board: boards.Leaderboard) -> None:
    for suite, part in dict.fromkeys((row.suite, row.slice) for row in board.rows):
        show_table(
            ["#", board.group_by.capitalize(), "Score", "Interval", "Checks", "Judge", "Gaps"],
            (_line(row) for row in board.rows if (row.suite, row.slice) == (suite, part)),
            title=f"{suite or board.suite}: {part or board.slice}, in points with 95% intervals",
        )
    if len(board.subsets) > 1 and board.rows:
        _show_subsets(board)
    if not board.rows:
        say(f"{board.suite} has no results yet. The commands run and import make some.")
    if board.spreads:
        spreads = ([one.model, points(one.spread), one.best, one.worst] for one in board.spreads)
        show_table(["Model", "Harness spread", "Best", "Worst"], spreads)
    if shares := board.variance:
        say(
            f"Variance: model {shares.model:.0%}, harness {shares.harness:.0%}, interaction {shares.interaction:.0%}."
        )
    for note in dict.fromkeys([*(f"{row.name}: {row.note}" for row in board.rows if row.note), *board.notes]):
        say(note)


def _show_subsets(board: boards.Leaderboard) -> None:
    scores = {(row.name, row.column): row.score for row in board.rows}
    names, columns = (list(dict.fromkeys(key[side] for key in scores)) for side in (0, 1))
    show_table(
        [board.group_by.capitalize(), *columns],
        ([name, *(points(scores.get((name, column))) for column in columns)] for name in names),
        title="Side by side, in points",
    )
    for one in board.subsets:
        if one.instrument:
            say(f"{one.suite} {one.subset or ''}".strip() + f" is graded by {one.instrument}.")


@commands.command()
def compare(
    baseline: Side,
    candidate: Side,
    slice: str = "",
    suite: str = "",
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 on a real loss, overall or in a subset or slice."
        ),
    ] = False,
    max_drop: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Exit with 1 if the score falls by more, real or not. From 0 to 1."),
    ] = None,
    chart: Chart = None,
    as_json: AsJson = False,
) -> None:
    """Test whether the candidate differs from the baseline, paired by task."""
    found = with_bench(lambda bench: side_by_side.compare(bench, baseline, candidate, slice, suite))
    if chart:
        chart.write_bytes(comparison_chart(found))
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    elif isinstance(found, side_by_side.SideBySide):
        _show_side_by_side(found)
    else:
        _show_comparison(found)

    failures = objections(found, on_regression=fail_on_regression, max_drop=max_drop)
    for failure in failures:
        typer.echo(f"Failed: {failure}", err=True)
    raise typer.Exit(1 if failures else 0)


@commands.command()
def diagnose(run_id: str, slice: str = "", as_json: AsJson = False) -> None:
    """Look for known faults in a run's cells, and say whose they are."""
    found, _ = with_bench(lambda bench: diagnosis.diagnose(bench, run_id, slice))
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        _show_diagnosis(found)


def _show_diagnosis(found: diagnosis.Diagnosis) -> None:
    if found.points_lost is None:
        for one in found.subsets:
            say(f"{found.run_id}, {one.subset}: {one.cell_count} cells lost {one.points_lost:.1f} points.")
            _show_findings([finding for finding in found.findings if finding.subset == one.subset])
            say(f"\n{one.points_unexplained:.1f} points were lost where no rule fired.\n")
    else:
        say(f"{found.run_id}, {found.slice}: {found.cell_count} cells lost {found.points_lost:.1f} points.")
        _show_findings(found.findings)
        say(f"\n{found.points_unexplained:.1f} points were lost where no rule fired.")

    for note in found.notes:
        say(note)


def _show_findings(findings: list[Finding]) -> None:
    for finding in findings:
        say(
            f"\n{finding.kind} ({finding.owner}): {finding.cell_count} cells, which lost {finding.points_lost:.1f}"
        )
        say(f"  {finding.meaning}")
        for one in finding.evidence:
            say(f"  {one.cell_id}{''.join(f', step {step}' for step in one.steps)}: {one.detail}")
        say(f"  Try: {finding.fix}")


def _line(row: Row) -> list[object]:
    gaps = ", ".join(
        f"{count} {status}" for status, count in row.counts.items() if count and status != "scored"
    )
    return [
        row.rank or "-",
        row.name,
        points(row.score),
        _interval(row),
        points(row.automated),
        points(row.judge),
        gaps,
    ]


def _interval(figure: Row | Change) -> str:
    return "-" if figure.ci_low is None else f"{points(figure.ci_low)}, {points(figure.ci_high)}"


def _show_side_by_side(found: side_by_side.SideBySide) -> None:
    for one in found.subsets:
        say(f"== {found.name_of(one)}")
        _show_comparison(one)
    for line in [*found.warnings, found.summary]:
        say(line)


def _show_comparison(found: comparison.Comparison) -> None:
    say(f"Baseline: {found.baseline}, {points(found.baseline_score)} points")
    say(f"Candidate: {found.candidate}, {points(found.candidate_score)} points")
    say(found.summary)
    show_table(
        ["Slice", "Tasks", "Change", "Interval", "p", "Verdict"],
        (
            [
                one.slice,
                one.task_count or "-",
                points(one.difference),
                _interval(one),
                one.p_value or "-",
                one.verdict,
            ]
            for one in [found, *found.by_slice[:MOST_SLICES_SHOWN]]
        ),
    )
    if found.moved_most:
        moved = (
            [one.task, points(one.baseline_score), points(one.candidate_score)] for one in found.moved_most
        )
        show_table(["Moved most", "Baseline", "Candidate"], moved)
    for warning in found.warnings:
        say(warning)
