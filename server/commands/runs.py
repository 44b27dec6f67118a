"""Commands that start and manage runs."""

import inspect
import math
import sys
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from rich.markup import escape

from pawbench_mcp.server.analysis.scores import reaches
from pawbench_mcp.server.api.cells import list_cells
from pawbench_mcp.server.api.operation import arguments_of
from pawbench_mcp.server.api.runs.control import cancel_run, delete_run, resume_run
from pawbench_mcp.server.api.runs.regrading import regrade_run
from pawbench_mcp.server.api.runs.request import RunRequest
from pawbench_mcp.server.api.runs.start import RunStarted, start_run
from pawbench_mcp.server.api.runs.status import RunReport, RunSummary, get_run, list_runs
from pawbench_mcp.server.commands.conclusions import REPEATED_FLAGS, show_agreement
from pawbench_mcp.server.commands.skill_results import show_skills
from pawbench_mcp.server.commands.terminal import (
    REPEATABLE,
    AsJson,
    call,
    checked,
    checking_limits,
    dollars,
    percent,
    print_json,
    say,
    show_table,
    showing_progress,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted, points

commands = typer.Typer()

MAX_ERRORS_SHOWN = 10

Count = Annotated[int | None, typer.Option()]
Amount = Annotated[float | None, typer.Option()]
FailUnder = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Exit with 1 below this score, for any pair or subset. From 0 to 1."),
]


def run(fail_under: FailUnder = None, **arguments: Any) -> None:
    """Run tasks x models x harnesses, and wait. Exits with 1 on an error cell, or if the run does not finish."""
    with checking_limits():
        request = RunRequest(**arguments)

    async def start(context: ServerContext) -> bool:
        started = await start_run(context, request)
        show_start(started)
        return await watch(context, started.run_id, fail_under) if started.run_id else True

    raise typer.Exit(0 if with_context(start) else 1)


def _as_flag(argument: inspect.Parameter) -> inspect.Parameter:
    """Turn an argument of `start_run` into an option for Typer, with its description as the help."""
    description = RunRequest.model_fields[argument.name].description
    text = f"{escape(description)}." if description else ""
    if argument.name in REPEATED_FLAGS:
        option = typer.Option(REPEATED_FLAGS[argument.name], help=f"{text} {REPEATABLE}".strip())
    else:
        option = typer.Option(help=text)
    return argument.replace(annotation=Annotated[_plain_type(argument.annotation), option])


