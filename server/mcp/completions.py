"""Completions for the arguments of resources and prompts, which share their names."""

from collections.abc import Mapping

from anyio import to_thread
from mcp.server.context import ServerRequestContext
from mcp.types import CompleteRequestParams, CompleteResult, Completion

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.server.api.artifacts import current_artifacts
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, suite_names
from pawbench_mcp.store.cells import cell_ids_starting, load_pairs
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.errors import InputError

MAX_VALUES = 100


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
