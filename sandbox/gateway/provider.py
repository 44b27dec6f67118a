"""One call to a provider through LiteLLM."""

import logging
import os
import re
import time
import traceback
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from anyio import to_thread

from pawbench_mcp.sandbox.gateway.chat import NATIVE, STANDARD_PARAMETERS, Reply
from pawbench_mcp.sandbox.gateway.failures import TRANSIENT, CallError, classify, crash_behind
from pawbench_mcp.sandbox.gateway.fitting import without_native_forms
from pawbench_mcp.sandbox.gateway.litellm_loader import SentRequest, load_litellm
from pawbench_mcp.sandbox.gateway.protocols.gemini_native import gemini_arguments, shorten_call_ids
from pawbench_mcp.sandbox.gateway.protocols.responses_native import chat_completion, responses_arguments
from pawbench_mcp.sandbox.gateway.spending import usage_of
from pawbench_mcp.tasks.common.json_values import (
    Json,
    mapping,
    objects,
    only_keys,
    well_formed,
    without_keys,
    without_nulls,
)
from pawbench_mcp.tasks.model.failure import InternalError
from pawbench_mcp.tasks.model.llm import Model

CALL_SECONDS = 600
_OUTPUT_FIELDS = ("content", "tool_calls", "reasoning_content", "thinking_blocks")
_RESULT_WITHOUT_CALL = "Missing corresponding tool call for tool response"
"""LiteLLM finds this fault itself in a request for Gemini, and reports it as a failed connection."""

logger = logging.getLogger(__name__)


async def warm_up() -> None:
    """Load LiteLLM off the event loop, unless it is loaded."""
    if not load_litellm.cache_info().currsize:
        await to_thread.run_sync(load_litellm, abandon_on_cancel=True)


async def call(model: Model, request: Json, *, stream: bool) -> AsyncGenerator[Json | Reply]:
    """Yield the deltas, if streaming, and then the whole reply. Raises CallError, or InternalError for a crash.

    No delta is yielded before one that holds output.
    """
    await warm_up()
    sent = SentRequest()
    sent.watch()
    arguments = _arguments(model, request)
    protocol = mapping(request.get(NATIVE)).get("protocol")  # Set if the request has kept its native forms.
    if protocol == "responses":
        exchange = _responses_exchange(arguments, stream)
    elif protocol == "gemini":
        exchange = _gemini_exchange(arguments, stream)
    else:
        exchange = _chat_exchange(arguments, stream)

    ending = _Ending({})
    with _classified(request, arguments.get("api_key", ""), sent):
        async with aclosing(exchange):
            async for event in exchange:
                if isinstance(event, _Ending):
                    ending = event
                else:
                    sent.has_begun_reply = True
                    yield event
        reply = _reply(model, request, well_formed(ending.completion), sent)
    yield reply


@dataclass(frozen=True)
class _Ending:
    """The last event of an exchange."""

    completion: Json


async def _chat_exchange(arguments: Json, stream: bool) -> AsyncGenerator[Json | _Ending]:
    litellm = load_litellm()
    if not stream:
        yield _Ending((await litellm.acompletion(**arguments)).model_dump(exclude_none=True))
        return

    received = _Stream()
    opened = await litellm.acompletion(**arguments, stream=True, stream_options={"include_usage": True})
    async with aclosing(opened):
        async for chunk in opened:
            delta = received.add(chunk)
            if received.has_output and delta:
                yield delta
    yield _Ending(received.join(opened, arguments))


async def _gemini_exchange(arguments: Json, stream: bool) -> AsyncGenerator[Json | _Ending]:
    async with aclosing(_chat_exchange(without_native_forms(gemini_arguments(arguments)), stream)) as events:
        async for event in events:
            if isinstance(event, _Ending):
                shorten_call_ids(event.completion)
            yield event


async def _responses_exchange(arguments: Json, stream: bool) -> AsyncGenerator[Json | _Ending]:
    """The deltas are empty, and only show that the provider is at work."""
    opened = await load_litellm().aresponses(**responses_arguments(arguments), stream=stream)
    if not stream:
        yield _Ending(chat_completion(_as_json(opened)))
        return

    response: Json = {}
    async with aclosing(opened):
        async for event in opened:
            fields = _as_json(event)
            response = mapping(fields.get("response")) or response
            if "delta" in fields or "item" in fields:
                yield {}

    # LiteLLM makes up token counts for a stream that has none. They lack the provider's details.
    if "input_tokens_details" not in mapping(response.get("usage")):
        response.pop("usage", None)
    yield _Ending(chat_completion(response))


def _as_json(value: Any) -> Json:
    return value.model_dump(mode="json", exclude_none=True, exclude_unset=True, warnings=False)


def _arguments(model: Model, request: Json) -> Json:
    arguments: Json = {"timeout": CALL_SECONDS, **request, **model.parameters, **model.connection()}
    arguments |= {"max_retries": 0, "drop_params": True}
    if model.provider in ("ollama", "ollama_chat") and model.context_tokens:
        arguments.setdefault("num_ctx", model.context_tokens)
        # Otherwise Ollama cuts a prompt that is too long, and says nothing.
        arguments["extra_body"] = {"truncate": False, **arguments.get("extra_body", {})}

    # For these, LiteLLM would guess what the model takes, and drop the rest. The provider itself can say.
    if model.is_openai_compatible and not model.is_openai_model:
        allowed = only_keys(arguments, STANDARD_PARAMETERS)
        arguments["allowed_openai_params"] = [*arguments.get("allowed_openai_params", ()), *allowed]
        if "thinking" in arguments:
            thinking = arguments.pop("thinking")
            arguments["extra_body"] = {"thinking": thinking, **arguments.get("extra_body", {})}
    return arguments


