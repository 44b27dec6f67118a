"""One cell's connection to one model. It takes each call through the gateway's stages, and records it."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from pawbench_mcp.sandbox.gateway.chat import Reply, calls_in, forwardable
from pawbench_mcp.sandbox.gateway.fitting import fit
from pawbench_mcp.sandbox.gateway.repairs import CallIds, ReasoningMemory, with_valid_arguments
from pawbench_mcp.sandbox.gateway.replay import ReplySource
from pawbench_mcp.sandbox.gateway.retrying import Call, RetryingClient, SentText
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.gateway.variant import RequestChanges
from pawbench_mcp.tasks.common.json_values import Json

STALL_SECONDS = 120

logger = logging.getLogger(__name__)


class StepLimitError(Exception):
    """The agent has made all the tool calls that the run allows."""


@dataclass(kw_only=True)
class Gateway(RetryingClient):
    """A call may raise CallError, which the caller can survive. Any other exception ends the cell."""

    recorder: Recorder | None = None
    changes: RequestChanges = field(default_factory=RequestChanges)
    replay: ReplySource | None = None
    max_steps: int | None = None
    stall_seconds: float = STALL_SECONDS
    """If a call is given up after a silence this long, that is the provider's failure."""
    on_call: Callable[[], None] = lambda: None
    on_request: Callable[[Json], None] = lambda _: None
    """Is shown each request once it is recorded. It may end the cell before the request is paid for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.calls = 0
        self._steps = 0
        self._has_offered_tools = False
        self._call_ids = CallIds()
        self._reasoning = ReasoningMemory()

    async def complete(self, request: Json, *, agent: str = "") -> Reply:
        """Make a call that is not streamed."""
        [reply] = [event async for event in self.exchange(request, stream=False, agent=agent)]
        assert isinstance(reply, Reply)
        return reply

    async def exchange(self, request: Json, *, stream: bool, agent: str = "") -> AsyncGenerator[Json | Reply]:
        """Yield the deltas, if streaming, and then the reply. `agent` is the harness's id for a sub-agent."""
        self.calls += 1
        self.on_call()
        request = forwardable(request, self.notes)
        self._has_offered_tools |= "tools" in request
        is_agents_own = "tools" in request or not self._has_offered_tools
        if is_agents_own:
            request = self.changes.apply(request)

        thread = self.recorder.request(request, agent) if self.recorder else None
        self.on_request(request)
        if is_agents_own and self.max_steps and self._steps >= self.max_steps:
            raise StepLimitError

        reply = None
        if self.replay and thread:
            reply = await self.replay.reply_to(thread, request)
            if reply:
                logger.info("A call to %s is answered without the provider", self.model.model)
            else:
                request = self.replay.with_hint(thread, request)
                thread.hear(request)

        sent = SentText()
        if not reply:
            request = with_valid_arguments(self._reasoning.restore(request))
            call = Call(
                request=fit(request, self.model, self.notes),
                thread=thread,
                is_agents_own=is_agents_own,
                is_in_fork=self.replay is not None,
                stall_seconds=self.stall_seconds,
                sent=sent,
            )
            async with aclosing(self._send(call, stream)) as events:
                async for event in events:
                    if isinstance(event, Reply):
                        reply = event
                    elif stream:
                        yield sent.pass_on(event)
        assert reply

        self._call_ids.make_unique(reply.message)
        self._reasoning.remember(reply.message)
        self._steps += len(calls_in(reply.message))
        if thread:
            thread.answer(reply.message, reply.usage, is_cut_off=reply.is_cut_off)

        if sent.is_abandoned_by(reply.message):
            self.notes.add("A reply broke off and was asked for again. The harness also has its first words.")
        if stream and (rest := sent.rest_of(reply.message)):
            yield rest
        yield reply
