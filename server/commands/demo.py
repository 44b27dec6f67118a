"""The `demo` command: a real MCP client drives the real server over stdio, with no key and no Docker."""

import os
import sys
import tempfile
from typing import Any

import anyio
import typer

from ...store.records import UNDER_WAY
from ...tasks.common.errors import InputError
from ..reports.points import points
from .terminal import progress_line, say, show_table

commands = typer.Typer()


@commands.command()
def demo() -> None:
    """Run the starter suite with its reference solutions and with an idle agent, and print the leaderboard."""
    with tempfile.TemporaryDirectory(prefix="pawbench-demo-") as home:
        if failure := anyio.run(_drive, home):
            raise InputError(failure)


class _RefusedError(Exception):
    pass


async def _drive(home: str) -> str:
    """Returns what went wrong, if anything did."""
    from mcp import Client, StdioServerParameters

    # A home of its own and no judge: the demo leaves nothing behind, and spends nothing.
    env = {name: value for name, value in os.environ.items() if name.startswith(("PAWBENCH_", "DOCKER_"))}
    env = {name: value for name, value in env.items() if "JUDGE" not in name and "RAY" not in name}
    command = ["-P", "-m", "pawbench_mcp.server"]
    server = StdioServerParameters(command=sys.executable, args=command, env=env | {"PAWBENCH_HOME": home})

    async with Client(server) as client:

        async def call(tool: str, **arguments: Any) -> Any:
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise _RefusedError(getattr(result.content[0], "text", ""))
            return result.structured_content

        try:
            await _tour(call)
        except _RefusedError as error:
            return str(error)
    return ""


async def _tour(call: Any) -> None:
    started = await call("start_run", suite="starter", harnesses=["oracle", "noop"])
    run_id, sandbox = started["run_id"], started["sandbox"]
    say(f"start_run: {started['cell_count']} cells of the starter suite, in the {sandbox} sandbox.")

    with progress_line() as report:
        while (run := await call("get_run", run_id=run_id, wait_seconds=2))["status"] in UNDER_WAY:
            report(f"get_run: {run['progress']}")
    if run["status"] != "finished" or run["counts"]["error"]:
        failed = await call("list_cells", run_id=run_id, status="error")
        raise _RefusedError(run["message"] or failed["cells"][0]["error"]["message"])

    rows: list[list[Any]] = []
    for chosen in ("grading=automated", "skill, grading=automated", "overall"):
        board = await call("get_leaderboard", suite="starter", slice=chosen)
        rows += [
            [board["slice"], row["harness"], points(row["score"]), points(row["automated"])]
            for row in board["rows"]
        ]
    show_table(
        ["Slice", "Harness", "Score", "Automated part"], rows, title="get_leaderboard, in points out of 100"
    )

    say(f"{run['counts']['needs_judge']} cells need an LLM judge, so there is no score over all tasks.")
    say("To run a real model: pawbench-mcp run --model dashscope/qwen3.6-plus --judge dashscope/qwen3.6-plus")
