"""Tries a model call until it has a reply. It pays for each try, and decides whose fault a failure is."""

import logging
import uuid
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import KW_ONLY, dataclass, field

import anyio

from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.chat import Notes, Reply, calls_in, text_of
from pawbench_mcp.sandbox.gateway.failures import TRANSIENT, CallError, Throttle
from pawbench_mcp.sandbox.gateway.fitting import Adaptations, Guess, join_text_parts
from pawbench_mcp.sandbox.gateway.repairs import ToolNames
from pawbench_mcp.sandbox.gateway.spending import (
    BudgetSpentError,
    CallsUnderWay,
    Ledger,
    most_usage,
    usage_of,
)
from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.tasks.common.json_values import Json, without_keys
from pawbench_mcp.tasks.model.failure import ProviderError
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.usage import Budget, Usage

BUDGET_POLL_SECONDS = 0.05
RATE_LIMIT_RETRY_FACTOR = 3
"""A rate limit gets this many times the usual retries, which by default is about ten minutes."""

_CONTROL_MESSAGE = {"role": "user", "content": "Reply with the word OK, and call no tool."}

logger = logging.getLogger(__name__)


class SentText:
    """What a harness has been sent of one reply, over all tries. Tool calls are held until the reply is whole."""

    def __init__(self) -> None:
        self.text = ""
        self._has_reasoning = False
        self._is_held = False

    def pass_on(self, delta: Json) -> Json:
        """Return the part of a provider's delta that the harness gets now. It may be empty."""
        if self._is_held:
            return {}
        self.text += text_of(delta.get("content"))
        self._has_reasoning |= bool(delta.get("reasoning_content"))
        return without_keys(delta, "role", "tool_calls")

    def start_again(self) -> None:
        """If an earlier try has sent text, hold back the next, which may begin with the same words."""
        self._is_held = bool(self.text)

    def is_abandoned_by(self, message: Json) -> bool:
        """Whether the harness has words of a failed try that are not in the final reply."""
        return not text_of(message.get("content")).startswith(self.text)

    def rest_of(self, message: Json) -> Json:
        """Return a delta with what the harness still lacks of the final reply's text and reasoning."""
        text = text_of(message.get("content"))
        delta: Json = {}
        if message.get("reasoning_content") and not self._has_reasoning and not self.text:
            delta["reasoning_content"] = message["reasoning_content"]
        if text and self.is_abandoned_by(message):
            delta["content"] = f"\n\n{text}"
        elif rest := text.removeprefix(self.text):
            delta["content"] = rest
        return delta


@dataclass
class Call:
    """One request from the caller, which may take several tries."""

    request: Json
    thread: Conversation | None
    is_agents_own: bool
    """False for a call for a title or a summary, whose failure says nothing about the agent's own calls."""
    is_in_fork: bool
    stall_seconds: float
    sent: SentText = field(default_factory=SentText)

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    guess: Guess = field(default_factory=Guess)
    failures: int = 0
    malformed_replies: int = 0
    has_passed_control: bool = False
    """Whether the provider, having refused it, has taken the same request without its history."""
    successes_seen: int = 0
    waits_for: str = ""
    """What it is being held back for, so that a wait of many polls is logged once."""
    is_unpaid: bool = False
    """Whether the budgets may be holding money for it."""
    replies_before: int = 0
    """How many calls in its thread had been answered when it began."""

    @property
    def can_retry(self) -> bool:
        """Text cannot be taken back. That does no harm beside tool calls, but other callers parse the text."""
        return not self.sent.text or "tools" in self.request


async def _need_no_place() -> None:
    pass


