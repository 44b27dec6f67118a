"""Anthropic's Messages API: replies, signed thinking and the prompt cache. Its rules are in `anthropic_rules`."""

import json

from tests.support.model import KEY

from .anthropic_rules import blocks, check_request, prompt_blocks, signature, thinking_type
from .prompts import chat_call, chat_message, chat_tool, image_part, prefixes, text_part
from .replies import Raw, event, halves
from .server import Simulator

LOOKBACK_BLOCKS = 20

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def anthropic_error(status, message, headers=None):
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return Raw(status, {"type": "error", "error": error, "request_id": "req_simulated"}, headers or {})


class Anthropic(Simulator):
    route = "anthropic"
    base_path = ""
    models = ("claude-sonnet-4-5", "claude-haiku-4-5", "claude-sonnet-4-6")
    parameters = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    call_prefix = "toolu_"

    def error(self, status, message):
        return anthropic_error(status, message)

    def unknown_model(self, model):
        return self.error(404, f"model: {model}")

    def too_long(self, tokens):
        return self.error(400, f"prompt is too long: {tokens} tokens > {self.context_tokens} maximum")

    def check_access(self, path, headers, request):
        self.require(path.partition("?")[0] == "/v1/messages", "path", "Not found", 404)
        self.require(headers.get("x-api-key") == KEY, "key", "invalid x-api-key", 401)
        self.require("anthropic-version" in headers, "version", "anthropic-version: header is required")
        return request["model"]

    def check(self, model, request):
        check_request(self.require, model, request)

    def thinks(self, model, request):
        return thinking_type(request) != "disabled"

    def reasoning_items(self, reply):
        return [(reply.reasoning, signature(reply.reasoning))]

    def as_chat(self, request):
        messages = []
        if request.get("system"):
            messages.append(chat_message("system", _chat_parts(request["system"])))
        for message in request["messages"]:
            messages.extend(_chat_messages(message))
        tools = request.get("tools", [])
        return messages, [
            chat_tool(tool["name"], tool.get("description"), tool.get("input_schema")) for tool in tools
        ]

    def use_cache(self, model, request, chat):
        """Write a prefix only at a mark, and read one only at a mark or within 20 blocks before it."""
        prompt = prompt_blocks(request)
        marks = [index for index, block in enumerate(prompt) if block.get("cache_control")]
        if request.get("cache_control"):
            marks.append(len(prompt) - 1)
        found = prefixes(model, [{**block, "cache_control": None} for block in prompt])

        read = 0
        for mark in marks:
            for digest, tokens in found[max(0, mark + 1 - LOOKBACK_BLOCKS) : mark + 1]:
                if digest in self.cache:
                    read = max(read, tokens)
        written = 0
        for mark in marks:
            digest, tokens = found[mark]
            if tokens >= self.min_cached_tokens:
                self.cache.add(digest)
                written = max(written, tokens - read)
        return found[-1][1], read, written

    def whole(self, reply, request):
        content = []
        if reply.reasoning:
            content.append(
                {"type": "thinking", "thinking": reply.reasoning, "signature": signature(reply.reasoning)}
            )
        if reply.text:
            content.append(text_part(reply.text))
        for call in reply.calls:
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
            )

        message = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "model": reply.model}
        message |= {"content": content, "stop_reason": _STOP_REASONS[reply.finish], "stop_sequence": None}
        if reply.has_usage:
            message["usage"] = {
                "input_tokens": reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens,
                "cache_creation_input_tokens": reply.cache_write_tokens,
                "cache_read_input_tokens": reply.cache_read_tokens,
                "output_tokens": reply.output_tokens,
            }
        return message

    def events(self, reply, request):
        message = self.whole(reply, request)
        start = {**message, "content": [], "stop_reason": None}
        end = {"delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}}
        if reply.has_usage:
            start["usage"] = {**message["usage"], "output_tokens": 1}
            end["usage"] = message["usage"]

        yield _event("message_start", message=start)
        yield _event("ping")
        for index, block in enumerate(message["content"]):
            empty, deltas = _in_pieces(block)
            yield _event("content_block_start", index=index, content_block=empty)
            for delta in deltas:
                yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", **end)
        yield _event("message_stop")


def _event(kind, **fields):
    return event({"type": kind, **fields}, kind)


def _in_pieces(block):
    if block["type"] == "text":
        return text_part(""), [{"type": "text_delta", "text": piece} for piece in halves(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    pieces = ["", *halves(json.dumps(block["input"]))]
    return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]


def _chat_parts(content):
    found = []
    for block in blocks(content):
        if block["type"] == "text":
            found.append(text_part(block["text"]))
        elif block["type"] == "image":
            source = block["source"]
            found.append(
                image_part(
                    source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
                )
            )
        elif block["type"] == "document":
            found.append({"type": "file", "file": block["source"]})
    return found


def _chat_messages(message):
    calls = []
    reasoning = []
    for block in blocks(message["content"]):
        if block["type"] == "tool_result":
            yield chat_message(
                "tool", _chat_parts(block.get("content", [])), tool_call_id=block["tool_use_id"]
            )
        elif block["type"] == "tool_use":
            calls.append(chat_call(block["id"], block["name"], json.dumps(block["input"])))
        elif block["type"] == "thinking":
            reasoning.append((block.get("thinking"), block.get("signature")))

    content = _chat_parts(message["content"])
    if message["role"] == "assistant":
        yield chat_message("assistant", content, tool_calls=calls, returned_reasoning=reasoning)
    elif content:
        yield chat_message(message["role"], content)
