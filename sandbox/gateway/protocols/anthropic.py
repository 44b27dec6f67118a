"""Anthropic's messages protocol, served from any provider."""

import json
import secrets
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import (
    ATTACHED_BELOW,
    Notes,
    Reply,
    arguments_of,
    attachments_of,
    calls_in,
    function_tool,
    image_part,
    parts_of,
    text_of,
    text_part,
    tool_call,
)
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.protocols.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, only_keys, without_keys
from pawbench_mcp.tasks.model.llm import Model

_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TRANSLATED = ("system", "messages", "tools", "tool_choice", "stop_sequences")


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
        return self._require_content(_chat_request(self._body))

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
            usage = {"input_tokens": 0, "output_tokens": 0}
            empty: Json = {"content": [], "stop_reason": None, "usage": usage}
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


def _chat_request(body: Json) -> Json:
    """Translate a request. Other parameters are copied, for the next stage to pass on or to name as dropped."""
    messages: list[Json] = []
    if body.get("system"):
        messages.append({"role": "system", "content": _parts(parts_of(body["system"]))})
    for message in objects(body["messages"]):
        blocks = parts_of(message.get("content"))
        if message.get("role") == "assistant":
            messages.append(_assistant(blocks))
        else:
            messages += _user(blocks)

    return {
        **without_keys(body, *_TRANSLATED),
        "messages": messages,
        "tools": [_tool(tool) for tool in objects(body.get("tools"))],
        "stop": body.get("stop_sequences"),
        **_tool_choice(mapping(body.get("tool_choice"))),
    }


def _parts(blocks: list[Json]) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        if block.get("type") == "text":
            parts.append(text_part(block.get("text", "")) | _caching(block))
        elif block.get("type") == "image":
            parts.append(image_part(_data_url(block)) | _caching(block))
        elif block.get("type") == "document":
            parts += _document(block)
        elif block.get("type") != "tool_result":
            parts.append({"type": block.get("type")})  # The next stage replaces this with a note.
    return parts


def _data_url(block: Json) -> str:
    source = mapping(block.get("source"))
    if "data" not in source:
        return ""
    return f"data:{source.get('media_type')};base64,{source['data']}"


def _document(block: Json) -> list[Json]:
    source = mapping(block.get("source"))
    about = [text_part(str(block[name])) for name in ("title", "context") if block.get(name)]
    if source.get("type") == "text":
        return [*about, text_part(str(source.get("data", ""))) | _caching(block)]
    if source.get("type") == "content":
        return about + _parts(parts_of(source.get("content")))
    return [*about, {"type": "file", "file": {"file_data": _data_url(block), "filename": "document.pdf"}}]


def _user(blocks: list[Json]) -> Iterator[Json]:
    """Yield the tool results, and then a user message with their images and with the other blocks.

    A system entry among the messages is read as the user's too, since many providers allow only a leading one.
    """
    attachments: list[Json] = []
    for block in blocks:
        if block.get("type") != "tool_result":
            continue
        result = _parts(parts_of(block.get("content")))
        attached = attachments_of({"content": result})
        attachments += attached

        text = text_of(result)
        if attached and not text:
            text = ATTACHED_BELOW
        message: Json = {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": text}
        message |= _caching(block)
        if block.get("is_error"):
            message["is_error"] = True
        yield message

    if parts := attachments + _parts(blocks):
        yield {"role": "user", "content": parts}


def _assistant(blocks: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks) or None}

    for block in blocks:
        if block.get("type") == "tool_use":
            call = tool_call(block.get("id"), block.get("name"), json.dumps(block.get("input", {})))
            message.setdefault("tool_calls", []).append(call)

    thoughts = [block for block in blocks if block.get("type") in ("thinking", "redacted_thinking")]
    if reasoning := "".join(str(block.get("thinking", "")) for block in thoughts):
        message["reasoning_content"] = reasoning
    if signed := [block for block in thoughts if block.get("signature") or block.get("data")]:
        message["thinking_blocks"] = signed
    return message


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # The provider itself would run it, so the next stage drops it.
        return {"type": tool.get("name")}

    translated = function_tool(tool.get("name"), tool.get("description", ""), tool["input_schema"])
    translated["function"] |= only_keys(tool, ["strict"])
    return translated | _caching(tool)


def _tool_choice(choice: Json) -> Json:
    parameters: Json = {
        "tool_choice": _TOOL_CHOICES.get(str(choice.get("type"))),
        "parallel_tool_calls": None,
    }
    if choice.get("type") == "tool":
        parameters["tool_choice"] = {"type": "function", "function": {"name": choice.get("name")}}
    if choice.get("disable_parallel_tool_use"):
        parameters["parallel_tool_calls"] = False
    return parameters


def _caching(block: Json) -> Json:
    return only_keys(block, ["cache_control"])


def _event(kind: str, **fields: object) -> bytes:
    return server_sent_event({"type": kind, **fields}, kind)


def _tool_uses(reply: Reply) -> list[Json]:
    uses: list[Json] = []
    for call in calls_in(reply.message):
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
