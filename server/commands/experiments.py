"""Commands for experiments: `variant add` and `fork`, and `study` and `note`, which remember."""

import json
from typing import Annotated, Any

import typer

from pawbench_mcp.server.api.analysis import compare
from pawbench_mcp.server.api.runs.forking import fork_cell
from pawbench_mcp.server.api.studies import Study, add_note, get_study
from pawbench_mcp.server.api.variants import add_variant
from pawbench_mcp.server.commands.runs import FailUnder, show_start, watch
from pawbench_mcp.server.commands.spelling import REPEATABLE, with_flags_of
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    TextFiles,
    Texts,
    advise,
    call,
    checked,
    dollars,
    print_json,
    read_pairs,
    read_text_file,
    say,
    show_table,
    with_context,
)
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.variants import ServerSettings
from pawbench_mcp.tasks.common.text import points

commands = typer.Typer()
variant_commands = typer.Typer(help="Define changes to try on any harness.", no_args_is_help=True)
commands.add_typer(variant_commands, name="variant")


@variant_commands.command("add")
def add(
    name: str,
    instructions: Annotated[str, typer.Option(help="Added to the system prompt.")] = "",
    files: TextFiles = None,
    skills: Annotated[Texts, typer.Option("--skill", help=f"A folder or a git URL. {REPEATABLE}")] = None,
    servers: Annotated[Texts, typer.Option("--mcp-server", help=f"As NAME=COMMAND. {REPEATABLE}")] = None,
    hide_tools: Annotated[Texts, typer.Option("--hide-tool", help=REPEATABLE)] = None,
    parameters: Annotated[Texts, typer.Option("--parameter", help=f"As NAME=VALUE. {REPEATABLE}")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a variant, to be used as in --harness qwenpaw+NAME."""
    commands_by_name = read_pairs("--mcp-server", servers)
    added = call(
        add_variant,
        name,
        instructions=instructions,
        files=list(map(read_text_file, files or ())),
        skills=skills,
        mcp_servers=[ServerSettings(name=key, command=command) for key, command in commands_by_name.items()],
        hide_tools=hide_tools,
        parameters={
            key: _json_or_text(value) for key, value in read_pairs("--parameter", parameters).items()
        },
    )
    if as_json:
        print_json(added)
        return
    say(f"Added the variant {added.variant}, version {added.version}. {added.note}")
    say(f"Next: pawbench-mcp run --harness HARNESS --harness HARNESS+{added.variant}")


def _json_or_text(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value.strip()


@commands.command()
@with_flags_of(fork_cell)
def fork(fail_under: FailUnder = None, **arguments: Any) -> None:
    """Rerun a cell from a step, and wait. Earlier replies come from its record. With no step, it is replayed."""

    async def start(context: ServerContext) -> bool:
        started = await checked(fork_cell, context, **arguments)
        show_start(started)
        assert started.run_id
        is_complete = await watch(context, started.run_id, fail_under)
        if started.control_run_id:
            is_complete &= await watch(context, started.control_run_id, None)
            say((await compare(context, started.control_run_id, started.run_id)).summary)
        return is_complete

    raise typer.Exit(0 if with_context(start) else 1)


@commands.command()
def study(suite: str = "", harness: str = "", model: str = "", as_json: AsJson = False) -> None:
    """Show what was tried for a suite, a model and a harness, and what to do next. Or list the studies."""
    found = call(get_study, suite, harness, model)
    if as_json:
        print_json(found)
        return

    say(found.summary)
    if isinstance(found, Study):
        _show_study(found)
    elif found.studies:
        lines = [
            [one.suite, one.model, one.harness, one.variant_count, one.looks, one.confirmed or "-"]
            for one in found.studies
        ]
        show_table(["Suite", "Model", "Harness", "Changes", "Looks", "Confirmed"], lines)
        advise(f"Next: {found.next}")


def _show_study(found: Study) -> None:
    lines: list[list[object]] = []
    for run in reversed(found.runs):
        for result in run.results:
            lines.append([run.run_id, run.slice, result.variant, points(result.difference), result.outcome])
    show_table(["Run", "Slice", "Change", "Points", "Outcome"], lines)
    for variant in found.variants:
        say(f"{variant.name}: {json.dumps(variant.content, ensure_ascii=False)}")
    for noted in found.notes:
        say(f"Note on {noted.run_id}: {noted.text}")
    advise(f"Cost {dollars(found.cost_usd)}. Next: {found.next}")


@commands.command()
def note(run_id: str, text: str) -> None:
    """Keep a conclusion with a run, for whoever takes up its study."""
    say(f"Added a note to {call(add_note, run_id, text).run_id}.")
