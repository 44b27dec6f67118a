"""OpenAI's chat completions protocol."""

import secrets
import time
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import Notes, Reply, calls_in
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.protocols.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.model.llm import Model


class OpenAIChat(Dialect):
    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        super().__init__(body, notes, headers)
        self._envelope: Json = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": body.get("model") or "",
        }
        self._has_begun = False

    def request(self, model: Model) -> Json:
        return self._body

    def reply(self, reply: Reply) -> Json:
        return reply.completion | {"usage": _usage(reply)}

    def events(self, event: Json | Reply) -> Iterator[bytes]:
        if not isinstance(event, Reply):
            yield self._chunk(event)
            return

        for index, call in enumerate(calls_in(event.message)):
            yield self._chunk({"tool_calls": [call | {"index": index}]})
        yield self._chunk({}, event.finish_reason or "stop")
        if mapping(self._body.get("stream_options")).get("include_usage"):
            yield server_sent_event(self._envelope | {"choices": [], "usage": _usage(event)})
        yield b"data: [DONE]\n\n"

    def error(self, error: CallError) -> Json:
        return openai_error(error)

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        if not self._has_begun:
            self._has_begun = True
            delta = {"role": "assistant", **delta}
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return server_sent_event(self._envelope | {"choices": [choice]})


def openai_error(error: CallError) -> Json:
    code = "context_length_exceeded" if error.fault == "too_long" else None
    kind = "server_error" if error.is_temporary else "invalid_request_error"
    return {"error": {"type": kind, "code": code, "message": str(error)}}


def _usage(reply: Reply) -> Json:
    """Harnesses shorten their history by these counts, so they get estimates where the provider gave none."""
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
