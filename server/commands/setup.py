"""Commands for setting up: `doctor` and `harness`."""

import math
from typing import Annotated

import typer

from pawbench_mcp.server.api import harness_checks, setup
from pawbench_mcp.server.api.model_check import ModelCheck, check_model
from pawbench_mcp.server.commands.conclusions import show_checks
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    advise,
    call,
    call_with_progress,
    exit_with,
    progress_line,
    say,
    show,
    show_table,
    with_context,
)
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.llm import Model

commands = typer.Typer()
harness_commands = typer.Typer(help="Install and check harnesses.", no_args_is_help=True)
commands.add_typer(harness_commands, name="harness")


@commands.command()
def doctor(
    model: Annotated[str, typer.Option(help="Instead, try this model with one small real call.")] = "",
) -> None:
    """Show what is ready, and how to fix what is not. Exits with 1 if no sandbox, or the model, can be used."""
    if model:
        raise typer.Exit(0 if _try_model(model) else 1)

    found = call(setup.describe_setup)
    say(f"Home: {found.home}")
    sizes = [f"{suite.name} ({counted(suite.task_count, 'task')})" for suite in found.suites]
    say(f"Suites: {', '.join(sizes)}")
    say(f"Model: {found.default_model or 'not set'}")
    say(f"Judge: {found.judge.name if found.judge else 'not set'}")

    sandboxes = (
        [box.name, "in use" if box.name == found.sandbox else box.problem or "works", "\n".join(box.lacks)]
        for box in found.sandboxes
    )
    show_table(["Sandbox", "State", "Lacks"], sandboxes)
    for box in found.sandboxes:
        if box.name == found.sandbox:
            say(f"Network for open tasks: {box.network}")

    states = {True: "yes", False: "on first use", None: "-"}
    show_table(
        ["Harness", "Version", "Installed", "About"],
        ([info.name, info.version, states[info.installed], info.summary] for info in found.harnesses),
    )
    for fix in found.fixes:
        advise(f"- {fix}")
    raise typer.Exit(0 if found.sandbox else 1)


def _try_model(name: str) -> bool:
    """Report on one call to the model, and return whether an agent could use it."""
    try:
        check = call(check_model, name)
    except InputError as error:
        say(f"{name} cannot be used. {error}")
        return False

    model = check.model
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
    window = f"Window: {model.context_window:,} tokens"
    if not (model.context_tokens or model.catalogue_name):
        window += ", which is a guess. Set context_tokens in an alias."
    say(window)
    if check.windows_needed:
        needs = [
            f"{harness} (needs about {round(size, -2):,})" for harness, size in check.windows_needed.items()
        ]
        say(f"Too small for the first request and a reply in: {', '.join(needs)}")
    for note in check.notes:
        say(f"Note: {note}")
    return check.calls_tools


def _tool_calling(check: ModelCheck) -> str:
    if check.calls_tools:
        return "works"
    if check.written_call:
        return f"NO. The call arrived as text. {check.written_call.cause}"
    return "NO. The model answered without the tool. Choose one that calls tools."


def _price_of(model: Model) -> str:
    if model.prices:
        return "${:g} for a million input tokens, and ${:g} for a million output tokens".format(*model.prices)
    if model.is_priced:
        return "the provider reports it with each call"
    return "unknown, so max_cost_usd is refused. Set input_price and output_price in an alias, or use max_tokens."


@harness_commands.command("install")
def install_harness(name: Annotated[str, typer.Argument(help="Such as qwenpaw or hermes@0.19.0.")]) -> None:
    """Install a harness now, not on first use."""
    with progress_line() as report:
        outcome = with_context(lambda context: setup.install_harness(context, name, report))
    say(outcome)


@harness_commands.command("check")
def check_harness(
    harnesses: Annotated[
        list[str] | None, typer.Argument(help="Such as pi, hermes@0.19.0 or codex+verify. Default: builtin.")
    ] = None,
    run_id: Annotated[str, typer.Option("--run", help="Show an earlier check instead.")] = "",
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 unless the others pass all that the first passes."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check harnesses against PawBench's four principles, with no key. Exits with 1 if the check does not finish."""
    if fail_on_regression and not run_id and len(set(harnesses or ())) < 2:
        raise InputError(
            "--fail-on-regression compares versions. Name the earlier harness, and then the later."
        )

    found = call_with_progress(harness_checks.check_harness, harnesses or None, run_id, math.inf)
    show(found, as_json, show_checks)
    exit_with(found.objections(on_regression=fail_on_regression))
