"""Commands that run cells: `run`, `resume` and `cancel`."""

import math
from typing import Annotated, Literal

import typer

from ...sandbox.gateway.spending import Budget
from ...store.cells import load_cells
from ..core.context import ServerContext
from ..core.suites import default_note
from ..core.waiting import Poller
from ..reports.points import points
from ..results.run_status import RunReport, follow
from ..runs import control, forecast
from ..runs.planning import draft_run
from ..runs.request import request_from
from .terminal import progress_line, say, show_table, with_context

commands = typer.Typer()

REPEATABLE = "May be given several times."
MAX_ERRORS_SHOWN = 10

Count = Annotated[int | None, typer.Option(min=1)]
Amount = Annotated[float | None, typer.Option(min=1e-9)]
FailUnder = Annotated[
    float | None, typer.Option(min=0, max=1, help="Exit with 1 below this score, in any subset. From 0 to 1.")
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
    only: Literal["failed", "errored"] | None = None,
    dry_run: bool = False,
    fail_under: FailUnder = None,
) -> None:
    """Run tasks x models x harnesses, and wait. Exits with 1 on an error cell, or if the run does not finish."""
    request = request_from(locals())

    async def start(context: ServerContext) -> bool:
        draft = await draft_run(context, request)
        say(f"{len(draft.cells)} cells on {draft.suite.name} ({draft.plan.slice}), in {draft.plan.sandbox}.")
        notes = [default_note(suite or like, draft.suite), *forecast.warnings(context, draft)]
        for note in filter(None, notes):
            say(note)
        if missing := await forecast.to_install(context, draft):
            say(f"To be installed first: {', '.join(missing)}.")

        if dry_run:
            estimate = await forecast.estimate(context, draft)
            time = "unknown" if estimate.seconds is None else f"{estimate.seconds:.0f} s"
            say(f"Earlier cells suggest: time {time}, cost {_dollars(estimate.cost_usd)}.")
            return True
        run_id = await control.launch(context, draft.suite.name, label, draft.plan, draft.cells)
        return await _watch(context, run_id, fail_under)

    raise typer.Exit(0 if with_context(start) else 1)


@commands.command()
def resume(
    run_id: str,
    judge: str = "",
    max_cost_usd: Amount = None,
    max_tokens: Count = None,
    fail_under: FailUnder = None,
) -> None:
    """Run what is unfinished in a run, or watch one that is under way."""

    async def go_on(context: ServerContext) -> bool:
        await control.resume(context, run_id, Budget(usd=max_cost_usd, tokens=max_tokens), judge)
        return await _watch(context, run_id, fail_under)

    raise typer.Exit(0 if with_context(go_on) else 1)


@commands.command()
def cancel(run_id: str) -> None:
    """Stop a run. Finished cells stay."""
    report = with_context(lambda context: control.cancel(context, run_id))
    say(f"{report.run_id} is {report.status}: {report.progress}.")


async def _watch(context: ServerContext, run_id: str, fail_under: float | None) -> bool:
    """Whether the run did all that was asked of it."""
    say(f"{run_id} goes on if you press Ctrl-C. To stop it: pawbench-mcp cancel {run_id}")
    with progress_line() as show:

        async def listen(progress: str) -> None:
            show(progress)

        report = await follow(context, run_id, Poller(math.inf, listen))

    cells = await load_cells(context.store, report.run_id)
    failed = [(cell.cell_id, cell.error) for cell in cells if cell.error]
    for cell_id, error in failed[:MAX_ERRORS_SHOWN]:
        say(f"{cell_id}: {error.kind} error. {error.message}")

    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items() if count)
    say(f"{report.run_id} is {report.status}: {counts}. {report.message}")
    _show_scores(report)

    misses = [] if fail_under is None else _misses(report, fail_under)
    for name in misses:
        say(f"{name} misses --fail-under, which asks for {points(fail_under)} points.")
    return report.status == "finished" and not failed and not misses


def _show_scores(report: RunReport) -> None:
    cost = _dollars(report.cost_usd)
    if len(report.subsets) < 2:
        say(f"Score {points(report.score)}, automated part {points(report.automated)}, cost {cost}.")
        return

    lines = ([one.subset, one.cell_count, points(one.score), points(one.automated)] for one in report.subsets)
    show_table(["Subset", "Cells", "Score", "Automated part"], lines)
    say(f"Subsets are never averaged together. Cost {cost}.")


def _misses(report: RunReport, least: float) -> list[str]:
    """A high score in one subset does not make up for a low one in another."""
    scores = {f"The subset {one.subset}": one.score for one in report.subsets} or {"That": report.score}
    return [name for name, score in scores.items() if score is None or score < least]


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.2f}"
