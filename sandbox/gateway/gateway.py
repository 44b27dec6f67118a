"""One cell's line to one model."""

import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

import anyio

from ...tasks.common.json_values import Json
from ..runtime.errors import ProviderError
from ..runtime.retries import Retries
from . import provider
from .chat import forwardable
from .models import Model
from .provider import CallError, Reply
from .spending import Budget, BudgetSpentError, Ledger, Usage
from .trace.conversation import Conversation
from .trace.recorder import Recorder

STALL_SECONDS = 120


@dataclass
class Gateway:
    """Calls raise ProviderError or BudgetSpentError, which end the cell, or CallError, which the caller may survive."""

    model: Model
    retries: Retries
    ledger: Ledger
    budget: Budget = field(default_factory=Budget)
    recorder: Recorder | None = None
    on_delay: Callable[[float], None] = lambda _: None
    """Told of each stretch of time that the provider's failures cost."""

    stall_seconds: float = STALL_SECONDS

    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    _last_failure: CallError | None = None
    _has_offered_tools: bool = False
    _has_had_a_reply: bool = False

    async def complete(self, request: Json, *, agent: str = "") -> Reply:
        [reply] = [event async for event in self.exchange(request, stream=False, agent=agent)]
        assert isinstance(reply, Reply)
        return reply

    async def exchange(self, request: Json, *, stream: bool, agent: str = "") -> AsyncGenerator[Json | Reply]:
        """The chunks, if streaming, and then the reply. `agent` is the harness's mark for a sub-agent."""
        self.calls += 1
        request = forwardable(request)
        thread = self.recorder.request(request, agent) if self.recorder else None
        self._has_offered_tools |= "tools" in request

        for failures in itertools.count(1):
            await self._check_budget()
            self._note_failure(request, None)
            started = last_heard = anyio.current_time()
            has_spoken = False
            try:
                async with aclosing(provider.call(self.model, request, stream=stream)) as events:
                    async for event in events:
                        if isinstance(event, Reply):
                            await self._settle(event, thread)
                        has_spoken, last_heard = True, anyio.current_time()
                        yield event
                return
            except CallError as error:
                self._note_failure(request, error)
                if thread:
                    thread.failures += 1
                self.on_delay(anyio.current_time() - started)
                await self._wait_or_give_up(error, failures, has_spoken)
            except anyio.get_cancelled_exc_class():
                self._note_silence(request, anyio.current_time() - last_heard, stream)
                raise

    def check_provider(self) -> None:
        """Raise ProviderError if the agent's last call failed. No harness's exit code tells that reliably."""
        if self._last_failure and self._last_failure.fault != "too_long":
            raise ProviderError(f"The last call to {self.model.model} failed: {self._last_failure}")

    def _note_failure(self, request: Json, failure: CallError | None) -> None:
        """A call for a title or a summary has no tools, and says nothing of the agent's own calls."""
        if "tools" in request or not self._has_offered_tools:
            self._last_failure = failure

    def _note_silence(self, request: Json, seconds: float, stream: bool) -> None:
        """For a call that was cut off. Without a stream, a model that has answered before may just be slow."""
        if seconds >= self.stall_seconds and (stream or not self._has_had_a_reply):
            self._note_failure(
                request, CallError("passing", f"The provider said nothing for {seconds:.0f} s.")
            )

    async def _check_budget(self) -> None:
        if self.budget.is_spent(self.usage):
            raise BudgetSpentError("cell")
        if await self.ledger.is_spent():
            raise BudgetSpentError("run")

    async def _settle(self, reply: Reply, thread: Conversation | None) -> None:
        if thread:
            thread.answer(reply.message, reply.usage)
        self._has_had_a_reply = True
        self.usage += reply.usage
        with anyio.CancelScope(shield=True):
            await self.ledger.charge(reply.usage)

    async def _wait_or_give_up(self, error: CallError, failures: int, has_spoken: bool) -> None:
        # Once the model has answered, "not found" is about the request, such as an image that it cannot take.
        if error.fault == "setup" or (error.fault == "not_found" and not self._has_had_a_reply):
            message = (
                f"The provider turned away {self.model.model}. Check the key and the model's name. {error}"
            )
            raise ProviderError(message, stops_run=True)
        # Half a stream cannot be taken back; the caller must ask again.
        if error.fault != "passing" or has_spoken:
            raise error
        if failures > self.retries.count:
            how_often = f" {failures} times in a row" if failures > 1 else ""
            raise ProviderError(f"{self.model.model} failed{how_often}: {error}")

        seconds = self.retries.wait(failures, error.retry_after)
        self.on_delay(seconds)
        await anyio.sleep(seconds)
