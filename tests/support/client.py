"""A real MCP client of the real server."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

from pawbench_mcp.server.mcp.app import create_server
from tests.support.suites import write_suite

MAX_REPLY_BYTES = 50_000


class Caller:
    def __init__(self, client, environment):
        self.client = client
        self.home = Path(environment["PAWBENCH_HOME"])

    async def result(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert sum(len(getattr(block, "text", "").encode()) for block in result.content) < MAX_REPLY_BYTES
        return result

    async def call(self, tool, /, **arguments):
        result = await self.result(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    async def error(self, tool, /, **arguments):
        result = await self.result(tool, **arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text

    async def every(self, tool, field, /, **arguments):
        """The items of all pages."""
        page = await self.call(tool, **arguments)
        rest = (
            await self.every(tool, field, **arguments | {"cursor": page["next_cursor"]})
            if page["next_cursor"]
            else []
        )
        return page[field] + rest

    async def add(self, name="small", /, **tasks):
        """Add a suite of these tasks; see `write_suite`."""
        return await self.call("add_suite", source=str(write_suite(self.home.parent / name, **tasks)))

    async def add_task(self, **arguments):
        while (added := await self.call("add_task", **arguments))["status"] == "running":
            pass
        return added

    async def run(self, **arguments):
        """Start a run, and return it when it has ended."""
        return await self.ended((await self.call("start_run", **arguments))["run_id"])

    async def ended(self, run_id):
        while (run := await self.call("get_run", run_id=run_id, wait_seconds=45))["status"] in (
            "queued",
            "running",
        ):
            pass
        return run

    async def cells(self, run):
        return await self.every("list_cells", "cells", run_id=run["run_id"], limit=100)

    async def only_cell(self, run):
        [cell] = await self.cells(run)
        return await self.call("get_cell", cell_id=cell["cell_id"])

    async def until(self, run_id, is_ready):
        with anyio.fail_after(300):
            while not is_ready(run := await self.call("get_run", run_id=run_id)):
                assert run["status"] != "finished", run
                await anyio.sleep(0.05)
        return run


@asynccontextmanager
async def connect(environment, *, stdio=False, **options):
    """In this process, or to a new server process."""
    command = StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "pawbench_mcp.server"], env=environment
    )
    async with Client(command if stdio else create_server(environment), **options) as client:
        yield Caller(client, environment)
