"""Commands that start and manage runs."""

import math
import sys
from collections import defaultdict
from typing import Annotated, Any

import typer

from pawbench_mcp.server.analysis.scores import reaches
from pawbench_mcp.server.api.cells import list_cells
from pawbench_mcp.server.api.runs.control import cancel_run, delete_run, regrade_run, resume_run
from pawbench_mcp.server.api.runs.request import RunRequest
from pawbench_mcp.server.api.runs.start import RunStarted, start_run
from pawbench_mcp.server.api.runs.status import RunReport, RunSummary, get_run, list_runs
from pawbench_mcp.server.commands.conclusions import show_agreement
from pawbench_mcp.server.commands.skill_results import show_skills
from pawbench_mcp.server.commands.spelling import with_flags_of
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    advise,
    call,
    checked,
    checking_limits,
    describe_failure,
    dollars,
    percent,
    print_json,
    say,
    show,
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

DryRun = Annotated[bool, typer.Option(help="Show the cells, installs and estimate, and start nothing.")]
FailUnder = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Exit with 1 below this score, for any pair or subset. From 0 to 1."),
]


@commands.command()
@with_flags_of(start_run)
def run(dry_run: DryRun = False, fail_under: FailUnder = None, **arguments: Any) -> None:
    """Run tasks x models x harnesses, and wait. Exits with 1 on an error cell, or if the run does not finish."""
    with checking_limits():
        request = RunRequest(dry_run=dry_run, **arguments)

    async def start(context: ServerContext) -> bool:
        started = await start_run(context, request)
        show_start(started)
        return await watch(context, started.run_id, fail_under) if started.run_id else True

    raise typer.Exit(0 if with_context(start) else 1)


@commands.command()
@with_flags_of(resume_run)
def resume(fail_under: FailUnder = None, **arguments: Any) -> None:
    """Run what is unfinished in a run, or watch one that is under way."""

    async def go_on(context: ServerContext) -> bool:
        resumed = await checked(resume_run, context, **arguments)
        return await watch(context, resumed.run_id, fail_under)

    raise typer.Exit(0 if with_context(go_on) else 1)


@commands.command()
@with_flags_of(regrade_run)
def regrade(fail_under: FailUnder = None, **arguments: Any) -> None:
    """Grade a run again, with another judge or corrected tasks. Exits with 1 if a cell could not be graded."""

    async def grade_again(context: ServerContext) -> bool:
        started = await checked(regrade_run, context, **arguments)
        advise(*started.warnings)
        has_passed = await watch(context, started.run_id, fail_under)

        report = await get_run(context, started.run_id)
        if arguments["trial"]:
            return has_passed and not (report.agreement and report.agreement.failed_count)
        return has_passed and not report.message  # A finished run has a message only if some grading failed.

    raise typer.Exit(0 if with_context(grade_again) else 1)


@commands.command()
def status(run_id: str, as_json: AsJson = False) -> None:
    """Show how a run stands, without waiting for it."""
    show(call(get_run, run_id), as_json, _show_run)


@commands.command()
@with_flags_of(list_runs)
def runs(as_json: AsJson = False, **arguments: Any) -> None:
    """List the stored runs, newest first, and imported ones last."""
    found = call(list_runs, **arguments).runs
    if as_json:
        print_json(found)
    elif found:
        show_table(
            ["Run", "Label", "Suite", "Models", "Harnesses", "Status", "Cells", "Score"],
            map(_run_line, found),
        )
    else:
        say(
            "No run matches."
            if arguments["query"]
            else "There are no runs yet. The commands run and import make some."
        )


def _run_line(run: RunSummary) -> list[object]:
    models, harnesses = some_of(run.models, 3), some_of(run.harnesses, 3)
    scores = some_of([points(pair.score) for pair in run.pairs], 4)
    return [run.run_id, run.label, run.suite, models, harnesses, run.status, run.cell_count, scores]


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
    advise(*started.warnings, started.note)
    if started.to_install:
        say(f"To be installed first: {', '.join(started.to_install)}.")
    if not started.run_id:
        estimate = started.estimate
        time = "unknown" if estimate.seconds is None else f"{estimate.seconds:.0f} s"
        cost = " to ".join(map(dollars, estimate.cost_range_usd or [estimate.cost_usd]))
        say(f"Forecast: time {time}, cost {cost}. {estimate.basis}")


async def wait_for(context: ServerContext, run_id: str) -> RunReport:
    """Show a run's progress until it ends, and then its errors. Cells that failed in the same words share a line."""
    report = await get_run(context, run_id)
    if report.status in UNDER_WAY:
        say(f"{run_id} goes on if you press Ctrl-C. To stop it: pawbench-mcp cancel {run_id}")
        with showing_progress(context) as watching:
            report = await get_run(watching, run_id, math.inf)

    failed = defaultdict[str, list[str]](list)
    for cell in (await list_cells(context, run_id)).cells if report.cell_count else []:
        if cell.error:
            failed[describe_failure(cell.error)].append(cell.cell_id)
    for failure, cell_ids in list(failed.items())[:MAX_ERRORS_SHOWN]:
        say(f"{some_of(cell_ids, 3)}: {failure}")
    return report


async def watch(context: ServerContext, run_id: str, fail_under: float | None) -> bool:
    """Wait for a run and show its results. Returns whether it did all that was asked of it."""
    report = await wait_for(context, run_id)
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
    return report.status == "finished" and not report.counts["error"] and not misses


def show_status(report: RunReport) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items() if count)
    advise(f"{report.run_id} is {report.status}: {counts}. {report.message}")
    if report.status in ("over_budget", "interrupted"):
        limit = " with a higher --max-cost-usd or --max-tokens" if report.status == "over_budget" else ""
        say(f"To run the rest: pawbench-mcp resume {report.run_id}{limit}")


def _show_run(report: RunReport) -> None:
    show_status(report)

    if report.input_tokens:
        tokens = f"Tokens: {report.input_tokens} in and {report.output_tokens} out"
        if report.reasoning_tokens is not None:
            tokens += f", of which {report.reasoning_tokens} for reasoning"
        if report.cache_hit_rate is not None:
            tokens += f". The agents' cache hit rate is {percent(report.cache_hit_rate)}"
        say(f"{tokens}.")
    advise(report.note)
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
