"""From spawn to `tools/list`, against a minimal SDK server.

python -m benchmarks.startup
"""

import sys
import time
from statistics import median

import anyio
from mcp import Client, StdioServerParameters

from benchmarks.measuring import report, scratch_environment

ROUNDS = 15
MINIMAL = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("minimal")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

server.run()
"""


async def seconds_to_list(environment, *arguments):
    started = time.perf_counter()
    async with Client(
        StdioServerParameters(command=sys.executable, args=["-P", *arguments], env=environment)
    ) as client:
        await client.list_tools()
        return time.perf_counter() - started  # Before the server's exit, which is no part of it.


async def main():
    ours, minimal = [], []
    with scratch_environment() as environment:
        for _ in range(ROUNDS):
            ours.append(await seconds_to_list(environment, "-m", "pawbench_mcp.server"))
            minimal.append(await seconds_to_list(environment, "-c", MINIMAL))
    report("Spawn to tools/list, ours / minimal", median(ours), median(minimal), "s", "at most 1.25")


if __name__ == "__main__":
    anyio.run(main)
