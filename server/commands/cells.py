"""Commands that look into cells: `cells`, `cell`, `trace` and `artifact`."""

import json
from functools import partial
from typing import Annotated

import typer
from anyio import to_thread

from pawbench_mcp.server.api.attempts import current_artifacts
from pawbench_mcp.server.api.cells import CellReport, follow_cell
from pawbench_mcp.server.api.traces import StepView
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    all_pages,
    dollars,
    pass_on,
    print_json,
    say,
    show_table,
    with_client,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.store.records import Cell, CellStatus
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import counted, points

commands = typer.Typer()


@commands.command()
def cells(
    run_id: Annotated[
        str, typer.Argument(help="With --task, leave it out for that task's cells in every run.")
    ] = "",
    slice: str = "",
    status: CellStatus | None = None,
    max_score: Annotated[float | None, typer.Option(min=0, max=1, help="From 0 to 1.")] = None,
    task: str = "",
    suite: str = "",
    model: str = "",
    harness: str = "",
    as_json: AsJson = False,
) -> None:
    """List a run's cells, or a task's."""
    filters = (run_id, slice, status, max_score, task, suite)
    pages = with_client(
        lambda client: all_pages(partial(client.list_cells, *filters, model=model, harness=harness))
    )
    found = [cell for page in pages for cell in page.cells]
    if as_json:
        print_json(found)
    elif found:
        show_table(
            ["Cell", "Model", "Harness", "Status", "Score", "Steps", "Ended by"], map(_cell_line, found)
        )
    else:
        say("No cell matches.")


def _cell_line(cell: Cell) -> list[object]:
    status = f"{cell.error.kind} error" if cell.error else cell.status
    steps = "-" if cell.steps is None else cell.steps
    return [cell.cell_id, cell.model, cell.harness, status, points(cell.score), steps, cell.ended_by or "-"]


@commands.command()
def cell(cell_id: str, as_json: AsJson = False) -> None:
    """Show one cell: its score, each check, and the judge's notes."""
    show_cell(with_context(lambda context: follow_cell(context, cell_id, Poller(0))), as_json)


def show_cell(cell: CellReport, as_json: bool) -> None:
    if as_json:
        print_json(cell)
        return

    say(f"{cell.cell_id}: {cell.model} on {cell.harness}, {cell.status}.")
    if cell.error:
        say(f"{cell.error.kind.capitalize()} error. {cell.error.message}")
    say(
        f"Score {points(cell.score)}, automated part {points(cell.automated)}, judge's part {points(cell.judge)}."
    )
    say(f"Scoring: {cell.scoring}")
    if cell.ended_by:
        steps = counted(cell.steps or 0, "step")
        took = f"{steps}, {cell.seconds or 0:.1f} s, {cell.input_tokens + cell.output_tokens} tokens"
        say(f"Ended by: {cell.ended_by}. {took}, cost {dollars(cell.cost_usd)}.")
    if cell.cached_tokens:
        say(f"Of those tokens, {cell.cached_tokens} were cached.")
    if cell.reasoning_tokens:
        say(f"Of those tokens, {cell.reasoning_tokens} were for reasoning.")

    if cell.checks:
        lines = ([name, points(value), cell.reasons.get(name, "")] for name, value in cell.checks.items())
        show_table(["Check", "Points", "Reason"], lines)
    if cell.judge_scores:
        show_table(
            ["Criterion", "Points"], ([name, points(value)] for name, value in cell.judge_scores.items())
        )
    if cell.judge_notes:
        say(f"Judge ({cell.judge_model}): {cell.judge_notes}")
    for review in cell.reviews:
        say(f"Review: {review}")
    for finding in cell.findings:
        say(f"Finding {finding.kind}: {finding.detail}")
    for warning in cell.warnings:
        say(f"Warning: {warning}")


@commands.command()
def trace(
    cell_id: str,
    query: Annotated[str, typer.Option(help="Only steps that hold this text.")] = "",
    full: Annotated[bool, typer.Option("--full", help="Cut long steps less.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a cell's agent was told, said and did, step by step."""
    detail = "full" if full else "brief"
    pages = with_client(lambda client: all_pages(partial(client.get_trace, cell_id, query, detail)))
    steps = [step for page in pages for step in page.steps]
    if as_json:
        print_json(steps)
        return
    for step in steps:
        _show_step(step)


def _show_step(step: StepView) -> None:
    thread = "" if step.thread == "main" else f" ({step.thread})"
    say(f"--- {step.step}. {step.role}{thread}, at {step.seconds:g} s")
    if step.reasoning:
        say(f"[reasoning] {step.reasoning}")
    for text in filter(None, [step.action, step.text.rstrip()]):
        say(text)
    for call in step.tool_calls:
        say(f"[calls {call.name}] {json.dumps(call.arguments, ensure_ascii=False)}")
    for image in step.images:
        say(f"[image] {image}")


@commands.command()
def artifact(
    cell_id: str,
    path: Annotated[str, typer.Argument(help="Leave out to list the files.")] = "",
    output: Annotated[str, typer.Option("--output", "-o", help="Save the file here.")] = "",
) -> None:
    """List a cell's files, or print one of them whole."""
    if not path:
        listing = with_context(lambda context: current_artifacts(context, cell_id)).listing()
        show_table(
            ["File", "Change", "Bytes"], ([file.path, file.change or "", file.size] for file in listing)
        )
        return

    async def read(context: ServerContext) -> bytes:
        artifacts = await current_artifacts(context, cell_id, path)
        return await to_thread.run_sync(artifacts.content, path)

    content = with_context(read)
    if output:
        user_path(output).write_bytes(content)
    else:
        pass_on(content)