@dataclass
class RetryingClient:
    """The half of a `Gateway` that deals with the provider. It keeps the cell's usage and failures."""

    model: Model
    retries: Retries
    ledger: Ledger
    _: KW_ONLY
    budget: Budget = field(default_factory=Budget)
    throttle: Throttle = field(default_factory=Throttle)
    on_delay: Callable[[float], None] = lambda _: None
    """Called with each stretch of time that is lost to the provider's failures."""
    take_place: Callable[[], Awaitable[None]] = _need_no_place
    """Returns when the cell may use the model, which may take only so many cells at once."""

    def __post_init__(self) -> None:
        self.usage = Usage()
        self.notes = Notes()
        self.failed_calls = Notes()
        """The message of each CallError that the caller was given."""
        self.too_long: list[CallError] = []
        """The refusals of the agent's requests as too long, since it last had a reply."""
        self._last_failure: CallError | None = None
        self._under_way = CallsUnderWay()
        self._replies = Counter[Conversation | None]()
        self._has_answered_with_tools = False
        self._adaptations = Adaptations(self.notes, must_stream=self.model.needs_stream)
        self._is_thinking_off = False
        self._delayed_until = 0.0

    def check_provider(self) -> None:
        """Raise ProviderError if the provider failed the agent's last call. No exit code shows that reliably."""
        failure = self._last_failure
        if failure and not failure.is_agents_fault:
            raise ProviderError(f"The last call to {self.model.model} failed: {failure}", cause=failure.fault)

    async def _send(self, call: Call, stream: bool) -> AsyncGenerator[Json | Reply]:
        """Try the call until it has a reply, or fails for good. Yields the deltas of every try, and the reply."""
        call.replies_before = self._replies[call.thread]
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

            # A provider's message can quote the request or the reply, so it is not logged.
            seconds = anyio.current_time() - started
            logger.warning("A call to %s failed after %.1f s (%s)", self.model.model, seconds, failure.fault)
            if not failure.is_models_doing:
                self._report_delay(started, seconds)
            if not self._adapt_to(call, failure):
                await self._prepare_retry(call, failure)
            call.sent.start_again()

    async def _wait_for_turn(self, call: Call) -> None:
        """Wait for a place and any rate limit. Then reserve the most that the call can cost, in both budgets."""
        try:
            await self.take_place()
        except anyio.get_cancelled_exc_class():  # If the harness ends now, its model is not to blame.
            logger.info("A call to %s was given up while it waited for a place", self.model.model)
            self._note_failure(call, CallError("rate_limit", "The call waited for a place at the model."))
            raise

        while seconds := self.throttle.seconds_to_wait():
            await self._hold(call, seconds, "the provider's rate limit")

        call.is_unpaid = True
        name, most = self.model.model, most_usage(self.model, call.request)
        while (admission := self._under_way.admit(call.id, name, most, self.budget, self.usage)) == "wait":
            await self._hold(call, BUDGET_POLL_SECONDS, "others, which could spend the budget")
        if admission == "spent":
            raise BudgetSpentError("cell")
        while (admission := await self.ledger.admit(call.id, name, most)) == "wait":
            await self._hold(call, BUDGET_POLL_SECONDS, "others, which could spend the budget")
        if admission == "spent":
            raise BudgetSpentError("run")
        call.waits_for = ""
        self._note_failure(call, None)

    async def _hold(self, call: Call, seconds: float, waits_for: str) -> None:
        """Hold a call back. If the harness gives up meanwhile, that is the provider's doing."""
        if call.waits_for != waits_for:
            call.waits_for = waits_for
            logger.info("A call to %s waits for %s", self.model.model, waits_for)
        self._note_failure(call, CallError("rate_limit", f"The call waited for {waits_for}."))
        await self._wait(seconds)

    async def _try(self, call: Call, stream: bool) -> AsyncGenerator[Json | Reply]:
        """Call the provider once."""
        request = join_text_parts(self._adaptations.apply(call.request, call.guess), self.model)
        if self._is_thinking_off:
            request = without_keys(request, "thinking", "reasoning_effort")
        names = ToolNames(call.request)
        # The alias's parameters are already in the request, where the adaptations can remove one.
        model = self.model.model_copy(update={"parameters": {}})
        provider_streams = stream or self._adaptations.must_stream
        events = provider.call(model, names.for_provider(request), stream=provider_streams)

        logger.info("A call to %s starts, with %d messages", model.model, len(request["messages"]))
        started = last_heard = anyio.current_time()
        deltas: list[Json] = []
        has_worked = False
        try:
            with self.throttle.call():
                async with aclosing(events):
                    async for event in events:
                        last_heard = anyio.current_time()
                        if isinstance(event, Reply):
                            names.restore(event.message)
                            await self._accept(call, event, seconds=last_heard - started)
                        else:
                            deltas.append(event)
                        yield event
        except anyio.get_cancelled_exc_class():
            logger.info("A call to %s was given up after %.1f s", model.model, anyio.current_time() - started)
            self._blame_silence(call, last_heard, provider_streams)
            has_worked = True
            raise
        except CallError as error:
            has_worked = error.is_models_doing
            raise
        finally:
            # A provider charges for a call that is cut off too, but reports its usage only at the end.
            if call.is_unpaid and (deltas or has_worked):
                await self._charge(call, usage_of(self.model, call.request, _message_so_far(deltas), {}))

    async def _accept(self, call: Call, reply: Reply, seconds: float) -> None:
        """Learn from a reply and pay for it. Raises CallError if the provider's filter has blocked it."""
        name, usage = self.model.model, reply.usage
        logger.info(
            "A call to %s ended after %.1f s, with %d tokens in and %d out",
            name,
            seconds,
            usage.input_tokens,
            usage.output_tokens,
        )
        self.throttle.speed_up()
        self._adaptations.confirm(call.request, call.guess)
        self.notes.dropped(reply.dropped, f"LiteLLM does not send it to {name}")
        if usage.estimated_calls:
            self.notes.add(
                "The provider gave no usable token counts, so tokens and cost are partly estimates."
            )

        await self._charge(call, usage)
        reply.check_filter()
        self._replies[call.thread] += 1
        self._has_answered_with_tools |= "tools" in call.request
        if call.is_agents_own:
            self.too_long.clear()
        self._note_failure(call, None)

    async def _charge(self, call: Call, usage: Usage) -> None:
        call.is_unpaid = False
        self.usage += usage
        self._under_way.end(call.id, usage)
        with anyio.CancelScope(shield=True):
            await self.ledger.charge(call.id, usage)

    def _adapt_to(self, call: Call, error: CallError) -> bool:
        """Find what the provider refused, so as to leave it out. Returns whether another try would be different."""
        if error.fault not in ("refused", "not_found") or not call.can_retry:
            return False

        # Claude wants the signed thinking of its last tool call back, and a recorded reply has none.
        if call.is_in_fork and not self._is_thinking_off and "must start with a thinking block" in str(error):
            self._is_thinking_off = True
            self.notes.add(
                f"{self.model.model} went on without thinking, because it cannot think after a recorded tool call. "
                "To keep its thinking, fork at the first reply of a turn."
            )
            return True
        return self._adaptations.learn(call.request, str(error), call.guess)

    async def _prepare_retry(self, call: Call, error: CallError) -> None:
        """Return when the call should be tried again. Otherwise raise what its failure means."""
        self._settle_fault(call, error)
        self._note_failure(call, error)
        if call.is_agents_own and error.fault == "too_long":
            self.too_long.append(error)
        if call.thread:
            call.thread.failures += 1

        if self._may_be_from_history(call, error):
            if call.has_passed_control or error.is_about_the_history or error.fault == "content_filter":
                error.fault = "bad_history"
            elif await self._passes_control(call):
                return  # The refusal may have been transient.

        if error.is_temporary and call.can_retry:
            await self._back_off(call, error)
            return

        name = self.model.model
        logger.info("The call to %s is not tried again (%s)", name, error.fault)
        if error.fault == "setup":
            message = f"The provider rejected {name}. Check the key, the region and the model's name. {error}"
            raise ProviderError(message, stops_run=True, cause="setup")
        if error.fault == "no_credit":
            message = f"The account for {name} has no credit left. Add some, and resume the run. {error}"
            raise ProviderError(message, stops_run=True, cause="no_credit")
        if error.fault == "content_filter" and call.is_agents_own:
            message = f"The provider's content filter blocked a call to {name}. {error}"
            raise ProviderError(message, cause="content_filter")

        if error.fault in ("bad_history", "bad_output") and call.thread:
            whose = "history" if error.fault == "bad_history" else "reply"
            self.notes.add(f"The provider refused the agent's own {whose}: {error!s:.300}")
        self.failed_calls.add(str(error))
        raise error

    def _settle_fault(self, call: Call, error: CallError) -> None:
        """Replace a fault whose meaning depends on what has happened before in this cell."""
        # A reply to a side call, such as one for a title, does not show that the agent's calls can be answered.
        has_answered = self._has_answered_with_tools if "tools" in call.request else bool(self._replies)
        if error.fault in ("not_found", "forbidden"):
            error.fault = "refused" if has_answered else "setup"
        elif error.fault == "too_large":
            error.fault = "too_long" if has_answered else TRANSIENT
        elif error.fault == "malformed":
            call.malformed_replies += 1
            if call.malformed_replies > self.retries.count:
                error.fault = "bad_output"

    def _may_be_from_history(self, call: Call, error: CallError) -> bool:
        """Whether the agent's own replies or tool results can be what the provider refuses."""
        if error.fault not in ("refused", "content_filter") or error.is_about_reasoning:
            return False
        if not call.thread or not call.is_agents_own:
            return False
        if call.is_in_fork and not self._replies:  # The history is a record's, and maybe another model's.
            return False
        if error.fault == "content_filter" and call.thread.is_at_users_message:
            return False
        return any(message.get("role") in ("assistant", "tool") for message in call.request["messages"])

    async def _passes_control(self, call: Call) -> bool:
        """Send a refused request's tools and parameters without its history, to see whether that was the cause."""
        logger.info("The refused call to %s is made again without its history", self.model.model)
        control = Call(
            request=call.request | {"messages": [_CONTROL_MESSAGE]},
            thread=None,
            is_agents_own=False,
            is_in_fork=call.is_in_fork,
            stall_seconds=call.stall_seconds,
        )
        with suppress(CallError):
            async for _ in self._send(control, stream=False):
                call.has_passed_control = True
        return call.has_passed_control

    async def _back_off(self, call: Call, error: CallError) -> None:
        """Wait before the next try. Raises ProviderError if the call has had all its tries."""
        is_rate_limit = error.fault == "rate_limit"
        allowed = self.retries.count
        if is_rate_limit:
            allowed *= RATE_LIMIT_RETRY_FACTOR
            # If other cells get through, this one will too.
            if call.successes_seen < self.throttle.successes:
                call.successes_seen, call.failures = self.throttle.successes, 0

        call.failures += 1
        if call.failures > allowed:
            how_often = f" {call.failures} times in a row" if call.failures > 1 else ""
            cause = "rate_limit" if is_rate_limit else TRANSIENT
            raise ProviderError(f"{self.model.model} failed{how_often}: {error}", cause=cause)

        seconds = self.retries.wait(call.failures, error.retry_after)
        logger.info(
            "Retry %d of %d for %s starts in %.1f s", call.failures, allowed, self.model.model, seconds
        )
        if is_rate_limit:
            self.throttle.slow_down(seconds)
        await self._wait(seconds)

    def _blame_silence(self, call: Call, since: float, stream: bool) -> None:
        """Blame a long silence before a cancellation on the provider, unless the model may just have been slow."""
        seconds = anyio.current_time() - since
        if seconds < call.stall_seconds or (not stream and self._replies):
            return
        has_asked_again = self._replies[call.thread] > call.replies_before
        if call.is_agents_own and not has_asked_again:
            self._report_delay(since, seconds)
            self._last_failure = CallError(TRANSIENT, f"The provider said nothing for {seconds:.0f} s.")

    def _note_failure(self, call: Call, failure: CallError | None) -> None:
        if call.is_agents_own:
            self._last_failure = failure

    async def _wait(self, seconds: float) -> None:
        self._report_delay(anyio.current_time(), seconds)
        await anyio.sleep(seconds)

    def _report_delay(self, start: float, seconds: float) -> None:
        """Parallel calls are delayed together, so time that has been reported is not reported again."""
        overlap = max(0, self._delayed_until - start)
        self._delayed_until = max(self._delayed_until, start + seconds)
        self.on_delay(max(0, seconds - overlap))


def _message_so_far(deltas: list[Json]) -> Json:
    """Join the deltas of a reply that was cut off, well enough to estimate its tokens."""
    text = ""
    calls: list[Json] = []
    for delta in deltas:
        text += f"{delta.get('reasoning_content') or ''}{delta.get('content') or ''}"
        calls += calls_in(delta)
    return {"content": text, "tool_calls": calls}
