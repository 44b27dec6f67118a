"""Translates a request in Anthropic's messages protocol into the chat format."""

import json
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import (
    ATTACHED_BELOW,
    attachments_of,
    image_part,
    parts_of,
    text_of,
    text_part,
)
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, only_keys, without_keys

_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TRANSLATED = ("system", "messages", "tools", "tool_choice", "stop_sequences")


def chat_request(body: Json) -> Json:
    """Parameters that need no translation are copied, for the next stage to pass on or to name as dropped."""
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
        message: Json = {
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": text,
            **_caching(block),
        }
        if block.get("is_error"):
            message["is_error"] = True
        yield message

    if parts := attachments + _parts(blocks):
        yield {"role": "user", "content": parts}


def _assistant(blocks: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks) or None}

    if calls := [_call(block) for block in blocks if block.get("type") == "tool_use"]:
        message["tool_calls"] = calls

    thoughts = [block for block in blocks if block.get("type") in ("thinking", "redacted_thinking")]
    if reasoning := "".join(str(block.get("thinking", "")) for block in thoughts):
        message["reasoning_content"] = reasoning
    if signed := [block for block in thoughts if block.get("signature") or block.get("data")]:
        message["thinking_blocks"] = signed
    return message


def _call(block: Json) -> Json:
    function = {"name": block.get("name"), "arguments": json.dumps(block.get("input", {}))}
    return {"id": block.get("id"), "type": "function", "function": function}


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # The provider itself would run it, so the next stage drops it.
        return {"type": tool.get("name")}

    function = {
        "name": tool.get("name"),
        "description": tool.get("description", ""),
        "parameters": tool["input_schema"],
    }
    if "strict" in tool:
        function["strict"] = tool["strict"]
    return {"type": "function", "function": function, **_caching(tool)}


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
