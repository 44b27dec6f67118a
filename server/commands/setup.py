"""Commands for setting up: `doctor`, `suite` and `harness`."""

import os
import sys
from typing import Annotated

import anyio
import typer
from anyio import to_thread

from pawbench_mcp.sandbox.harnesses.choice import (
    FIRST_REQUEST_TOKENS,
    choose_harness,
    toolkit_of,
    window_needed,
)
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.api import audits
from pawbench_mcp.server.api.setup import describe_setup
from pawbench_mcp.server.commands.terminal import progress_line, say, show_table, with_context
from pawbench_mcp.server.core import suites
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.model_check import ModelCheck, check_model
from pawbench_mcp.server.core.models import find_model, require_served_window
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted, points
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

commands = typer.Typer()
suite_commands = typer.Typer(help="Add and audit suites of tasks.", no_args_is_help=True)
harness_commands = typer.Typer(help="Install harnesses.", no_args_is_help=True)
commands.add_typer(suite_commands, name="suite")
commands.add_typer(harness_commands, name="harness")


@commands.command()
def doctor(
    model: Annotated[str, typer.Option(help="Instead, try this model with one small real call.")] = "",
) -> None:
    """Show what is ready, and how to fix what is not. Exits with 1 if no sandbox, or the model, can be used."""
    if model:
        raise typer.Exit(0 if _try_model(model) else 1)

    setup = with_context(describe_setup)
    say(f"Home: {setup.home}")
    suites = [f"{suite.name} ({counted(suite.task_count, 'task')})" for suite in setup.suites]
    say(f"Suites: {', '.join(suites)}")
    say(f"Model: {setup.default_model or 'not set'}")
    say(f"Judge: {setup.judge.name if setup.judge else 'not set'}")

    sandboxes = (
        [box.name, "in use" if box.name == setup.sandbox else box.problem or "works", "\n".join(box.lacks)]
        for box in setup.sandboxes
    )
    show_table(["Sandbox", "State", "Lacks"], sandboxes)
    for box in setup.sandboxes:
        if box.name == setup.sandbox:
            say(f"Network for open tasks: {box.network}")

    states = {True: "yes", False: "on first use", None: "-"}
    show_table(
        ["Harness", "Version", "Installed", "About"],
        ([info.name, info.version, states[info.installed], info.summary] for info in setup.harnesses),
    )
    for fix in setup.fixes:
        say(f"- {fix}")
    raise typer.Exit(0 if setup.sandbox else 1)


def _try_model(name: str) -> bool:
    """Report on one call to the model, and return whether an agent could use it."""
    settings = load_settings(os.environ)
    os.environ.update(settings.environment)  # LiteLLM reads the keys from here, as in a worker.
    try:
        model = find_model(name, settings)
        anyio.run(require_served_window, model, settings.environment)
        check = anyio.run(check_model, model)
    except InputError as error:
        say(f"{name} cannot be used. {error}")
        return False

    vision = {
        True: "works",
        False: "NO. The model did not name the image's colour. Give it an alias with vision = false.",
        None: "off. The model gets a note in place of each image.",
    }
    say(f"Model: {model.model}")
    say(f"Host: {check.host}")
    say(f"Tool calling: {_tool_calling(check)}")
    say(f"Vision: {vision[check.sees_images]}")
    say(f"Price: {_price_of(model)}")
    guess = (
        ""
        if model.context_tokens or model.catalogue_name
        else ", which is a guess. Set context_tokens in an alias."
    )
    say(f"Window: {model.context_window:,} tokens{guess}")
    if too_large := _harnesses_without_room(model):
        say(f"Too small for the first request and a reply in: {too_large}")
    for note in check.notes:
        say(f"Note: {note}")
    return check.calls_tools


def _tool_calling(check: ModelCheck) -> str:
    if check.calls_tools:
        return "works"
    if check.written_call:
        return f"NO. The call arrived as text. {check.written_call.cause}"
    return "NO. The model answered without the tool. Choose one that calls tools."


def _harnesses_without_room(model: Model) -> str:
    found: list[str] = []
    for name in FIRST_REQUEST_TOKENS:
        needed = window_needed(name)
        if needed > model.context_window:
            found.append(f"{name} (needs about {round(needed, -2):,})")
    return ", ".join(found)


def _price_of(model: Model) -> str:
    if model.prices:
        return "${:g} for a million input tokens, and ${:g} for a million output tokens".format(*model.prices)
    if model.is_priced:
        return "the provider reports it with each call"
    return "unknown, so max_cost_usd is refused. Set input_price and output_price in an alias, or use max_tokens."


@suite_commands.command("add")
def add_suite(
    source: Annotated[
        str, typer.Argument(help=f"{', '.join(KNOWN_SOURCES)}, a folder, an archive or a URL.")
    ],
    name: str = "",
) -> None:
    """Copy a suite into the store."""
    if warning := suites.source_warning(source):
        say(warning)
        if sys.stdin.isatty():
            typer.confirm("Add it?", abort=True)
    suite = with_context(lambda context: suites.add_suite(context, source, name))
    say(f"Added {suite.name}: {counted(len(suite.tasks), 'task')}.")
    loaded: dict[str, list[str]] = {}
    for problem in suite.problems:
        if problem.kind in ("unsupported", "ignored_key"):
            loaded.setdefault(problem.message, []).append(problem.file)
        else:
            say(f"Left out {problem}")
    for message, files in loaded.items():
        say(f"{some_of(files, 3)}: {message}")
    if licence := suites.licence_note(suite):
        say(licence)


@suite_commands.command("audit")
def audit_suite(
    suite: Annotated[str, typer.Argument(help="A suite that has been added.")] = "",
    task: Annotated[list[str] | None, typer.Option(help="Audit only this task. Repeat it for more.")] = None,
) -> None:
    """Find a suite's defects. Exits with 1 if there are any."""

    async def run(context: ServerContext) -> audits.Audit:
        found = await suites.find_suite(context, suite)
        with progress_line() as report:
            return await audits.audit_suite(context, found, report, task or ())

    audit = with_context(run)
    if audit.findings:
        rows = ([finding.task, finding.kind, finding.detail] for finding in audit.findings)
        show_table(["Task", "Kind", "Detail"], rows)
    by_subset = ", ".join(f"{points(floor)} ({subset})" for subset, floor in audit.idle_floors.items())
    idle = by_subset or points(audit.idle_floor)
    say(f"{len(audit.findings)} findings. Doing nothing gets {idle} automated points.")
    raise typer.Exit(1 if audit.findings else 0)


@harness_commands.command("install")
def install_harness(name: Annotated[str, typer.Argument(help="Such as qwenpaw or hermes@0.19.0.")]) -> None:
    """Install a harness now, not on first use."""

    async def install(context: ServerContext) -> str:
        settings, blobs = context.settings, context.store.blobs
        choice = await to_thread.run_sync(choose_harness, name, settings.harnesses, blobs)
        if not (toolkit := toolkit_of(choice, blobs)):
            return f"{choice.name} needs no installation."

        backend = (await choose_sandboxes(context)).name
        with progress_line() as report:
            await Sandboxes(backend, settings.for_sandboxes(), blobs, report).installed(toolkit)
        return f"{toolkit} is installed for {backend}."

    say(with_context(install))
