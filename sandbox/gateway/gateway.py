"""One cell's connection to one model. It runs each call through the pipeline, retries it, and records it."""

import logging
import uuid
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import anyio

from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.chat import Notes, Reply, forwardable
from pawbench_mcp.sandbox.gateway.failures import CallError, Throttle, resolve
from pawbench_mcp.sandbox.gateway.fitting import Adaptations, Guess, fit, join_text_parts
from pawbench_mcp.sandbox.gateway.repairs import CallIds, ReasoningMemory, ToolNames, with_valid_arguments
from pawbench_mcp.sandbox.gateway.replay import Replay
from pawbench_mcp.sandbox.gateway.spending import (
    BudgetSpentError,
    CallsUnderWay,
    Ledger,
    most_usage,
    usage_of,
)
from pawbench_mcp.sandbox.gateway.streaming import SentText
from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.gateway.variant import RequestChanges
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.tasks.common.json_values import Json, objects, without_keys
from pawbench_mcp.tasks.model.failure import ProviderError
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.usage import Budget, Usage

STALL_SECONDS = 120
BUDGET_POLL_SECONDS = 0.05
RATE_LIMIT_RETRY_FACTOR = 3
"""A rate limit gets this many times the usual retries, which by default is about ten minutes."""

_CONTROL_MESSAGE = {"role": "user", "content": "Reply with the word OK, and call no tool."}

log = logging.getLogger(__name__)


class StepLimitError(Exception):
    """The agent has made all the tool calls that the run allows."""


@dataclass
class _Call:
    """One request from the caller, which may take several tries."""

    request: Json
    thread: Conversation | None
    is_agents_own: bool
    """False for a call for a title or a summary, whose failure says nothing about the agent's own calls."""
    failures: int = 0
    malformed_replies: int = 0
    sent: SentText = field(default_factory=SentText)
    guess: Guess = field(default_factory=Guess)
    has_passed_control: bool = False
    """Whether the provider, having refused it, has taken the same request without its history."""
    successes_seen: int = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_unpaid: bool = False
    """Whether the budgets may be holding money for it."""
    replies_before: int = 0
    """How many calls in its thread had been answered when it began."""

    @property
    def can_retry(self) -> bool:
        """Text cannot be taken back. That does no harm beside tool calls, but other callers parse the text."""
        return not self.sent.text or "tools" in self.request


