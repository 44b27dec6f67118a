"""The one classification of a provider's failures, for every harness, and the throttle for its rate limits."""

import math
import random
import re
from collections.abc import Generator
from contextlib import contextmanager
from typing import Final, Literal

import anyio

Fault = Literal[
    "passing",  # `TRANSIENT`. The call is retried.
    "rate_limit",  # The call is retried for longer, and all cells of the model slow down.
    "content_filter",  # The provider's filter blocked the request. The cell is an error at once.
    "malformed",  # The provider could not read the model's reply. The call is retried, and then is `bad_output`.
    "no_credit",  # The run stops.
    "setup",  # The key or the model's name is wrong. The run stops.
    "not_found",  # As `setup` if the model has never answered, and otherwise as `refused`.
    "forbidden",  # The same.
    "too_large",  # As `TRANSIENT` if the model has never answered, and otherwise as `too_long`.
    "too_long",  # The request exceeds the context window. The harness is told, and may shorten it.
    "bad_history",  # What the agent did made the request unacceptable. The harness is told.
    "bad_output",  # The model's reply was blocked, or stayed malformed. The harness is told.
    "refused",  # Any other bad request. The harness is told.
]

TRANSIENT: Final = "passing"
"""A temporary failure of the provider. Users see this word as a failure's `cause`, and stored results hold it."""

# Providers use the same status for different faults, so their words are looked at first. The first match wins.
_BY_WORDS: dict[Fault, tuple[str, ...]] = {
    "no_credit": (
        "Arrearage",
        "credit balance is too low",
        "Insufficient (Balance|credits)",
        "FreeTierOnly",
        "reached your .{0,30}usage limits",
        # DashScope's ordinary rate limit has OpenAI's code for no credit. Only its help link differs.
        r"^(?!.*(#token-limit|Allocated quota)).*insufficient_quota",
    ),
    "malformed": (
        "finish reason '[a-z_]*(malformed|tool_call)",
        "Failed to parse tool call",
        "tool_use_failed",
    ),
    "bad_output": ("Output data may contain inappropriate", "Output blocked by content filtering"),
    "content_filter": (
        "data_?inspection_?failed",
        "content_filter",
        "content_policy_violation",
        "requires moderation",
    ),
    "too_long": (
        "ContextWindowExceededError",
        "context_length_exceeded",
        "maximum context length",
        "Range of input length should be",
        "exceeded model token limit",
        "Prompt exceeds max length",
        "input length exceeds the context length",
    ),
    "too_large": ("request_too_large",),
    # OpenAI's 429 for a call that no wait would let through.
    "refused": ("Request too large for .* per min",),
    "setup": (
        "LLM Provider NOT provided",
        "API key not valid",
        "Missing .{0,30}API.?key",
        "Unable to locate credentials",
    ),
    "not_found": (
        "Model Not Exist",
        "not a valid model ID",
        "model_not_found",
        "model identifier is invalid",
        r"\b(invalid|unknown|unsupported) model\b",
        r"\bmodel \S+ (does not exist|not found)",
    ),
}
_BY_STATUS: dict[int, Fault] = {
    400: "refused",
    401: "setup",
    402: "no_credit",
    403: "forbidden",
    404: "not_found",
    413: "too_large",
    422: "refused",
    429: "rate_limit",
}
_REFUSAL = re.compile(r"<400>|invalid_parameter_error|\bnot supported|does not support", re.IGNORECASE)
"""Some servers give a refusal the status 500, or send it inside an HTTP 200."""
_ABOUT_THE_HISTORY = re.compile(
    r"conversation history|repetitive tool call|tool_(call|use)_id|tool.result|role\W+tool\b|function.?response"
    r"|function\.arguments",
    re.IGNORECASE,
)
_ABOUT_REASONING = re.compile(
    r"signature|thinking\W+block|reasoning('|[\W_](content|details|item))|encrypted", re.IGNORECASE
)
_UNREADABLE_REPLY = re.compile("Error converting to valid response|Unable to get json response")
"""LiteLLM gives the status 422 to an HTTP 200 that holds no reply."""
_PROGRAMMING_ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, NameError, TypeError)


class CallError(Exception):
    """A model call failed."""

    def __init__(self, fault: Fault, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.retry_after = retry_after

    @property
    def is_temporary(self) -> bool:
        return self.fault in (TRANSIENT, "rate_limit", "malformed")

    @property
    def is_agents_fault(self) -> bool:
        """Whether an agent that ends on this failure is graded. Otherwise its cell is an error."""
        return self.fault in ("too_long", "bad_history", "bad_output")

    @property
    def is_models_doing(self) -> bool:
        """Whether the model wrote a reply, which cost money and the agent's time although it was of no use."""
        return self.fault in ("malformed", "bad_output")

    @property
    def is_about_the_history(self) -> bool:
        """Whether the provider names something that only an earlier tool call or its result can hold."""
        return bool(_ABOUT_THE_HISTORY.search(str(self)))

    @property
    def is_about_reasoning(self) -> bool:
        """The gateway puts the model's reasoning into the history, so a refusal of that is not the agent's doing."""
        return bool(_ABOUT_REASONING.search(str(self)))


def classify(status: int, text: str, request: str) -> Fault:
    """Classify a failure by its HTTP status, and by the text of the error and of the provider's body.

    An error may quote the request. So words that are also in the request never stop the run.
    """
    if _UNREADABLE_REPLY.search(text) and not _REFUSAL.search(text):
        return "malformed" if _has(_BY_WORDS["malformed"][0], text) else TRANSIENT
    for fault, patterns in _BY_WORDS.items():
        quoted = request if fault in ("no_credit", "setup", "not_found") else ""
        if any(_has(pattern, text) and not _has(pattern, quoted) for pattern in patterns):
            return fault
    return _BY_STATUS.get(status, "refused" if _REFUSAL.search(text) else TRANSIENT)


def crash_behind(error: BaseException, *, was_sent: bool, was_answered: bool) -> BaseException | None:
    """Return the exception with which a call crashed in this process, or None if the provider may be the cause.

    LiteLLM wraps both alike. It also crashes on some bodies that are no reply, and those are the provider's fault.
    """
    while (cause := error.__cause__ or error.__context__) and not isinstance(cause, CallError):
        error = cause

    if not was_sent:  # Fetching credentials can still fail, with a network error or a library's own.
        is_crash = type(error).__module__ == "builtins" and not isinstance(error, OSError)
    else:
        is_crash = was_answered and isinstance(error, _PROGRAMMING_ERRORS)
    return error if is_crash else None


class Throttle:
    """Slows down all of a worker's calls to a model when its provider limits the rate.

    A rate limit halves the calls that may be under way at once. Each success raises that number a little.
    """

    def __init__(self) -> None:
        self.successes = 0
        self._under_way = 0
        self._allowed = math.inf
        self._paused_until = -math.inf

    def seconds_to_wait(self) -> float:
        """How long to wait before asking again, or 0 if a call may start. The jitter keeps cells apart."""
        pause = self._paused_until - anyio.current_time()
        if pause <= 0 and self._under_way + 1 <= self._allowed:
            return 0
        return max(0, pause) + random.uniform(0.01, 0.2)

    @contextmanager
    def call(self) -> Generator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    def slow_down(self, seconds: float) -> None:
        """Note a call that was rate limited, and has ended. No call starts for `seconds`."""
        self._allowed = max(1, min(self._allowed, self._under_way + 1) / 2)
        self._paused_until = max(self._paused_until, anyio.current_time() + seconds)

    def speed_up(self) -> None:
        self.successes += 1
        self._allowed += 1 / self._allowed


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE | re.DOTALL))
