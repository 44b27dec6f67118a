"""Watches what LiteLLM really sends and receives.

It drops parameters that it thinks a model does not take, and it reports its own crashes as failed connections.
"""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects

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


@dataclass
class SentRequest:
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


def on_request(model: object, messages: object, kwargs: Json) -> None:
    """LiteLLM calls this just before it sends a request."""
    if sent := _watching.get():
        sent.record(kwargs)


def on_response(kwargs: Json, **_others: object) -> None:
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
