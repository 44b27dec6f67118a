"""A client on version 1 of the MCP SDK: `old_client.py URL` or `old_client.py COMMAND...`. It prints what it saw."""

import json
import os
import sys
from importlib.metadata import version

import anyio
import httpx
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


def transport(target, *arguments):
    if target.startswith("http"):
        headers = {"Authorization": f"Bearer {os.environ['PAWBENCH_TOKEN']}"}
        return streamable_http_client(target, http_client=httpx.AsyncClient(headers=headers, timeout=120))
    return stdio_client(StdioServerParameters(command=target, args=list(arguments)))


async def main():
    async with transport(*sys.argv[1:]) as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        tools = await session.list_tools()
        started = await session.call_tool("start_run", {"tasks": ["seat-holds"], "harnesses": ["oracle"]})
        run_id = started.structuredContent["run_id"]
        run = await session.call_tool("get_run", {"run_id": run_id, "wait_seconds": 45})
        resource = await session.read_resource(f"pawbench://runs/{run_id}")
        refused = await session.call_tool("get_run", {"run_id": "nope"})

    seen = {
        "sdk": version("mcp"),
        "tools": len(tools.tools),
        "scores": [run.structuredContent["score"], json.loads(resource.contents[0].text)["score"]],
        "is_refused": refused.isError,
    }
    print(json.dumps(seen))


anyio.run(main)
