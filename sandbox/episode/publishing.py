"""Publishes a running cell's trace as it grows, and its files when a reader asks for them."""

import time
from contextlib import suppress

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.episode.cell import ProgressBoard
from pawbench_mcp.sandbox.episode.clock import Clock
from pawbench_mcp.sandbox.episode.variants import VariantFiles
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import save_tree
from pawbench_mcp.tasks.model.trace import Step, Trace
from pawbench_mcp.tasks.model.usage import Usage

PUBLISH_SECONDS = 1
"""A cell that ends sooner than this publishes nothing."""
MAX_ACTIVITY_LENGTH = 120


class Publisher:
    def __init__(
        self,
        board: ProgressBoard,
        cell_id: str,
        context: HarnessContext,
        variant_files: VariantFiles,
        clock: Clock,
    ) -> None:
        self._board, self._cell_id = board, cell_id
        self._context, self._variant_files, self._clock = context, variant_files, clock
        self._blobs = variant_files.blobs
        self._published = Trace()

    async def keep_publishing(self, progress: Progress) -> None:
        """Run until cancelled. `progress` holds what is known from the start."""
        recorded = None
        while True:
            await anyio.sleep(PUBLISH_SECONDS)
            wants_files = await self._board.are_files_wanted(self._cell_id)
            has_grown = recorded != self._context.recorder.step_count
            recorded = self._context.recorder.step_count

            if not progress.staged:
                staged = await to_thread.run_sync(save_tree, self._blobs, self._context.staged)
                progress = progress.model_copy(update={"staged": staged, "workspace": staged})
            if wants_files:
                progress = await self._with_current_files(progress)
            if has_grown:
                progress = progress.model_copy(update={"active_at": time.time()})
            if has_grown or wants_files:
                await self._publish(progress, has_files=wants_files)

    async def _with_current_files(self, progress: Progress) -> Progress:
        # A snapshot fails at the limit on processes, and the agent may still recover.
        with suppress(SandboxError):
            tree = self._variant_files.left_out_of((await self._context.sandbox.snapshot()).tree)
            workspace = await to_thread.run_sync(save_tree, self._blobs, tree)
            return progress.model_copy(update={"workspace": workspace})
        return progress

    async def _publish(self, progress: Progress, *, has_files: bool) -> None:
        context = self._context
        trace = (await to_thread.run_sync(context.recorder.finish, self._blobs)).with_screens(context.screens)
        earlier = dict(enumerate(self._published.steps, start=1))
        changed = {
            number: step for number, step in enumerate(trace.steps, start=1) if earlier.get(number) != step
        }
        self._published = trace

        now = {
            "threads": trace.threads,
            "trace_length": len(trace.steps),
            "steps": sum(len(step.tool_calls) for step in trace.steps),
            "usage": context.gateway.usage if context.connection else Usage(),
            "seconds": round(self._clock.seconds, 3),
            "activity": self._activity(trace.steps[-1]),
        }
        await self._board.publish(
            self._cell_id, progress.model_copy(update=now), changed, has_files=has_files
        )

    def _activity(self, last: Step) -> str:
        if last.tool_calls:
            call = last.tool_calls[-1]
            arguments = " ".join(str(value) for value in call.arguments.values())
            return " ".join(f"running {call.name}: {arguments}".split())[:MAX_ACTIVITY_LENGTH]
        if not self._context.connection:
            return "working"
        if not self._context.gateway.calls:
            return "starting the harness"
        return "has replied" if last.role == "assistant" else "waiting for the model"
