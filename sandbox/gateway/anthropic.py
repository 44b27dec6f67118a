"""Anthropic's messages protocol, served from any provider."""

import json
import secrets
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.anthropic_request import chat_request
from pawbench_mcp.sandbox.gateway.chat import arguments_of
from pawbench_mcp.sandbox.gateway.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.notes import Notes
from pawbench_mcp.sandbox.gateway.provider import Reply
from pawbench_mcp.tasks.common.json_values import Json, objects
from pawbench_mcp.tasks.model.llm import Model


class AnthropicMessages(Dialect):
    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        super().__init__(body, notes, headers)
        self._envelope = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "stop_sequence": None,
        }
        self._has_begun = False
        self._index = -1
        self._open_block = ""

    def request(self, model: Model) -> Json:
        return self._require_content(chat_request(self._body))

    def reply(self, reply: Reply) -> Json:
        content = objects(reply.message.get("thinking_blocks"))
        if not content and (reasoning := reply.message.get("reasoning_content")):
            content.append({"type": "thinking", "thinking": reasoning, "signature": ""})
        if text := reply.message.get("content"):
            content.append({"type": "text", "text": text})
        content += _tool_uses(reply)
        return self._envelope | {
            "content": content,
            "stop_reason": _stop_reason(reply),
            "usage": _usage(reply),
        }

    def events(self, event: Json | Reply) -> Iterator[bytes]:
        if not self._has_begun:
            self._has_begun = True
            empty: Json = {
                "content": [],
                "stop_reason": None,
                "usage": {"input_tokens": 0, "output_tokens": 0},
            }
            yield _event("message_start", message=self._envelope | empty)

        if isinstance(event, Reply):
            yield from self._end(event)
        else:
            yield from list(self._delta(event)) or [_event("ping")]

    def error(self, error: CallError) -> Json:
        message = f"prompt is too long: {error}" if error.fault == "too_long" else str(error)
        kind = "api_error" if error.is_temporary else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _delta(self, delta: Json) -> Iterator[bytes]:
        thinking = {"type": "thinking", "thinking": "", "signature": ""}
        if reasoning := delta.get("reasoning_content"):
            yield from self._add(thinking, type="thinking_delta", thinking=reasoning)

        for thought in objects(delta.get("thinking_blocks")):
            if thought.get("signature"):
                yield from self._add(thinking, type="signature_delta", signature=thought["signature"])
                yield from self._close()
            elif thought.get("type") == "redacted_thinking":
                yield from self._open(thought)
                yield from self._close()

        if text := delta.get("content"):
            yield from self._add({"type": "text", "text": ""}, type="text_delta", text=text)

    def _end(self, reply: Reply) -> Iterator[bytes]:
        for use in _tool_uses(reply):
            yield from self._close()
            yield from self._add(
                use | {"input": {}}, type="input_json_delta", partial_json=json.dumps(use["input"])
            )
        yield from self._close()

        ending = {"stop_reason": _stop_reason(reply), "stop_sequence": None}
        yield _event("message_delta", delta=ending, usage=_usage(reply))
        yield _event("message_stop")

    def _add(self, block: Json, **delta: object) -> Iterator[bytes]:
        if self._open_block != block["type"]:
            yield from self._open(block)
        yield _event("content_block_delta", index=self._index, delta=delta)

    def _open(self, block: Json) -> Iterator[bytes]:
        yield from self._close()
        self._index += 1
        self._open_block = block["type"]
        yield _event("content_block_start", index=self._index, content_block=block)

    def _close(self) -> Iterator[bytes]:
        if self._open_block:
            self._open_block = ""
            yield _event("content_block_stop", index=self._index)


def _event(kind: str, **fields: object) -> bytes:
    return server_sent_event({"type": kind, **fields}, kind)


def _tool_uses(reply: Reply) -> list[Json]:
    uses: list[Json] = []
    for call in objects(reply.message.get("tool_calls")):
        name = call["function"].get("name")
        uses.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments_of(call)})
    return uses


def _stop_reason(reply: Reply) -> str:
    if reply.is_cut_off:
        return "max_tokens"
    return "tool_use" if reply.message.get("tool_calls") else "end_turn"


def _usage(reply: Reply) -> Json:
    """In this protocol, `input_tokens` leaves out the tokens that were read from the cache."""
    usage = reply.usage
    cached = usage.cached_tokens or 0
    counts = {"input_tokens": usage.input_tokens - cached, "output_tokens": usage.output_tokens}
    if cached:
        counts["cache_read_input_tokens"] = cached
    return counts
