"""Resources: what the reading tools give, at addresses that a host can attach to a conversation."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver import MCPServer

from pawbench_mcp.server.api.artifacts import get_artifact
from pawbench_mcp.server.api.operation import Image
from pawbench_mcp.server.api.runs.status import get_run
from pawbench_mcp.server.api.suites import get_task
from pawbench_mcp.server.api.traces import get_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.mcp.adapter import Call, context_of

MAX_STEPS = 500


async def task(suite: str, task: str, call: Call) -> str:
    """A task's prompt, files and labels."""
    return (await get_task(context_of(call), task, suite)).model_dump_json()


async def run(run_id: str, call: Call) -> str:
    """How a run stands."""
    return (await get_run(context_of(call), run_id)).model_dump_json()


async def trace(cell_id: str, call: Call) -> str:
    """The start of a cell's trace. get_trace reads on from next_cursor."""
    return (await get_trace(context_of(call), cell_id, limit=MAX_STEPS)).model_dump_json()


async def artifact(cell_id: str, path: str, call: Call) -> str | bytes:
    """A file from a cell: an image, or the start of a text as JSON. get_artifact reads on from next_offset."""
    found = await get_artifact(context_of(call), cell_id, path)
    return found.image if isinstance(found, Image) else found.model_dump_json()


RESOURCES: dict[str, Callable[..., Awaitable[Any]]] = {
    "pawbench://suites/{suite}/tasks/{task}": task,
    "pawbench://runs/{run_id}": run,
    "pawbench://cells/{cell_id}/trace": trace,
    "pawbench://cells/{cell_id}/artifacts/{+path}": artifact,
}


def add_resources(server: MCPServer[ServerContext]) -> None:
    for address, read in RESOURCES.items():
        server.resource(address, mime_type="application/json")(read)


def typed(contents: ReadResourceContents) -> ReadResourceContents:
    """A template has one media type, but an artifact may be an image, which `artifact` gives as PNG or JPEG."""
    if isinstance(contents.content, str):
        return contents
    is_png = contents.content.startswith(b"\x89PNG")
    return replace(contents, mime_type="image/png" if is_png else "image/jpeg")
