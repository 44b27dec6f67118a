"""Commands through which a person or a script is graded: `attempt start`, `run` and `submit`, and `grade`."""

import math
import sys
from typing import Annotated

import typer

from pawbench_mcp.server.api import attempts
from pawbench_mcp.server.commands.cells import show_cell
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    call,
    pass_on,
    print_json,
    read_text_file,
    say,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext

commands = typer.Typer()
attempt_commands = typer.Typer(help="Attempt a task yourself, in a live sandbox.", no_args_is_help=True)
commands.add_typer(attempt_commands, name="attempt")

Answer = Annotated[str, typer.Option(help="Your final reply to the prompt.")]


@attempt_commands.command("start")
def start_attempt(
    task: str,
    suite: str = "",
    label: Annotated[str, typer.Option(help="Names this attempt in results, as its model.")] = "",
    minutes: Annotated[float, typer.Option(help="Until it expires and is graded as it is.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Open a sandbox for a task, and print the attempt's id and the prompt."""
    started = call(attempts.start_attempt, task, suite, label, minutes)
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
def submit_attempt(
    attempt_id: str,
    answer: Answer = "",
    as_json: AsJson = False,
    turn: Annotated[int | None, typer.Option(help="In a conversation: the turn that you answer.")] = None,
) -> None:
    """End an attempt, and show its grade. In a conversation, end a turn, and show the user's next message."""
    result = call(attempts.submit_attempt, attempt_id, answer, math.inf, turn)
    if as_json or result.next_message is None:
        show_cell(result, as_json)
        return
    session = ", in a new conversation" if result.new_session else ""
    say(f"Turn {result.turn}{session}:\n\n{result.next_message}\n")
    say(f"Next: pawbench-mcp attempt submit {attempt_id} --turn {result.turn} --answer 'REPLY'")


@commands.command()
def grade(
    task: str,
    suite: str = "",
    answer: Answer = "",
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file", help="A text file, as PATH or as PATH_IN_WORKSPACE=PATH. May be given several times."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Grade work that was done elsewhere: an answer, and files to put in the task's workspace."""
    outputs: list[attempts.TextFile] = []
    for given in files or ():
        path, content = read_text_file(given)
        outputs.append(attempts.TextFile(path=path, content=content))
    show_cell(call(attempts.grade_output, task, suite, answer, outputs, math.inf), as_json)
