"""Commands that look into cells and review them, and those that make a cell of your own work: `attempt`, `grade`."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pawbench_mcp.server.api import attempts
from pawbench_mcp.server.api.artifacts import Files, get_artifact, read_artifact
from pawbench_mcp.server.api.cells import CellReport, get_cell, list_cells
from pawbench_mcp.server.api.operation import Image
from pawbench_mcp.server.api.reviews import JudgeRequest, get_judge_request, review_cell
from pawbench_mcp.server.api.traces import StepView, get_trace
from pawbench_mcp.server.commands.spelling import with_flags_of
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    TextFiles,
    advise,
    call,
    describe_failure,
    dollars,
    pass_on,
    print_json,
    read_text_file,
    say,
    show_table,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import counted, points

commands = typer.Typer()
attempt_commands = typer.Typer(help="Attempt a task yourself, in a live sandbox.", no_args_is_help=True)
commands.add_typer(attempt_commands, name="attempt")


@commands.command()
@with_flags_of(list_cells)
def cells(as_json: AsJson = False, **arguments: Any) -> None:
    """List a run's cells, or a task's."""
    found = call(list_cells, **arguments).cells
    if as_json:
        print_json(found)
    elif found:
        show_table(
            ["Cell", "Model", "Harness", "Status", "Score", "Steps", "Ended by"], map(_cell_line, found)
        )
    else:
        say("No cell matches.")


def _cell_line(cell: Cell) -> list[object]:
    status = cell.error.title if cell.error else cell.status
    steps = "-" if cell.steps is None else cell.steps
    return [cell.cell_id, cell.model, cell.harness, status, points(cell.score), steps, cell.ended_by or "-"]


@commands.command()
def cell(cell_id: str, as_json: AsJson = False) -> None:
    """Show one cell: its score, each check, and the judge's notes."""
    show_cell(call(get_cell, cell_id), as_json)


def show_cell(cell: CellReport, as_json: bool) -> None:
    if as_json:
        print_json(cell)
        return

    say(f"{cell.cell_id}: {cell.model} on {cell.harness}, {cell.status}.")
    if cell.error:
        described = describe_failure(cell.error)
        say(described[0].upper() + described[1:])
    say(
        f"Score {points(cell.score)}, automated part {points(cell.automated)}, judge's part {points(cell.judge)}."
    )
    say(f"Scoring: {cell.scoring}")
    if cell.ended_by:
        steps = counted(cell.steps or 0, "step")
        took = f"{steps}, {cell.seconds or 0:.1f} s, {cell.input_tokens + cell.output_tokens} tokens"
        say(f"Ended by: {cell.ended_by}. {took}, cost {dollars(cell.cost_usd)}.")
    if cell.skills_used:
        say(f"Skills opened: {', '.join(cell.skills_used)}.")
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
        advise(f"Warning: {warning}")


