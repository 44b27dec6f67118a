"""Commands through which a person or a script is graded: `attempt start`, `run` and `submit`, and `grade`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pawbench_mcp.server.api.cells import CellReport
from pawbench_mcp.server.commands.cells import show_cell
from pawbench_mcp.server.commands.tasks import whole_task
from pawbench_mcp.server.commands.terminal import AsJson, pass_on, print_json, say, with_client
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.paths import user_path

if TYPE_CHECKING:
    from pawbench_mcp.server.client import Client
    from pawbench_mcp.server.mcp.tools.attempts import Submitted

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
    started = with_client(lambda client: client.start_attempt(task, suite, label, minutes))
    prompt = with_client(lambda client: whole_task(client, started.task, started.suite)).prompt
    if as_json:
        print_json(started.model_copy(update={"prompt": prompt}))
        return
    say(f"Attempt {started.attempt_id} is open until {started.expires_at:%Y-%m-%d %H:%M %Z}.\n\n{prompt}\n")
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

    async def run(client: "Client") -> int | None:
        result = await client.run_in_attempt(attempt_id, command, text)
        pass_on(result.output.encode())
        while result.running or result.more_output:
            result = await client.run_in_attempt(attempt_id)
            pass_on(result.output.encode())
        return result.exit_code

    raise typer.Exit(with_client(run) or 0)


@attempt_commands.command("submit")
def submit_attempt(
    attempt_id: str,
    answer: Answer = "",
    as_json: AsJson = False,
    turn: Annotated[int | None, typer.Option(help="In a conversation: the turn that you answer.")] = None,
) -> None:
    """End an attempt, and show its grade. In a conversation, end a turn, and show the user's next message."""

    async def submit(client: "Client") -> "Submitted":
        result = await client.submit_attempt(attempt_id, answer, turn=turn)
        while result.status in UNDER_WAY and result.next_message is None:
            result = await client.submit_attempt(attempt_id, answer, turn=turn)
        return result

    result = with_client(submit)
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
    from pawbench_mcp.server.mcp.tools.attempts import OutputFile  # This imports the MCP SDK, which is slow.

    outputs: list[OutputFile] = []
    for given in files or ():
        path, content = read_text_file(given)
        outputs.append(OutputFile(path=path, content=content))

    async def submit(client: "Client") -> CellReport:
        return await _graded(client, await client.grade_output(task, suite, answer, outputs))

    show_cell(with_client(submit), as_json)


def read_text_file(given: str) -> tuple[str, str]:
    """Read a file that is given as PATH or as PATH_IN_WORKSPACE=PATH. Return its path there, and its text."""
    in_workspace, _, here = given.partition("=")
    file = user_path(here or in_workspace)
    try:
        return in_workspace, file.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text, and --file takes only that. Save it as UTF-8.") from None


async def _graded(client: "Client", cell: CellReport) -> CellReport:
    await client.wait(cell.run_id)
    return await client.get_cell(cell.cell_id)
