"""Commands that start and manage runs."""

import math
import sys
from functools import partial
from typing import Annotated

import typer

from pawbench_mcp.server.analysis.scores import reaches
from pawbench_mcp.server.api.runs import control, regrading
from pawbench_mcp.server.api.runs.request import Only, RunRequest, Until, budget_of, checking_limits, named
from pawbench_mcp.server.api.runs.start import RunStarted, start_run
from pawbench_mcp.server.api.runs.status import RunReport, RunSummary, follow
from pawbench_mcp.server.commands.conclusions import show_agreement
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    all_pages,
    dollars,
    percent,
    print_json,
    progress_line,
    say,
    show_table,
    with_client,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted, points

commands = typer.Typer()

REPEATABLE = "May be given several times."
MAX_ERRORS_SHOWN = 10

Count = Annotated[int | None, typer.Option()]
Amount = Annotated[float | None, typer.Option()]
FailUnder = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Exit with 1 below this score, for any pair or subset. From 0 to 1."),
]


@commands.command()
def run(
    suite: str = "",
    slice: str = "",
    tasks: Annotated[list[str] | None, typer.Option("--task", help=REPEATABLE)] = None,
    models: Annotated[list[str] | None, typer.Option("--model", help=REPEATABLE)] = None,
    harnesses: Annotated[list[str] | None, typer.Option("--harness", help=REPEATABLE)] = None,
    judge: str = "",
    repeats: Count = None,
    concurrency: Count = None,
    timeout_multiplier: Amount = None,
    max_cost_usd: Amount = None,
    max_tokens: Count = None,
    max_cell_cost_usd: Amount = None,
    max_cell_tokens: Count = None,
    label: str = "",
    like: Annotated[str, typer.Option(help="A run to copy.")] = "",
    only: Only | None = None,
    dry_run: bool = False,
    fail_under: FailUnder = None,
    max_steps: Annotated[int | None, typer.Option(help="Tool calls for each cell.")] = None,
    user_model: Annotated[str, typer.Option(help="Plays a task's user. Default: the judge.")] = "",
    sample: Annotated[int | None, typer.Option(help="Run this many tasks, stratified.")] = None,
    seed: Annotated[int, typer.Option(help="For --sample and --until.")] = 0,
    until: Annotated[
        Until | None, typer.Option(help="Stop comparing two sides once the result is clear.")
    ] = None,
    chosen_from: Annotated[str, typer.Option(help="The run whose results chose these tasks.")] = "",
) -> None:
    """Run tasks x models x harnesses, and wait. Exits with 1 on an error cell, or if the run does not finish."""
    with checking_limits():
        request = RunRequest(
            suite=suite,
            slice=slice,
            tasks=named(tasks),
            models=named(models),
            harnesses=named(harnesses),
            judge=judge,
            repeats=repeats,
            concurrency=concurrency,
            timeout_multiplier=timeout_multiplier,
            budget=budget_of(max_cost_usd=max_cost_usd, max_tokens=max_tokens),
            cell_budget=budget_of(max_cost_usd=max_cell_cost_usd, max_tokens=max_cell_tokens),
            label=label,
            like=like,
            only=only,
            max_steps=max_steps,
            user_model=user_model,
            sample=sample,
            seed=seed,
            until=until,
            chosen_from=chosen_from,
        )

    async def start(context: ServerContext) -> bool:
        started = await start_run(context, request, dry_run=dry_run)
        show_start(started)
        return await watch(context, started.run_id, fail_under) if started.run_id else True

    raise typer.Exit(0 if with_context(start) else 1)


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

    with checking_limits():
        budget = budget_of(max_cost_usd=max_cost_usd, max_tokens=max_tokens)

    async def go_on(context: ServerContext) -> bool:
        await control.resume(context, run_id, budget, judge, user_model)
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
    with checking_limits():
        budget = budget_of(max_cost_usd=max_cost_usd, max_tokens=max_tokens)

    async def grade_again(context: ServerContext) -> bool:
        for warning in await regrading.regrade(
            context, run_id, budget, judge, only_ungraded=only_ungraded, trial=trial
        ):
            say(warning)
        has_passed = await watch(context, run_id, fail_under)

        report = await follow(context, run_id, Poller(0))
        if trial:
            return has_passed and not (report.agreement and report.agreement.failed_count)
        return has_passed and not report.message  # A finished run has a message only if some grading failed.

    raise typer.Exit(0 if with_context(grade_again) else 1)


