"""Publishes a running cell's trace as it grows, and its files when a reader asks for them."""

import time
from contextlib import suppress

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.episode.cell import ProgressBoard
from pawbench_mcp.sandbox.episode.clock import Clock
from pawbench_mcp.sandbox.episode.variants import VariantFiles
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import save_tree
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Usage

PUBLISH_SECONDS = 1
"""A cell that ends sooner than this publishes nothing."""
MAX_ACTIVITY_LENGTH = 120


async def keep_publishing(
    board: ProgressBoard,
    cell_id: str,
    progress: Progress,
    context: HarnessContext,
    variant_files: VariantFiles,
    clock: Clock,
) -> None:
    """Publish what is new once a second, until cancelled. `progress` holds what is known from the start."""
    blobs = variant_files.blobs
    published: dict[int, Step] = {}
    step_count = None
    while True:
        await anyio.sleep(PUBLISH_SECONDS)
        wants_files = await board.are_files_wanted(cell_id)
        has_grown = step_count != context.recorder.step_count
        step_count = context.recorder.step_count

        if not progress.staged:
            staged = await to_thread.run_sync(save_tree, blobs, context.staged)
            progress = progress.model_copy(update={"staged": staged, "workspace": staged})
        has_files = False
        if wants_files:
            # A snapshot fails at the limit on processes, and the agent may still recover.
            with suppress(SandboxError):
                snapshot = await context.sandbox.snapshot()
                workspace = await to_thread.run_sync(
                    save_tree, blobs, variant_files.left_out_of(snapshot.tree)
                )
                progress = progress.model_copy(update={"workspace": workspace})
                has_files = True
        if has_grown:
            progress = progress.model_copy(update={"active_at": time.time()})
        elif not wants_files:
            continue

        trace = await to_thread.run_sync(context.recorder.finish, blobs)
        trace = trace.with_screens(context.screens)
        if has_files:
            progress = progress.model_copy(update={"workspace_step": len(trace.steps)})
        steps = dict(enumerate(trace.steps, start=1))
        changed = {number: step for number, step in steps.items() if published.get(number) != step}
        published = steps
        now = {
            "threads": trace.threads,
            "trace_length": len(trace.steps),
            "steps": sum(len(step.tool_calls) for step in trace.steps),
            "usage": context.gateway.usage if context.connection else Usage(),
            "seconds": round(clock.seconds, 3),
            "activity": _activity(trace.steps[-1], context),
        }
        await board.publish(cell_id, progress.model_copy(update=now), changed, has_files=wants_files)


def _activity(last: Step, context: HarnessContext) -> str:
    """Say in a few words what the agent is doing."""
    if last.tool_calls:
        call = last.tool_calls[-1]
        arguments = " ".join(str(value) for value in call.arguments.values())
        return one_line(f"running {call.name}: {arguments}")[:MAX_ACTIVITY_LENGTH]
    if not context.connection:
        return "working"
    if not context.gateway.calls:
        return "starting the harness"
    return "has replied" if last.role == "assistant" else "waiting for the model"