@commands.command()
def trace(
    cell_id: str,
    query: Annotated[str, typer.Option(help="Only steps that hold this text.")] = "",
    full: Annotated[bool, typer.Option("--full", help="Cut long steps less.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a cell's agent was told, said and did, step by step."""
    steps = call(get_trace, cell_id, query, "full" if full else "brief").steps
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
    for tool_call in step.tool_calls:
        say(f"[calls {tool_call.name}] {json.dumps(tool_call.arguments, ensure_ascii=False)}")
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
        listed = call(get_artifact, cell_id)
        assert isinstance(listed, Files)
        show_table(
            ["File", "Change", "Bytes"], ([file.path, file.change or "", file.size] for file in listed.files)
        )
        return

    content = call(read_artifact, cell_id, path)
    if output:
        user_path(output).write_bytes(content)
    else:
        pass_on(content)


@commands.command("judge-request")
def judge_request(
    cell_id: Annotated[str, typer.Argument(help="Leave out with --run.")] = "",
    run_id: Annotated[str, typer.Option("--run", help="Take this run's next unjudged cell.")] = "",
    images: Annotated[str, typer.Option(help="Save the request's images in this folder.")] = "",
) -> None:
    """Print the rubric and the evidence that the judge would get for a cell."""

    async def read(context: ServerContext) -> list[JudgeRequest]:
        pages = [await get_judge_request(context, cell_id, run_id)]
        while cursor := pages[-1].next_cursor:
            pages.append(await get_judge_request(context, pages[0].cell_id or "", cursor=cursor))
        return pages

    pages = with_context(read)
    if not pages[0].cell_id:
        advise(pages[0].next)
        return

    say("".join(page.text for page in pages) + "\n")
    pictures = [picture for page in pages for picture in page.images]
    if images:
        _save_images(pictures, user_path(images))
    elif pictures:
        say(f"The request has {len(pictures)} images. --images FOLDER saves them.")
    say(f"Next: pawbench-mcp review {pages[0].cell_id} --judge TOTAL --note 'WHY'")


def _save_images(pictures: list[Image], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, start=1):
        file = folder / f"image-{number}.{picture.media_type.rpartition('/')[2]}"
        file.write_bytes(picture.image)
        say(f"Image {number}: {file}")


@commands.command()
@with_flags_of(review_cell)
def review(
    reviewer: Annotated[str, typer.Option(help="Your name.")] = "user",
    as_json: AsJson = False,
    **arguments: Any,
) -> None:
    """Judge a cell, override its score, or add a note. Scores run from 0 to 1."""
    show_cell(call(review_cell, reviewer=reviewer, **arguments), as_json)


@attempt_commands.command("start")
@with_flags_of(attempts.start_attempt)
def start_attempt(as_json: AsJson = False, **arguments: Any) -> None:
    """Open a sandbox for a task, and print the attempt's id and the prompt."""
    started = call(attempts.start_attempt, **arguments)
    if as_json:
        print_json(started)
        return
    say(
        f"Attempt {started.attempt_id} is open until {started.expires_at:%Y-%m-%d %H:%M %Z}.\n\n{started.prompt}\n"
    )
    say(f"Files: {', '.join(started.files) or 'none'}")
    say(f"Next: pawbench-mcp attempt run {started.attempt_id} 'COMMAND'")


@attempt_commands.command("run")
def run_in_attempt(
    attempt_id: str,
    command: Annotated[str, typer.Argument(help="A line for bash.")],
    stdin: Annotated[bool, typer.Option("--stdin", help="Pass standard input on to the command.")] = False,
) -> None:
    """Run a command in an attempt's sandbox, print its output, and exit with its code."""
    text = sys.stdin.read() if stdin else ""

    async def run(context: ServerContext) -> int | None:
        result = await attempts.run_in_attempt(context, attempt_id, command, text)
        pass_on(result.output.encode())
        while result.running or result.more_output:
            result = await attempts.run_in_attempt(context, attempt_id)
            pass_on(result.output.encode())
        return result.exit_code

    raise typer.Exit(with_context(run) or 0)


@attempt_commands.command("submit")
@with_flags_of(attempts.submit_attempt)
def submit_attempt(as_json: AsJson = False, **arguments: Any) -> None:
    """End an attempt, and show its grade. In a conversation, end a turn, and show the user's next message."""
    result = call(attempts.submit_attempt, wait_seconds=math.inf, **arguments)
    if as_json or result.next_message is None:
        show_cell(result, as_json)
        return
    session = ", in a new conversation" if result.new_session else ""
    say(f"Turn {result.turn}{session}:\n\n{result.next_message}\n")
    say(f"Next: pawbench-mcp attempt submit {result.cell_id} --turn {result.turn} --answer 'REPLY'")


@commands.command()
def grade(
    task: str,
    suite: str = "",
    answer: Annotated[str, typer.Option(help="Your final reply to the prompt.")] = "",
    files: TextFiles = None,
    as_json: AsJson = False,
) -> None:
    """Grade work that was done elsewhere: an answer, and files to put in the task's workspace."""
    outputs = list(map(read_text_file, files or ()))
    show_cell(call(attempts.grade_output, task, suite, answer, outputs, math.inf), as_json)