@commands.command()
def status(run_id: str, as_json: AsJson = False) -> None:
    """Show how a run stands, without waiting for it."""
    report = with_context(lambda context: follow(context, run_id, Poller(0)))
    if as_json:
        print_json(report)
    else:
        _show_run(report)


@commands.command("runs")
def list_runs(
    query: Annotated[
        str, typer.Option(help="Text to find in the suite, label, slice, models or harnesses.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """List the stored runs, newest first, and imported ones last."""
    pages = with_client(lambda client: all_pages(partial(client.list_runs, query)))
    found = [run for page in pages for run in page.runs]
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
    deleted = with_client(lambda client: client.delete_run(run_id))
    say(f"Deleted {deleted.run_id}, and freed {deleted.freed_bytes:,} bytes.")


@commands.command()
def cancel(run_id: str) -> None:
    """Stop a run. Finished cells stay."""
    report = with_context(lambda context: control.cancel(context, run_id))
    say(f"{report.run_id} is {report.status}: {report.progress}.")


def show_start(started: RunStarted) -> None:
    say(f"{counted(started.cell_count, 'cell')} on {started.suite} ({started.slice}), in {started.sandbox}.")
    for note in filter(None, [*started.warnings, started.note]):
        say(note)
    if started.to_install:
        say(f"To be installed first: {', '.join(started.to_install)}.")
    if not started.run_id:
        seconds = started.estimate.seconds
        time = "unknown" if seconds is None else f"{seconds:.0f} s"
        say(f"Earlier cells suggest: time {time}, cost {dollars(started.estimate.cost_usd)}.")


async def watch(context: ServerContext, run_id: str, fail_under: float | None) -> bool:
    """Show a run's progress until it ends, and return whether it did all that was asked of it."""
    if (await load_run(context.store, run_id)).status in UNDER_WAY:
        say(f"{run_id} goes on if you press Ctrl-C. To stop it: pawbench-mcp cancel {run_id}")
    with progress_line() as show:

        async def listen(progress: str) -> None:
            show(progress)

        report = await follow(context, run_id, Poller(math.inf, listen))

    cells = await load_cells(context.store, report.run_id)
    failed = [(cell.cell_id, cell.error) for cell in cells if cell.error]
    for cell_id, error in failed[:MAX_ERRORS_SHOWN]:
        say(f"{cell_id}: {error.kind} error. {error.message}")

    _show_run(report)

    misses = [pair for pair in report.pairs if fail_under is not None and not reaches(pair.score, fail_under)]
    for pair in misses:
        where = f" in the subset {pair.subset}" if len(report.subsets) > 1 else ""
        has = (
            f"no score, with {percent(pair.coverage)} of its tasks scored"
            if pair.score is None
            else points(pair.score)
        )
        say(
            f"{pair.name}{where} misses --fail-under, which asks for {points(fail_under)} points. It has {has}."
        )
    return report.status == "finished" and not failed and not misses


def _show_run(report: RunReport) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items() if count)
    say(f"{report.run_id} is {report.status}: {counts}. {report.message}")

    if report.input_tokens:
        tokens = f"Tokens: {report.input_tokens} in and {report.output_tokens} out"
        if report.reasoning_tokens is not None:
            tokens += f", of which {report.reasoning_tokens} for reasoning"
        if report.cache_hit_rate is not None:
            tokens += f". The agents' cache hit rate is {percent(report.cache_hit_rate)}"
        say(f"{tokens}.")
    if report.note:
        say(report.note)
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
