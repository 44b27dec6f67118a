"""Resources, which a host can attach to a conversation, and completions for their arguments and those of prompts."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from anyio import to_thread
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver import MCPServer
from mcp.types import CompleteRequestParams, CompleteResult, Completion

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.server.api.artifacts import current_artifacts, get_artifact
from pawbench_mcp.server.api.operation import Image
from pawbench_mcp.server.api.runs.status import get_run
from pawbench_mcp.server.api.suites import get_task
from pawbench_mcp.server.api.traces import get_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, suite_names
from pawbench_mcp.server.mcp.adapter import Call, context_of
from pawbench_mcp.store.cells import cell_ids_starting, load_pairs
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.errors import InputError

MAX_STEPS = 500
MAX_VALUES = 100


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


def with_media_type(contents: ReadResourceContents) -> ReadResourceContents:
    """A template has one media type, but an artifact may be an image, which `artifact` gives as PNG or JPEG."""
    if isinstance(contents.content, str):
        return contents
    is_png = contents.content.startswith(b"\x89PNG")
    return replace(contents, mime_type="image/png" if is_png else "image/jpeg")


async def complete(
    context: ServerRequestContext[ServerContext], request: CompleteRequestParams
) -> CompleteResult:
    typed = request.argument.value
    given = (request.context and request.context.arguments) or {}
    try:
        candidates = await _candidates(context.lifespan_context, request.argument.name, typed, given)
    except InputError:
        candidates = []  # An earlier argument is wrong, which the request itself will explain.

    fitting = [value for value in candidates if typed.casefold() in value.casefold()]
    fitting.sort(key=lambda value: not value.casefold().startswith(typed.casefold()))
    return CompleteResult(
        completion=Completion(values=fitting[:MAX_VALUES], has_more=len(fitting) > MAX_VALUES)
    )


async def _candidates(context: ServerContext, name: str, typed: str, given: Mapping[str, str]) -> list[str]:
    match name:
        case "suite":
            return await suite_names(context)
        case "task":
            return [task.id for task in (await find_suite(context, given.get("suite", ""))).tasks]
        case "slice":
            run = await load_run(context.store, given["run_id"]) if given.get("run_id") else None
            suite = await find_suite(context, run.suite if run else given.get("suite", ""))
            counts = context.suites.indexed(suite).slice_counts
            return [f"{dimension}={value}" for dimension, values in counts.items() for value in values]
        case "harness":
            return list(dict.fromkeys([*HARNESSES, *context.settings.harnesses]))
        case "run_id":
            return [run.id for run in await load_runs(context.store)]
        case "baseline" | "candidate":
            pairs = [
                f"model={model}, harness={harness}" for model, harness in await load_pairs(context.store)
            ]
            return [*(run.id for run in await load_runs(context.store)), *pairs]
        case "cell_id":
            return await cell_ids_starting(context.store, typed, MAX_VALUES + 1)
        case "path":
            artifacts = await current_artifacts(context, given.get("cell_id", ""))
            files = await to_thread.run_sync(artifacts.listing)
            return [file.path for file in files if file.change != "deleted"]
        case _:
            return []