def _plain_type(annotation: Any) -> Any:
    """Strip the limits and descriptions from an annotation, since Typer cannot read them."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _plain_type(get_args(annotation)[0])
    return annotation


_flags = [_as_flag(argument) for argument in arguments_of(start_run) if argument.name != "wait_seconds"]
vars(run)["__signature__"] = inspect.Signature([*_flags, inspect.signature(run).parameters["fail_under"]])
commands.command()(run)


@commands.command()
def resume(
    run_id: str,
    judge: str = "",
    max_cost_usd: Amount = None,
    max_tokens: Count = None,
    fail_under: FailUnder = None,
    user_model: Annotated[str, typer.Option(help="Plays a task's user. Default: the run's.")] = "",
) -> None:
    """Run what is unfinished in a run, or watch one that is under way."""

    async def go_on(context: ServerContext) -> bool:
        await checked(resume_run, context, run_id, judge, max_cost_usd, max_tokens, user_model=user_model)
        return await watch(context, run_id, fail_under)

    raise typer.Exit(0 if with_context(go_on) else 1)


@commands.command()
def regrade(
    run_id: str,
    judge: Annotated[str, typer.Option(help="Default: JUDGE_MODEL, else the run's.")] = "",
    only_ungraded: Annotated[
        bool, typer.Option("--only-ungraded", help="Just the needs_judge cells and grading errors.")
    ] = False,
    max_cost_usd: Amount = None,
    max_tokens: Count = None,
    fail_under: FailUnder = None,
    trial: Annotated[
        bool, typer.Option("--trial", help="Test a judge: change no score, and report agreement.")
    ] = False,
) -> None:
    """Grade a run again, with another judge or corrected tasks. Exits with 1 if a cell could not be graded."""

    async def grade_again(context: ServerContext) -> bool:
        started = await checked(
            regrade_run, context, run_id, judge, only_ungraded, max_cost_usd, max_tokens, trial=trial
        )
        for warning in started.warnings:
            say(warning)
        has_passed = await watch(context, run_id, fail_under)

        report = await get_run(context, run_id)
        if trial:
            return has_passed and not (report.agreement and report.agreement.failed_count)
        return has_passed and not report.message  # A finished run has a message only if some grading failed.

    raise typer.Exit(0 if with_context(grade_again) else 1)


@commands.command()
def status(run_id: str, as_json: AsJson = False) -> None:
    """Show how a run stands, without waiting for it."""
    report = call(get_run, run_id)
    if as_json:
        print_json(report)
    else:
        _show_run(report)


@commands.command()
def runs(
    query: Annotated[
        str, typer.Option(help="Text to find in the suite, label, slice, models or harnesses.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """List the stored runs, newest first, and imported ones last."""
    found = call(list_runs, query).runs
    if as_json:
        print_json(found)
    elif found:
        show_table(
            ["Run", "Label", "Suite", "Models", "Harnesses", "Status", "Cells", "Score"],
            map(_run_line, found),
        )
    else:
        say("No run matches." if query else "There are no runs yet. The commands run and import make some.")


def _run_line(run: RunSummary) -> list[object]:
    models, harnesses = some_of(run.models, 3), some_of(run.harnesses, 3)
    return [
        run.run_id,
        run.label,
        run.suite,
        models,
        harnesses,
        run.status,
        run.cell_count,
        some_of([points(pair.score) for pair in run.pairs], 4),
    ]


@commands.command()
def delete(
    run_id: str, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
) -> None:
    """Delete a run and its results for good. On a terminal, it asks first."""
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete {run_id} and its results for good?", abort=True)
    deleted = call(delete_run, run_id)
    say(f"Deleted {deleted.run_id}, and freed {deleted.freed_bytes:,} bytes.")


@commands.command()
def cancel(run_id: str) -> None:
    """Stop a run. Finished cells stay."""
    report = call(cancel_run, run_id)
    say(f"{report.run_id} is {report.status}: {report.progress}.")


def show_start(started: RunStarted) -> None:
    say(f"{counted(started.cell_count, 'cell')} on {started.suite} ({started.slice}), in {started.sandbox}.")
    for note in filter(None, [*started.warnings, started.note]):
        say(note)
    if started.to_install:
        say(f"To be installed first: {', '.join(started.to_install)}.")
    if not started.run_id:
        estimate = started.estimate
        time = "unknown" if estimate.seconds is None else f"{estimate.seconds:.0f} s"
        cost = " to ".join(map(dollars, estimate.cost_range_usd or [estimate.cost_usd]))
        say(f"Forecast: time {time}, cost {cost}. {estimate.basis}")


async def watch(context: ServerContext, run_id: str, fail_under: float | None) -> bool:
    """Show a run's progress until it ends, and return whether it did all that was asked of it."""
    report = await get_run(context, run_id)
    if report.status in UNDER_WAY:
        say(f"{run_id} goes on if you press Ctrl-C. To stop it: pawbench-mcp cancel {run_id}")
        with showing_progress(context) as watching:
            report = await get_run(watching, run_id, math.inf)

    cells = (await list_cells(context, report.run_id)).cells if report.cell_count else []
    failed = [(cell.cell_id, cell.error) for cell in cells if cell.error]
    for cell_id, error in failed[:MAX_ERRORS_SHOWN]:
        say(f"{cell_id}: {error.kind} error. {error.message}")

    _show_run(report)

    misses = [pair for pair in report.pairs if fail_under is not None and not reaches(pair.score, fail_under)]
    for pair in misses:
        where = f" in the subset {pair.subset}" if len(report.subsets) > 1 else ""
        has = points(pair.score)
        if pair.score is None:
            has = f"no score, with {percent(pair.coverage)} of its tasks scored"
        say(
            f"{pair.name}{where} misses --fail-under, which asks for {points(fail_under)} points. It has {has}."
        )
    return report.status == "finished" and not failed and not misses


def _show_run(report: RunReport) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items() if count)
    say(f"{report.run_id} is {report.status}: {counts}. {report.message}")
    if report.status in ("over_budget", "interrupted"):
        limit = " with a higher --max-cost-usd or --max-tokens" if report.status == "over_budget" else ""
        say(f"To run the rest: pawbench-mcp resume {report.run_id}{limit}")

    if report.input_tokens:
        tokens = f"Tokens: {report.input_tokens} in and {report.output_tokens} out"
        if report.reasoning_tokens is not None:
            tokens += f", of which {report.reasoning_tokens} for reasoning"
        if report.cache_hit_rate is not None:
            tokens += f". The agents' cache hit rate is {percent(report.cache_hit_rate)}"
        say(f"{tokens}.")
    if report.note:
        say(report.note)
    if report.race:
        say(report.race.summary)
    if report.comparison:
        say(report.comparison.summary)
    if report.agreement:
        show_agreement("Trial", report.agreement)
    if report.reviewer_agreement:
        show_agreement("Reviews", report.reviewer_agreement)

    cost = dollars(report.cost_usd)
    if len(report.pairs) < 2:
        say(f"Score {points(report.score)}, automated part {points(report.automated)}, cost {cost}.")
        if report.coverage < 1:
            say(report.summary)
    else:
        lines = (
            [pair.name, pair.subset or "", points(pair.score), percent(pair.coverage)]
            for pair in report.pairs
        )
        show_table(["Pair", "Subset" if report.subsets else "", "Score", "Tasks scored"], lines)
        say(f"Cost {cost}.")
    show_skills(report.skills)
