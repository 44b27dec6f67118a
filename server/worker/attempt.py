"""The harness `self`: the agent is the MCP caller, whose requests reach the worker through the store."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.runtime.sandbox import KILLED, exit_code
from pawbench_mcp.server.worker.executors import LocalExecutor
from pawbench_mcp.store import attempts
from pawbench_mcp.store.attempts import NextTurn, Request, with_caveats
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.records import Cell, Run
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.episode import LIVE_APPS, LIVE_WEB, Ending, Episode
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Tree, load_tree, put_bytes, save_tree
from pawbench_mcp.tasks.model.masking import Secrets
from pawbench_mcp.tasks.model.trace import Picture, Step, ToolCall

POLL_SECONDS = 0.04
REPORT_SECONDS = 0.3
RESTARTED = (
    "The task's container was restarted, and of its files only the working directory was brought back."
)


@dataclass(frozen=True, kw_only=True)
class AttemptExecutor(LocalExecutor):
    """Runs the one cell of an attempt. It is always local, since the caller's requests come through the store."""

    store: Store
    run: Run

    async def _run_agent(self, spec: CellSpec, resources: CellResources) -> Episode:
        [cell] = await load_cells(self.store, self.run.id)
        return await run_attempt(self.store, self.run, cell, spec, resources)


async def run_attempt(
    store: Store, run: Run, cell: Cell, spec: CellSpec, resources: CellResources
) -> Episode:
    """Serve the caller's commands until it submits or the attempt expires.

    The time counts from the start of the attempt, also for a worker that takes over from a dead one.
    """
    expires_at = run.created_at.timestamp() + spec.time_limit
    is_resumed = bool(await attempts.latest_workspace(store, cell.cell_id))
    warnings = (RESTARTED,) if is_resumed and spec.task.kind.has_own_image else ()

    earlier = await attempts.load_requests(store, cell.cell_id)
    said = tuple(NextTurn.of(request).message for request in earlier if _has_led_to_a_turn(request))
    secrets = Secrets(resources.sandboxes.settings.secrets)
    session: AttemptSession | None = None

    async def take_turn(context: HarnessContext) -> Ending:
        nonlocal session
        session = session or AttemptSession(store, cell.cell_id, context, warnings, earlier, secrets)
        return await session.serve(expires_at - time.time())

    harness = Harness(take_turn, "The caller.", needs_model=False, resumes=True)
    episode = await run_agent(spec.model_copy(update={"user_messages": said}), resources, harness)
    await attempts.mask_requests(store, cell.cell_id, secrets)
    episode = episode.model_copy(update={"warnings": (*episode.warnings, *warnings)})
    episode, _ = await with_caveats(store, run.suite, cell.task, episode)
    return episode


def _has_led_to_a_turn(request: Request) -> bool:
    return request.kind == "submit" and request.state == "done"