@dataclass
class Gateway:
    """A call may raise CallError, which the caller can survive. Any other exception ends the cell."""

    model: Model
    retries: Retries
    ledger: Ledger
    budget: Budget = field(default_factory=Budget)
    recorder: Recorder | None = None
    on_delay: Callable[[float], None] = lambda _: None
    """Called with each stretch of time that is lost to the provider's failures."""
    stall_seconds: float = STALL_SECONDS
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    last_failure: CallError | None = None
    _has_offered_tools: bool = False
    on_call: Callable[[], None] = lambda: None
    throttle: Throttle = field(default_factory=Throttle)
    notes: Notes = field(default_factory=Notes)
    changes: RequestChanges = field(default_factory=RequestChanges)
    replay: Replay | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        self.failed_calls = Notes()
        """The message of each CallError that the caller was given."""
        self.too_long: list[CallError] = []
        """The refusals of the agent's requests as too long, since it last had a reply."""
        self._steps = 0
        self._under_way = CallsUnderWay()
        self._replies = Counter[Conversation | None]()
        self._has_answered_with_tools = False
        self._call_ids = CallIds()
        self._reasoning = ReasoningMemory()
        self._adaptations = Adaptations(self.notes, must_stream=self.model.needs_stream)
        self._delayed_until = 0.0
        self._is_thinking_off = False

    async def complete(self, request: Json, *, agent: str = "") -> Reply:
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
        if is_agents_own and self.max_steps and self._steps >= self.max_steps:
            raise StepLimitError

        reply, sent = None, SentText()
        if self.replay and thread and not (reply := await self.replay.reply_to(thread, request)):
            request = self.replay.with_hint(thread, request)
            thread.hear(request)

        if not reply:
            request = fit(with_valid_arguments(self._reasoning.restore(request)), self.model, self.notes)
            call = _Call(request, thread, is_agents_own, sent=sent, replies_before=self._replies[thread])
            async with aclosing(self._send(call, stream)) as events:
                async for event in events:
                    if isinstance(event, Reply):
                        reply = event
                    elif stream:
                        yield sent.pass_on(event)
        assert reply

        self._record(thread, reply)
        if sent.is_abandoned_by(reply.message):
            self.notes.add("A reply broke off and was asked for again. The harness also has its first words.")
        if stream and (rest := sent.rest_of(reply.message)):
            yield rest
        yield reply

    def check_provider(self) -> None:
        """Raise ProviderError if the provider failed the agent's last call. No exit code shows that reliably."""
        failure = self.last_failure
        if failure and not failure.is_agents_fault:
            raise ProviderError(f"The last call to {self.model.model} failed: {failure}", cause=failure.fault)

    async def _send(self, call: _Call, stream: bool) -> AsyncGenerator[Json | Reply]:
        """Try the call until it has a reply, or fails for good."""
        while True:
            started = anyio.current_time()
            try:
                await self._wait_for_turn(call)
                started = anyio.current_time()
                async with aclosing(self._try(call, stream)) as events:
                    async for event in events:
                        yield event
                return
            except CallError as error:
                failure = error
            finally:
                if call.is_unpaid:
                    await self._charge(call, Usage())
            if not failure.is_models_doing:
                self._report_delay(started, anyio.current_time() - started)
            await self._prepare_retry(call, failure)
            call.sent.start_again()

    async def _wait_for_turn(self, call: _Call) -> None:
        while seconds := self.throttle.seconds_to_wait():
            # If the harness gives up during this wait, that is the provider's doing.
            self._note_failure(
                call, CallError("rate_limit", "The call waited for the provider's rate limit.")
            )
            await self._wait(seconds)

        call.is_unpaid = True
        name, most = self.model.model, most_usage(self.model, call.request)
        while (admission := self._under_way.admit(call.id, name, most, self.budget, self.usage)) == "wait":
            await self._wait_for_budget(call)
        if admission == "spent":
            raise BudgetSpentError("cell")
        while (admission := await self.ledger.admit(call.id, name, most)) == "wait":
            await self._wait_for_budget(call)
        if admission == "spent":
            raise BudgetSpentError("run")
        self._note_failure(call, None)

    async def _wait_for_budget(self, call: _Call) -> None:
        self._note_failure(
            call, CallError("rate_limit", "The call waited for others, which could spend the budget.")
        )
        await self._wait(BUDGET_POLL_SECONDS)

    async def _charge(self, call: _Call, usage: Usage) -> None:
        call.is_unpaid = False
        self.usage += usage
        self._under_way.end(call.id, usage)
        with anyio.CancelScope(shield=True):
            await self.ledger.charge(call.id, usage)

    async def _try(self, call: _Call, stream: bool) -> AsyncGenerator[Json | Reply]:
        # The alias's parameters are already in the request, where the adaptations can remove one.
        model = self.model.model_copy(update={"parameters": {}})
        provider_streams = stream or self._adaptations.must_stream
        names = ToolNames(call.request)
        events = provider.call(model, names.for_provider(self._adapted(call)), stream=provider_streams)
        last_heard = anyio.current_time()
        deltas: list[Json] = []
        has_worked = False
        try:
            with self.throttle.call():
                async with aclosing(events):
                    async for event in events:
                        last_heard = anyio.current_time()
                        if isinstance(event, Reply):
                            names.restore(event.message)
                            await self._accept(call, event)
                        else:
                            deltas.append(event)
                        yield event
        except anyio.get_cancelled_exc_class():
            self._note_silence(call, last_heard, provider_streams)
            has_worked = True
            raise
        except CallError as error:
            has_worked = error.is_models_doing
            raise
        finally:
            # A provider charges for a call that is cut off too, but reports its usage only at the end.
            if call.is_unpaid and (deltas or has_worked):
                await self._charge(call, usage_of(self.model, call.request, _message_so_far(deltas), {}))

    async def _accept(self, call: _Call, reply: Reply) -> None:
        """Learn from a reply and pay for it."""
        self.throttle.speed_up()
        self._adaptations.confirm(call.request, call.guess)
        self.notes.dropped(reply.dropped, f"LiteLLM does not send it to {self.model.model}")
        if reply.usage.estimated_calls:
            self.notes.add(
                "The provider gave no usable token counts, so tokens and cost are partly estimates."
            )

        await self._charge(call, reply.usage)
        reply.check_filter()
        self._replies[call.thread] += 1
        self._has_answered_with_tools |= "tools" in call.request
        if call.is_agents_own:
            self.too_long.clear()
        self._note_failure(call, None)

    def _record(self, thread: Conversation | None, reply: Reply) -> None:
        self._call_ids.make_unique(reply.message)
        self._reasoning.remember(reply.message)
        self._steps += len(objects(reply.message.get("tool_calls")))
        if thread:
            thread.answer(reply.message, reply.usage, is_cut_off=reply.is_cut_off)

    async def _prepare_retry(self, call: _Call, error: CallError) -> None:
        """Return when the call should be tried again. Otherwise raise what its failure means."""
        log.warning("A call to %s failed (%s): %.300s", self.model.model, error.fault, error)
        is_bad_request = error.fault in ("refused", "not_found") and call.can_retry
        if is_bad_request and self._learn(call, str(error)):
            return

        # A reply to a side call, such as one for a title, does not show that the agent's calls can be answered.
        has_answered = self._has_answered_with_tools if "tools" in call.request else bool(self._replies)
        error.fault = resolve(error.fault, has_answered=has_answered)
        call.malformed_replies += error.fault == "malformed"
        if call.malformed_replies > self.retries.count:
            error.fault = "bad_output"
        self._note_failure(call, error)
        if call.is_agents_own and error.fault == "too_long":
            self.too_long.append(error)
        if call.thread:
            call.thread.failures += 1

        if self._may_be_from_history(call, error):
            if call.has_passed_control or error.is_about_the_history or error.fault == "content_filter":
                error.fault = "bad_history"
            elif await self._passes_control(call):
                return  # The refusal may have been a passing one.
        self._raise_if_final(call, error)

        if error.is_temporary and call.can_retry:
            await self._back_off(call, error)
            return
        if error.fault in ("bad_history", "bad_output") and call.thread:
            whose = "history" if error.fault == "bad_history" else "reply"
            self.notes.add(f"The provider refused the agent's own {whose}: {error!s:.300}")
        self.failed_calls.add(str(error))
        raise error

    def _may_be_from_history(self, call: _Call, error: CallError) -> bool:
        """Whether the agent's own replies or tool results can be what the provider refuses."""
        if error.fault not in ("refused", "content_filter") or error.is_about_reasoning:
            return False
        if not call.thread or not call.is_agents_own:
            return False
        if self.replay and not self._replies:  # The history is a record's, and maybe another model's.
            return False
        if error.fault == "content_filter" and call.thread.is_at_users_message:
            return False
        return any(message.get("role") in ("assistant", "tool") for message in call.request["messages"])

    async def _passes_control(self, call: _Call) -> bool:
        """Send a refused request's tools and parameters without its history, to see whether that was the cause."""
        control = _Call(call.request | {"messages": [_CONTROL_MESSAGE]}, thread=None, is_agents_own=False)
        with suppress(CallError):
            async for _ in self._send(control, stream=False):
                call.has_passed_control = True
        return call.has_passed_control

    def _adapted(self, call: _Call) -> Json:
        request = join_text_parts(self._adaptations.apply(call.request, call.guess), self.model)
        if self._is_thinking_off:
            return without_keys(request, "thinking", "reasoning_effort")
        return request

    def _learn(self, call: _Call, refusal: str) -> bool:
        """Find what the provider refused. Returns whether another try would be different."""
        # Claude wants the signed thinking of its last tool call back, and a recorded reply has none.
        if self.replay and not self._is_thinking_off and "must start with a thinking block" in refusal:
            self._is_thinking_off = True
            self.notes.add(
                f"{self.model.model} went on without thinking, because it cannot think after a recorded tool call. "
                "To keep its thinking, fork at the first reply of a turn."
            )
            return True
        return self._adaptations.learn(call.request, refusal, call.guess)

    def _raise_if_final(self, call: _Call, error: CallError) -> None:
        name = self.model.model
        if error.fault == "setup":
            message = f"The provider rejected {name}. Check the key, the region and the model's name. {error}"
            raise ProviderError(message, stops_run=True, cause="setup")
        if error.fault == "no_credit":
            message = f"The account for {name} has no credit left. Add some, and resume the run. {error}"
            raise ProviderError(message, stops_run=True, cause="no_credit")
        if error.fault == "content_filter" and call.is_agents_own:
            message = f"The provider's content filter blocked a call to {name}. {error}"
            raise ProviderError(message, cause="content_filter")

    async def _back_off(self, call: _Call, error: CallError) -> None:
        allowed = self.retries.count
        if error.fault == "rate_limit":
            allowed *= RATE_LIMIT_RETRY_FACTOR
            # If other cells get through, this one will too.
            if call.successes_seen < self.throttle.successes:
                call.successes_seen, call.failures = self.throttle.successes, 0

        call.failures += 1
        if call.failures > allowed:
            how_often = f" {call.failures} times in a row" if call.failures > 1 else ""
            cause = "rate_limit" if error.fault == "rate_limit" else "passing"
            raise ProviderError(f"{self.model.model} failed{how_often}: {error}", cause=cause)

        seconds = self.retries.wait(call.failures, error.retry_after)
        if error.fault == "rate_limit":
            self.throttle.slow_down(seconds)
        await self._wait(seconds)

    async def _wait(self, seconds: float) -> None:
        self._report_delay(anyio.current_time(), seconds)
        await anyio.sleep(seconds)

    def _report_delay(self, start: float, seconds: float) -> None:
        """Parallel calls are delayed together, so time that has been reported is not reported again."""
        overlap = max(0, self._delayed_until - start)
        self._delayed_until = max(self._delayed_until, start + seconds)
        self.on_delay(max(0, seconds - overlap))

    def _note_failure(self, call: _Call, failure: CallError | None) -> None:
        if call.is_agents_own:
            self.last_failure = failure

    def _note_silence(self, call: _Call, since: float, stream: bool) -> None:
        """Blame a long silence before a cancellation on the provider, unless the model may just have been slow."""
        seconds = anyio.current_time() - since
        if seconds < self.stall_seconds or (not stream and self._replies):
            return
        has_asked_again = self._replies[call.thread] > call.replies_before
        if call.is_agents_own and not has_asked_again:
            self._report_delay(since, seconds)
            self.last_failure = CallError("passing", f"The provider said nothing for {seconds:.0f} s.")


def _message_so_far(deltas: list[Json]) -> Json:
    texts = [str(delta.get(name) or "") for delta in deltas for name in ("reasoning_content", "content")]
    return {
        "content": "".join(texts),
        "tool_calls": [call for delta in deltas for call in objects(delta.get("tool_calls"))],
    }
