"""The loop that gives an agent the user's messages, one turn after another."""

import logging
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.episode.clock import TICK_SECONDS, Clock, until_time_is_up
from pawbench_mcp.sandbox.episode.environment import AgentSandbox
from pawbench_mcp.sandbox.episode.user import User, apply_edit
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.promised_files import find_absent_files, promised_files, reminder_of
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Turn
from pawbench_mcp.tasks.model.trace import MAIN

MAX_TOO_LONG = 10
"""After so many requests in a row were too long, a harness is taken to be unable to shorten them."""

logger = logging.getLogger(__name__)


@dataclass
class TurnLoop:
    """Sends each message to the harness's session, and opens a new session where a turn needs one."""

    harness: Harness
    context: HarnessContext
    agent_sandbox: AgentSandbox
    clock: Clock
    blobs: Blobs
    judge: Gateway | None
    """For a verifier that runs between two turns."""
    time_multiplier: float | None
    """For the turns' own time limits. With None, they do not apply."""
    checks_promised_files: bool
    lacks_room: bool
    """The harness is known to need a larger window than the model has. Some then refuse to make a request."""
    _session: Session | None = None
    _open_session: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def run(self, user: User) -> Ending:
        """Take turns until the user is done or the agent cannot go on. Return how the last turn ended."""
        ending: Ending = "finished"
        async with self._open_session:
            turn = await user.next_turn(1, "")
            while turn:
                await self._set_up_turn(turn)
                ending = await self._send(turn)
                with self.clock.stopped():
                    turn = await self._next_turn(user, ending)

            if ending == "finished" and self.checks_promised_files:
                ending = await self._ask_for_absent_files()
        return ending

    async def _set_up_turn(self, turn: Turn) -> None:
        number = self.context.turn
        with self.clock.stopped():
            await self.agent_sandbox.begin_turn(number)
            for edit in turn.edits:
                if reason := await apply_edit(self.context.sandbox, edit):
                    self.context.warn(
                        f"The user could not change {edit.path} before turn {number}: {reason}."
                    )

    async def _send(self, turn: Turn) -> Ending:
        context = self.context
        logger.info("Turn %d begins", context.turn)
        context.recorder.begin_turn(turn.message, new_session=turn.new_session)
        self.clock.begin_turn()
        if not context.connection:
            self.clock.start()
        if not self._session:
            self._session = await self._open_session.enter_async_context(self.harness.open_session(context))

        ending: Ending = "timeout"
        limit = turn.seconds * self.time_multiplier if turn.seconds and self.time_multiplier else None
        async with until_time_is_up(self.clock, limit), self._until_stuck():
            ending = await self._session.send(turn.message)
        if context.connection:
            context.gateway.check_provider()
            ending = await self._check_context_window(ending)
        logger.info("Turn %d ended: %s", context.turn, ending)
        return ending

    @asynccontextmanager
    async def _until_stuck(self) -> AsyncGenerator[None]:
        """Cancel the block if request after request is too long. Some harnesses would pay for summaries for ever."""
        async with background() as tasks:

            async def cancel_when_stuck(refusals: list[CallError]) -> None:
                while True:
                    await anyio.sleep(TICK_SECONDS)
                    if len(refusals) >= MAX_TOO_LONG:
                        tasks.cancel_scope.cancel()

            if self.context.connection:
                self.context.gateway.too_long.clear()
                tasks.start_soon(cancel_when_stuck, self.context.gateway.too_long)
            yield

    async def _check_context_window(self, reported: Ending) -> Ending:
        """Correct the ending, with a warning, if the model's window stopped the agent. No exit code shows that."""
        context = self.context
        model, refusals = context.gateway.model, context.gateway.too_long
        may_have_refused_itself = self.lacks_room and reported == "harness_crash"
        if not refusals and not may_have_refused_itself:
            return reported

        trace = await to_thread.run_sync(context.recorder.finish, self.blobs)
        roles = [step.role for step in trace.steps if step.thread == MAIN]
        window = f"the context window of {model.model}, which is taken to be {model.context_window:,} tokens"
        if not refusals:
            if any(thread.tools for thread in trace.threads):
                return reported
            context.warn(f"The harness stopped before its first request, which has no room in {window}.")
            return "prompt_too_long"

        said = f"The provider said: {shorten(str(refusals[0]), 400)}"
        if "assistant" not in roles:
            context.warn(f"The harness's very first request did not fit {window}. {said}")
            return "prompt_too_long"

        was_other_work = roles[-1] == "assistant"  # Such as taking notes, once the agent had answered.
        was_still_shortening = reported == "timeout"
        if len(refusals) < MAX_TOO_LONG and (was_other_work or was_still_shortening):
            return reported
        context.warn(f"The conversation outgrew {window}. {said}")
        return "context_limit"

    async def _next_turn(self, user: User, ending: Ending) -> Turn | None:
        context = self.context
        if ending != "finished" and context.task.persona:
            return None
        turn = await user.next_turn(context.turn + 1, context.recorder.last_reply())
        if not turn:
            return None

        has_lost_session = ending == "harness_crash" and not turn.new_session
        if turn.new_session or has_lost_session:
            await self._close_session()
        trace = await to_thread.run_sync(context.recorder.finish, self.blobs)
        if not await self.agent_sandbox.end_turn(context.turn, ending, self.judge, trace):
            return None
        context.turn += 1
        if has_lost_session:
            context.warn(f"Turn {context.turn} began a new session, since the harness had crashed.")
            return turn.model_copy(update={"new_session": True})
        return turn

    async def _ask_for_absent_files(self) -> Ending:
        """Send one more message if files that the last message asks for, or its reply claims, are absent."""
        context = self.context
        promised = promised_files(
            f"{context.prompt}\n\n{context.recorder.last_reply()}", context.sandbox.workspace
        )
        absent = await find_absent_files(promised, context.sandbox)
        if not absent or not self._session:
            return "finished"
        if self.harness.can_continue:
            return await self._send(Turn(message=reminder_of(absent)))

        await self._close_session()
        return await self._send(Turn(message=f"{context.prompt}\n\n{reminder_of(absent)}", new_session=True))

    async def _close_session(self) -> None:
        self._session = None
        await self._open_session.aclose()
