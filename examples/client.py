"""What the examples share: an MCP client that starts the server and calls its tools."""

import os
import sys

import anyio
from mcp import Client, StdioServerParameters

# The SDK passes on few variables by itself, and the server needs the keys and settings.
COMMAND = StdioServerParameters(
    command=sys.executable, args=["-P", "-m", "pawbench_mcp.server"], env=dict(os.environ)
)


class RefusedError(Exception):
    """The server's own words, which give the cause and the fix."""


class Server:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        if result.is_error:
            raise RefusedError(result.content[0].text)
        return result.structured_content

    async def run(self, **arguments):
        """Start a run, and return it once it has finished. No call waits for long, so this asks again."""
        run = await self.call("start_run", **arguments)
        for warning in run["warnings"]:
            print(f"Warning: {warning}", file=sys.stderr)

        while True:
            run = await self.call("get_run", run_id=run["run_id"], wait_seconds=45)
            print(f"{run['run_id']}: {run['progress']}", file=sys.stderr)
            if run["status"] == "finished":
                return run
            if run["status"] not in ("queued", "running"):
                raise RefusedError(f"{run['run_id']} is {run['status']}. {run['message']}")


def drive(script, *arguments):
    """Run `script(server, *arguments)`, and exit with what it returns, or with 2 if the server refused."""

    async def connected():
        async with Client(COMMAND) as client:
            try:
                return await script(Server(client), *arguments)
            except RefusedError as error:
                print(error, file=sys.stderr)
                return 2

    sys.exit(anyio.run(connected))
