"""The `demo` command: a real MCP client drives the real server over stdio, with no key and no Docker."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from pawbench_mcp.server.api.exchange import export_results
from pawbench_mcp.server.api.runs.status import RunReport
from pawbench_mcp.server.commands.conclusions import show_checks
from pawbench_mcp.server.commands.terminal import progress_line, say, show_table
from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import points

if TYPE_CHECKING:
    from pawbench_mcp.server.client import Client

commands = typer.Typer()

_CHECKED = ["builtin", "builtin+no-recovery"]


@commands.command()
def demo(
    output: Annotated[str, typer.Option("--output", "-o", help="The report's file.")] = "demo-report.html",
) -> None:
    """Run the starter suite with its solutions and with an idle agent, check a harness, and write the report."""
    with tempfile.TemporaryDirectory(prefix="pawbench-demo-") as home:
        anyio.run(_run_demo, home, output)


async def _run_demo(home: str, output: str) -> None:
    from pawbench_mcp.server.client import RefusedError, connect  # This imports the MCP SDK, which is slow.

    # With a temporary home and no judge, the demo leaves only its report behind and spends nothing.
    environment = {name: value for name, value in os.environ.items() if _is_passed_on(name)}
    try:
        async with connect(environment=environment | {"PAWBENCH_HOME": home}) as client:
            run = await _run_starter_suite(client)
            await _show_leaderboards(client)
            say(f"{run.counts['needs_judge']} cells need an LLM judge, so there is no score over all tasks.")
            await _check_builtin(client)
    except RefusedError as error:
        raise InputError(str(error)) from None

    say("To check a real harness: pawbench-mcp harness check pi")
    say("To run a real model: pawbench-mcp run --model dashscope/qwen3.7-plus --judge dashscope/qwen3.7-plus")

    async with open_context(environment | {"PAWBENCH_HOME": home}) as context:
        [report] = (await export_results(context, "html", run.run_id, output=output)).paths
    say(f"Open the report in a browser: {Path(report).absolute()}")


def _is_passed_on(variable: str) -> bool:
    return variable.startswith(("PAWBENCH_", "DOCKER_")) and "JUDGE" not in variable and "RAY" not in variable


async def _run_starter_suite(client: "Client") -> RunReport:
    started = await client.start_run(suite="starter", harnesses=["oracle", "noop"])
    assert started.run_id
    say(f"start_run: {started.cell_count} cells of the starter suite, in the {started.sandbox} sandbox.")

    with progress_line() as report:
        while (run := await client.get_run(started.run_id, wait_seconds=2)).status in UNDER_WAY:
            report(f"get_run: {run.progress}")

    if run.status != "finished":
        raise InputError(run.message)
    for cell in (await client.list_cells(run.run_id, status="error")).cells:
        if cell.error:
            raise InputError(cell.error.message)
    return run


async def _show_leaderboards(client: "Client") -> None:
    lines: list[list[object]] = []
    for chosen in ("grading=automated", "skill, grading=automated", "overall"):
        board = await client.get_leaderboard(suite="starter", slice=chosen)
        for row in board.rows:
            lines.append([board.slice, row.harness, points(row.score), points(row.automated)])
    show_table(
        ["Slice", "Harness", "Score", "Automated part"], lines, title="get_leaderboard, in points out of 100"
    )


async def _check_builtin(client: "Client") -> None:
    say("\ncheck_harness: builtin, and builtin with its recovery switched off. A script plays the model.")
    with progress_line() as report:
        while (found := await client.check_harness(_CHECKED, wait_seconds=2)).status in UNDER_WAY:
            report(f"check_harness: {found.summary}")
    if found.status != "finished":
        raise InputError(found.next)
    show_checks(found, with_details=False)