class AttemptSession:
    """Carries out the caller's requests in the sandbox, and records them as a trace."""

    def __init__(
        self,
        store: Store,
        cell_id: str,
        context: HarnessContext,
        notices: Sequence[str],
        earlier: Sequence[Request],
        secrets: Secrets,
    ) -> None:
        """The `notices` are shown before the next command's output. `earlier` holds the requests made so far."""
        self._earlier = deque(request for request in earlier if request.state != "asked")
        self._secrets = secrets
        self._submission: Request | None = None
        self._store, self._cell_id = store, cell_id
        self._notices = "".join(f"[{notice}]\n" for notice in notices)
        self._sandbox, self._recorder = context.sandbox, context.recorder
        states = {LIVE_APPS: context.apps, LIVE_WEB: context.sites}
        self._states = {key: state for key, state in states.items() if state}
        self._context = context
        self._workspace: Tree = context.staged
        self._saving = anyio.Lock()
        self._images: list[bytes] = []

    async def serve(self, seconds: float) -> Ending:
        """Serve one turn."""
        await self._announce_turn()
        if await self._take_over():
            return "finished"

        ending: Ending = "timeout"
        with anyio.move_on_after(max(seconds, 1)):
            await self._serve_until_submitted()
            ending = "finished"

        # No row refers to the images until the episode is stored, so `delete_run` may have swept them since.
        for image in self._images:
            await to_thread.run_sync(put_bytes, self._store.blobs, image)
        return ending

    async def _serve_until_submitted(self) -> None:
        async with background() as commands:
            while True:
                for request in await attempts.load_requests(self._store, self._cell_id, only_asked=True):
                    if request.kind == "submit":
                        await attempts.report(self._store, request.number)
                        self._accept_submission(request)
                        return
                    if request.kind == "view":
                        await self._record_view(request)
                        await attempts.conclude(self._store, request.number, request.output, None, "")
                        continue
                    await attempts.report(self._store, request.number)
                    commands.start_soon(self._run if request.kind == "command" else self._conclude, request)
                await anyio.sleep(POLL_SECONDS)

    def _accept_submission(self, request: Request) -> None:
        self._submission = request
        self._recorder.add(Step(role="assistant", text=request.text))

    async def _announce_turn(self) -> None:
        """Answer the submission that ended the turn before this one."""
        if self._submission and not _has_led_to_a_turn(self._submission):
            context = self._context
            turn = NextTurn(turn=context.turn, message=context.prompt, new_session=not context.is_continuing)
            await attempts.conclude(
                self._store, self._submission.number, turn.model_dump_json().encode(), None, ""
            )

    async def _take_over(self) -> bool:
        """Bring back what an earlier worker had of this turn, and return whether the turn was submitted to it.

        The workspace, the apps, the web requests and the trace come back. The processes are gone.
        """
        requests: list[Request] = []
        while self._earlier and not (requests and requests[-1].kind == "submit"):
            requests.append(self._earlier.popleft())
        if saved := [request for request in requests if request.workspace]:
            await self._restore(max(saved, key=lambda request: request.done_at or 0).workspace)

        for request in requests:
            if request.kind == "submit":
                self._accept_submission(request)
                return True
            if request.kind == "command":
                self._record_call(request)
                self._record_result(request, request.output)
            if request.kind == "view":
                await self._record_view(request)
            if request.state == "running":
                await self._conclude(request, request.output + b"\n[cut: the sandbox was restarted]", KILLED)
        return False

    async def _restore(self, workspace: str) -> None:
        self._workspace = await to_thread.run_sync(load_tree, self._store.blobs, workspace)
        for key, state in self._states.items():
            await state.restore(self._workspace.pop(key))
        if self._sandbox.workspace != "/":
            await self._sandbox.run("find . -mindepth 1 -delete")
            await self._sandbox.put(self._workspace)

    async def _run(self, request: Request) -> None:
        self._record_call(request)
        command = self._context.shell_command(request.text)
        output, self._notices = bytearray(self._notices.encode()), ""
        try:
            async with self._sandbox.spawn(command, merge=True) as process, background() as reporter:
                reporter.start_soon(self._keep_reporting, request, output)
                await process.send(request.stdin.encode())
                await process.send_eof()
                while chunk := await process.receive():
                    output += chunk
        finally:
            self._record_result(request, bytes(output))
        await self._conclude(request, bytes(output), exit_code(process))

    async def _keep_reporting(self, request: Request, output: bytearray) -> None:
        reported = 0
        while True:
            await anyio.sleep(REPORT_SECONDS)
            if len(output) > reported:
                reported = len(output)
                await attempts.report(self._store, request.number, self._secrets.mask(bytes(output)))

    async def _conclude(self, request: Request, output: bytes = b"", code: int | None = None) -> None:
        """Answer a request, and save the workspace for `get_artifact` and for a worker that takes over."""
        async with self._saving:
            with suppress(SandboxError):  # A snapshot fails at the limit on processes.
                self._workspace = (await self._sandbox.snapshot()).tree

            state = {key: await state.save() for key, state in self._states.items()}
            workspace = await to_thread.run_sync(save_tree, self._store.blobs, self._workspace | state)
            await attempts.conclude(self._store, request.number, self._secrets.mask(output), code, workspace)

    async def _record_view(self, request: Request) -> None:
        """Record a viewed image as the same call that the harness `builtin` would make."""
        digest = await to_thread.run_sync(put_bytes, self._store.blobs, request.output)
        self._images.append(request.output)
        call = ToolCall(id=f"call-{request.number}", name="view_image", arguments={"path": request.text})
        picture = Picture(digest=digest, media_type=request.stdin)
        self._recorder.add(Step(role="assistant", tool_calls=(call,)))
        self._recorder.add(Step(role="tool", call_id=call.id, images=(picture,)))

    def _record_call(self, request: Request) -> None:
        arguments = {"command": request.text}
        if request.stdin:
            arguments["stdin"] = request.stdin
        call = ToolCall(id=f"call-{request.number}", name="shell", arguments=arguments)
        self._recorder.add(Step(role="assistant", tool_calls=(call,)))

    def _record_result(self, request: Request, output: bytes) -> None:
        self._recorder.add(
            Step(role="tool", call_id=f"call-{request.number}", text=output.decode(errors="replace"))
        )