class _Stream:
    """Collects a stream's chunks."""

    def __init__(self) -> None:
        self.has_output = False
        self._chunks: list[Any] = []
        self._reasoning_details: dict[object, Json] = {}
        self._choice_fields: Json = {}

    def add(self, chunk: Any) -> Json:
        """Take a chunk from LiteLLM, and return its delta."""
        self._chunks.append(chunk)
        choices = objects(chunk.model_dump(exclude_none=True).get("choices"))
        choice = choices[0] if choices else {}
        self._choice_fields |= mapping(choice.get("provider_specific_fields"))

        delta = mapping(choice.get("delta"))
        self.has_output |= any(delta.get(name) for name in _OUTPUT_FIELDS)
        for piece in objects(delta.get("reasoning_details")):
            self._add_reasoning_detail(piece)
        return delta

    def _add_reasoning_detail(self, piece: Json) -> None:
        """OpenRouter streams its signed reasoning in pieces, which LiteLLM does not join."""
        key = (piece.get("type"), piece.get("index"), piece.get("id"))
        detail = self._reasoning_details.setdefault(key, {})
        for name, value in without_nulls(piece).items():
            if name in ("text", "summary"):
                value = detail.get(name, "") + value
            detail[name] = value

    def join(self, opened: Any, request: Json) -> Json:
        # LiteLLM makes up a normal ending for an HTTP 200 that held an error, a web page or nothing.
        if not self.has_output and not getattr(opened, "received_any_finish_reason", True):
            raise CallError(TRANSIENT, "The provider's stream ended without a reply.")

        built = load_litellm().stream_chunk_builder(self._chunks, messages=request["messages"])
        completion: Json = built.model_dump(exclude_none=True) if built else {}
        for choice in objects(completion.get("choices"))[:1]:
            choice["provider_specific_fields"] = self._choice_fields
            if self._reasoning_details:
                choice["message"]["reasoning_details"] = list(self._reasoning_details.values())
        return completion | {"usage": _reported_usage(opened.chunks, mapping(completion.get("usage")))}


def _reported_usage(chunks: list[Any], joined: Json) -> Json:
    """The provider's own counts. When LiteLLM joins a stream, it makes up missing ones and drops others."""
    usages = [chunk.usage.model_dump(exclude_none=True) for chunk in chunks if getattr(chunk, "usage", None)]
    if not usages:
        return {}

    last = usages[-1]
    usage = last | without_keys(joined, "total_tokens", "cost")  # Some providers report each count only once.
    if "completion_tokens_details" not in last:
        usage.pop("completion_tokens_details", None)
    return usage


def _reply(model: Model, request: Json, completion: Json, sent: SentRequest) -> Reply:
    if not completion.get("choices"):
        raise CallError(TRANSIENT, "The provider's reply was empty.")

    message: Json = completion["choices"][0]["message"]
    if details := mapping(message.get("provider_specific_fields")).pop("reasoning_details", None):
        message["reasoning_details"] = details  # OpenRouter reads them back only from here.

    usage = usage_of(model, request, message, mapping(completion.get("usage")))
    return Reply(completion, usage, sent.host, tuple(sent.missing_from(request | model.parameters)))


@contextmanager
def _classified(request: Json, key: str, sent: SentRequest) -> Generator[None]:
    """Turn any exception of LiteLLM's into a CallError, or into an InternalError if the provider had no part in it."""
    try:
        yield
    except CallError:
        raise
    except Exception as error:  # noqa: BLE001 - each provider's client has exceptions of its own
        if _RESULT_WITHOUT_CALL in str(error):
            raise CallError("refused", "The history has a tool result that answers no call.") from None
        details = f"{error} {getattr(error, 'body', '')} {getattr(error, 'code', '')}"[:10_000]
        status = getattr(error, "status_code", 500)
        logger.info("LiteLLM raised %s, with the status %s", type(error).__name__, status)
        fault = classify(status, details, str(request))
        crash = crash_behind(error, was_sent=sent.has_left, was_answered=sent.is_answered)
        if crash and fault == TRANSIENT:
            raise _crash_report(crash, key) from None

        message = _without_secrets(str(error), key)[:1000]
        if sent.host:
            message += f" (The call went to {sent.host}.)"
        raise CallError(fault, message, _retry_after(error, details)) from None


def _crash_report(crash: BaseException, key: str) -> InternalError:
    """Log the traceback, and return the cell's error."""
    logger.error(
        "A model call crashed:\n%s", _without_secrets("".join(traceback.format_exception(crash)), key)
    )
    raised = _without_secrets(f"{type(crash).__name__}: {crash}", key)[:500]
    return InternalError(
        f"The model call crashed in LiteLLM or pawbench-mcp, with {raised}. This is not a failure of the provider, "
        "so it was not retried. Check the model's parameters in config.toml. If they are right, it is a bug, and "
        "the worker's log has the traceback."
    )


def _retry_after(error: Exception, details: str) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or mapping(getattr(error, "headers", None))
    given = str(headers.get("retry-after", ""))
    with suppress(ValueError):
        return float(given)
    with suppress(ValueError):
        return parsedate_to_datetime(given).timestamp() - time.time()

    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", details)  # Gemini's way.
    return float(in_body[1]) if in_body else None


def _without_secrets(text: str, key: str) -> str:
    """Replace the values of secret variables by their names. Providers quote a key that they reject."""
    for name, value in os.environ.items():
        is_secret = value == key or re.search("KEY|TOKEN|SECRET|PASSWORD", name, re.IGNORECASE)
        if is_secret and len(value) >= 8:
            text = text.replace(value, f"[{name}]")
    return text
