"""Imports LiteLLM, which takes seconds, and sets it up to fetch nothing and to hide no failure.

LiteLLM drops parameters that it thinks a model does not take, and it reports its own crashes as failed connections.
So `SentRequest` watches what it really sends and receives.
"""

import json
import logging
import os
import re
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.common.start_up import collector_paused

_SETTINGS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # Otherwise the import downloads a price table.
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",  # Otherwise the first call to Claude downloads a file.
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads the .env of any folder above.
}
_FAILED_FINISH = re.compile(
    "error|abort|cancel|timeout|insufficient|missing|malformed|(unexpected|too_many)_tool_call", re.IGNORECASE
)

_OUTPUT_LIMIT = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_THINKING = ("thinking", "thinking_config", "think", "reasoning", "reasoning_effort", "effort")
# The names under which providers take a parameter, other than its own.
_TRANSLATIONS = {
    "max_tokens": _OUTPUT_LIMIT,
    "max_completion_tokens": _OUTPUT_LIMIT,
    "stop": ("stop_sequences",),
    "thinking": _THINKING,
    "reasoning_effort": _THINKING,
    "response_format": ("format", "output_format", "response_mime_type"),
    "frequency_penalty": ("repeat_penalty",),
    "tool_choice": ("tool_config",),
    "parallel_tool_calls": ("disable_parallel_tool_use",),
}
_DEFAULTS = {"tool_choice": "auto", "parallel_tool_calls": True}
_CONTENT = ("messages", "input", "contents", "system", "tools")
_REPLY_FIELDS = ("choices", "content", "candidates", "output")


@cache
def load_litellm() -> Any:
    os.environ.update(_SETTINGS)
    with collector_paused():
        litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its errors may quote a key.

    # The simpler `logger_fn` argument is lost on the way to OpenAI's Responses API.
    observer = import_module("litellm.integrations.custom_logger").CustomLogger()
    observer.log_pre_api_call = _on_request
    observer.log_post_api_call = _on_response
    litellm.input_callback = [observer]

    helpers = vars(import_module("litellm.litellm_core_utils.core_helpers"))
    helpers["_FINISH_REASON_MAP"] = _FinishReasons(helpers.get("_FINISH_REASON_MAP", {}))
    return litellm


@dataclass
class SentRequest:
    """What LiteLLM has sent and received in one call."""

    host: str = ""
    has_left: bool = False
    """Whether LiteLLM got as far as sending the request."""
    has_begun_reply: bool = False
    """Whether a stream has had any output."""
    response: object = None
    """The provider's body, as LiteLLM reports it."""
    _names: set[str] = field(default_factory=set[str])

    @property
    def is_answered(self) -> bool:
        """Whether the provider sent a reply, and not just any HTTP 200."""
        if self.has_begun_reply:
            return True
        try:
            body = json.loads(self.response) if isinstance(self.response, str) else self.response
        except (ValueError, RecursionError):
            return False
        return any(objects(mapping(body).get(name)) for name in _REPLY_FIELDS)

    def watch(self) -> None:
        """Record the next request that LiteLLM makes from this task."""
        _watching.set(self)

    def record(self, details: Json) -> None:
        self.has_left = True
        sent = mapping(details.get("additional_args"))
        self.host = urlsplit(str(sent.get("api_base") or "")).netloc.rpartition("@")[2] or self.host
        body = sent.get("complete_input_dict")
        self._names = _names_in(json.loads(body) if isinstance(body, str) else body)

    def missing_from(self, request: Json) -> list[str]:
        """The request's parameters that were not sent, under any name."""
        if not self._names:
            return []
        missing: list[str] = []
        for name in SHAPING_PARAMETERS:
            is_asked_for = name in request and request[name] != _DEFAULTS.get(name)
            spellings = map(_folded, [name, *_TRANSLATIONS.get(name, ())])
            if is_asked_for and self._names.isdisjoint(spellings):
                missing.append(name)
        return missing


_watching = ContextVar[SentRequest | None]("watching", default=None)


def _on_request(model: object, messages: object, kwargs: Json) -> None:
    """LiteLLM calls this just before it sends a request."""
    if sent := _watching.get():
        sent.record(kwargs)


def _on_response(kwargs: Json, **_others: object) -> None:
    """LiteLLM calls this when a response has come."""
    if sent := _watching.get():
        sent.response = kwargs.get("original_response")


def _names_in(body: object) -> set[str]:
    names: set[str] = set()
    for name, value in mapping(body).items():
        if name not in _CONTENT and value is not None:
            names |= {_folded(name), *_names_in(value)}
    return names


def _folded(name: str) -> str:
    """`top_p` and `topP` are one name."""
    return name.replace("_", "").lower()


class _FinishReasons(dict[str, str]):
    """LiteLLM's table of finish reasons takes a failure for `stop`, and on some routes keeps no trace of it."""

    def get(self, reason: str, default: Any = None, /) -> Any:
        if super().get(reason, "stop") == "stop" and _FAILED_FINISH.search(str(reason)):
            raise ValueError(f"The provider ended its reply with the finish reason '{reason}'.")
        return super().get(reason, default)
