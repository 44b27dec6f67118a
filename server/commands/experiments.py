"""Commands that change one thing, to test a cause: `variant add` and `fork`."""

import json
from typing import Annotated

import typer

from pawbench_mcp.server.api.runs.forking import ForkRequest, fork_cell
from pawbench_mcp.server.api.runs.request import checking_limits
from pawbench_mcp.server.api.variants import VariantAdded, add_variant
from pawbench_mcp.server.commands.attempts import read_text_file
from pawbench_mcp.server.commands.runs import REPEATABLE, FailUnder, show_start, watch
from pawbench_mcp.server.commands.terminal import AsJson, print_json, say, with_context
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.variants import ServerSettings, VariantFile, VariantSettings
from pawbench_mcp.tasks.common.errors import InputError

commands = typer.Typer()
variant_commands = typer.Typer(help="Define changes to try on any harness.", no_args_is_help=True)
commands.add_typer(variant_commands, name="variant")

Texts = list[str] | None


@variant_commands.command("add")
def add(
    name: str,
    instructions: Annotated[str, typer.Option(help="Added to the system prompt.")] = "",
    files: Annotated[
        Texts, typer.Option("--file", help=f"A text file, as PATH or as PATH_IN_WORKSPACE=PATH. {REPEATABLE}")
    ] = None,
    skills: Annotated[Texts, typer.Option("--skill", help=f"A folder or a git URL. {REPEATABLE}")] = None,
    servers: Annotated[Texts, typer.Option("--mcp-server", help=f"As NAME=COMMAND. {REPEATABLE}")] = None,
    hide_tools: Annotated[Texts, typer.Option("--hide-tool", help=REPEATABLE)] = None,
    parameters: Annotated[Texts, typer.Option("--parameter", help=f"As NAME=VALUE. {REPEATABLE}")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a variant, to be used as in --harness qwenpaw+NAME."""

    async def store(context: ServerContext) -> VariantAdded:
        settings = VariantSettings(
            instructions=instructions,
            files=tuple(map(_file, files or ())),
            skills=tuple(skills or ()),
            mcp_servers=tuple(map(_server, servers or ())),
            hide_tools=tuple(hide_tools or ()),
            parameters=dict(map(_parameter, parameters or ())),
        )
        return await add_variant(context, name, settings)

    added = with_context(store)
    if as_json:
        print_json(added)
        return
    say(f"Added the variant {added.variant}, version {added.version}. {added.note}")
    say(f"Next: pawbench-mcp run --harness HARNESS --harness HARNESS+{added.variant}")


def _file(given: str) -> VariantFile:
    path, content = read_text_file(given)
    return VariantFile(path=path, content=content)


def _server(given: str) -> ServerSettings:
    name, command = _split(given, "--mcp-server 'notes=python3 server.py'")
    return ServerSettings(name=name, command=command)


def _parameter(given: str) -> tuple[str, object]:
    """A value is JSON, or else plain text."""
    name, value = _split(given, "--parameter temperature=0.2")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _split(given: str, example: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals:
        raise InputError(f"{given!r} has no '='. Write it as in {example}.")
    return name.strip(), value.strip()


@commands.command()
def fork(
    cell_id: str,
    step: Annotated[
        int | None, typer.Option(help="The first assistant step to redo. Without it, the cell is replayed.")
    ] = None,
    model: str = "",
    harness: str = "",
    hint: Annotated[str, typer.Option(help="Told to the model at that step.")] = "",
    repeats: int = 1,
    label: str = "",
    fail_under: FailUnder = None,
) -> None:
    """Rerun a cell from a step, and wait. Earlier replies come from its record."""
    with checking_limits():
        request = ForkRequest(
            cell_id=cell_id, step=step, model=model, harness=harness, hint=hint, repeats=repeats, label=label
        )

    async def start(context: ServerContext) -> bool:
        started = await fork_cell(context, request)
        show_start(started)
        assert started.run_id
        return await watch(context, started.run_id, fail_under)

    raise typer.Exit(0 if with_context(start) else 1)
