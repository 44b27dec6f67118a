"""Commands for setting up: `doctor`, `suite` and `harness`."""

from typing import Annotated

import typer
from anyio import to_thread

from ...sandbox.harnesses.choice import choose_harness
from ...sandbox.runtime.sandboxes import Sandboxes
from ...tasks.sources import KNOWN_SOURCES
from ..core import suites
from ..core.context import ServerContext
from ..core.isolation import choose_sandboxes
from ..mcp.setup import describe_setup
from ..reports.points import points
from ..runs import audits
from .terminal import progress_line, say, show_table, with_context

commands = typer.Typer()
suite_commands = typer.Typer(help="Add and audit suites of tasks.", no_args_is_help=True)
harness_commands = typer.Typer(help="Install harnesses.", no_args_is_help=True)
commands.add_typer(suite_commands, name="suite")
commands.add_typer(harness_commands, name="harness")


@commands.command()
def doctor() -> None:
    """Show what is ready, and how to mend what is not. Exits with 1 if no sandbox can be used."""
    setup = with_context(describe_setup)
    say(f"Home: {setup.home}")
    say("Suites: " + ", ".join(f"{suite.name} ({suite.task_count} tasks)" for suite in setup.suites))
    say(f"Model: {setup.default_model or 'not set'}")
    say(f"Judge: {setup.judge.name if setup.judge else 'not set'}")

    sandboxes = (
        [box.name, "in use" if box.name == setup.sandbox else box.problem or "works", "\n".join(box.lacks)]
        for box in setup.sandboxes
    )
    show_table(["Sandbox", "State", "Lacks"], sandboxes)

    states = {True: "yes", False: "on first use", None: "-"}
    show_table(
        ["Harness", "Version", "Installed", "About"],
        ([one.name, one.version, states[one.installed], one.summary] for one in setup.harnesses),
    )
    for fix in setup.fixes:
        say(f"- {fix}")
    raise typer.Exit(0 if setup.sandbox else 1)


@suite_commands.command("add")
def add_suite(
    source: Annotated[
        str, typer.Argument(help=f"{', '.join(KNOWN_SOURCES)}, a folder, an archive or a URL.")
    ],
    name: str = "",
) -> None:
    """Copy a suite into the store."""
    suite = with_context(lambda context: suites.add_suite(context, source, name))
    say(f"Added {suite.name}: {len(suite.tasks)} tasks.")
    for problem in suite.problems:
        say(str(problem) if problem.kind == "unsupported" else f"Left out {problem}")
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
        if not (toolkit := choice.toolkit(blobs)):
            return f"{choice.name} needs no installation."

        backend = (await choose_sandboxes(context)).name
        with progress_line() as report:
            await Sandboxes(backend, settings.for_sandboxes(), blobs, report).installed(toolkit)
        return f"{toolkit} is installed for {backend}."

    say(with_context(install))
