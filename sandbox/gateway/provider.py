"""One call to a provider through LiteLLM, and what its failure means. No other module imports LiteLLM."""

import logging
import os
import re
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from importlib import import_module
from typing import Any, Literal

from anyio import to_thread

from ...tasks.common.json_values import Json, mapping, well_formed
from ...tasks.common.start_up import collector_paused
from .models import Model
from .spending import Usage

CALL_SECONDS = 600

Fault = Literal["passing", "setup", "not_found", "too_long", "refused"]
"""Worth another try; a wrong key; a wrong name; a request past the context window; any other bad request."""


class CallError(Exception):
    def __init__(self, fault: Fault, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.retry_after = retry_after


@dataclass(frozen=True)
class Reply:
    completion: Json
    usage: Usage

    @property
    def message(self) -> Json:
        return self.completion["choices"][0]["message"]


async def warm_up() -> None:
    """Load LiteLLM off the event loop, before any agent's clock starts."""
    await to_thread.run_sync(_litellm)


async def call(model: Model, request: Json, *, stream: bool) -> AsyncGenerator[Json | Reply]:
    """The chunks, if streaming, and then the whole reply. Raises CallError."""
    litellm = _litellm()
    arguments: Json = {"timeout": CALL_SECONDS, **request, **model.parameters, **model.connection()}
    arguments |= {"max_retries": 0, "drop_params": True}

    with _classified(arguments.get("api_key", "")):
        if stream:
            chunks: list[Any] = []
            opened = await litellm.acompletion(
                **arguments, stream=True, stream_options={"include_usage": True}
            )
            async with aclosing(opened):
                async for chunk in opened:
                    chunks.append(chunk)
                    yield chunk.model_dump(exclude_none=True)
            completion = litellm.stream_chunk_builder(chunks, messages=request["messages"])
        else:
            completion = await litellm.acompletion(**arguments)

        if not completion or not completion.choices:
            raise CallError("passing", "The provider's reply was empty.")
        reply = Reply(well_formed(completion.model_dump(exclude_none=True)), _usage(model, completion))
    yield reply


@cache
def _litellm() -> Any:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Else the import fetches a price table,
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # and loads the .env of any folder above.
    with collector_paused():
        litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its errors may quote a key.
    return litellm


def _usage(model: Model, completion: Any) -> Usage:
    tokens_in, tokens_out = completion.usage.prompt_tokens, completion.usage.completion_tokens
    cost: float | None = None

    if model.input_price is not None and model.output_price is not None:
        cost = (tokens_in * model.input_price + tokens_out * model.output_price) / 1e6
    elif model.is_priced:
        with suppress(Exception):  # LiteLLM raises a bare Exception for a price that it cannot work out.
            cost = sum(_litellm().cost_per_token(model=model.model, usage_object=completion.usage))
    return Usage(
        input_tokens=tokens_in, output_tokens=tokens_out, priced_usd=cost or 0, unpriced_calls=cost is None
    )


@contextmanager
def _classified(key: str) -> Generator[None]:
    try:
        yield
    except CallError:
        raise
    except Exception as error:  # noqa: BLE001 - each provider's client has exceptions of its own
        message = _without_secrets(str(error), key)[:1000]
        raise CallError(_fault(error), message, _retry_after(error)) from None


def _fault(error: Exception) -> Fault:
    status = getattr(error, "status_code", 500)
    if status in (401, 402) or "LLM Provider NOT provided" in str(error):
        return "setup"
    if status == 404:
        return "not_found"
    if status == 413 or isinstance(error, _litellm().ContextWindowExceededError):
        return "too_long"
    return "refused" if status in (400, 403, 422) else "passing"


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or mapping(getattr(error, "headers", None))
    given = str(headers.get("retry-after", ""))
    with suppress(ValueError):
        return float(given)
    with suppress(ValueError):
        return parsedate_to_datetime(given).timestamp() - time.time()
    return None


def _without_secrets(text: str, key: str) -> str:
    """Providers quote a key that they reject."""
    for name, value in os.environ.items():
        if len(value) >= 8 and (value == key or re.search("KEY|TOKEN|SECRET|PASSWORD", name, re.IGNORECASE)):
            text = text.replace(value, f"[{name}]")
    return text
