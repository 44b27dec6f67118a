"""Translates a request in Anthropic's messages protocol into the chat format."""

import json
from collections.abc import Iterator

from ...tasks.common.json_values import Json, mapping, objects
from .chat import attachments_of, image_part, text_of, text_part

_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TRANSLATED = ("system", "messages", "tools", "tool_choice", "stop_sequences")


def chat_request(body: Json) -> Json:
    """Parameters that need no translation are copied, for the next stage to pass on or to name as dropped."""
    messages: list[Json] = []
    if body.get("system"):
        messages.append({"role": "system", "content": _parts(_blocks(body["system"]))})
    for message in objects(body["messages"]):
        blocks = _blocks(message.get("content"))
        if message.get("role") == "assistant":
            messages.append(_assistant(blocks))
        else:
            messages += _user(blocks)

    return {
        **{name: value for name, value in body.items() if name not in _TRANSLATED},
        "messages": messages,
        "tools": [_tool(tool) for tool in objects(body.get("tools"))],
        "stop": body.get("stop_sequences"),
        **_tool_choice(mapping(body.get("tool_choice"))),
    }


def _blocks(content: object) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else objects(content)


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
    return f"data:{source.get('media_type')};base64,{source.get('data')}" if "data" in source else ""


def _document(block: Json) -> list[Json]:
    source = mapping(block.get("source"))
    about = [text_part(str(block[name])) for name in ("title", "context") if block.get(name)]
    if source.get("type") == "text":
        return [*about, text_part(str(source.get("data", ""))) | _caching(block)]
    if source.get("type") == "content":
        return about + _parts(_blocks(source.get("content")))
    return [*about, {"type": "file", "file": {"file_data": _data_url(block), "filename": "document.pdf"}}]


def _user(blocks: list[Json]) -> Iterator[Json]:
    """Yield the tool results, and then a user message with their images and with the other blocks.

    A system entry among the messages is read as the user's too, since many providers allow only a leading one.
    """
    attachments: list[Json] = []
    for block in blocks:
        if block.get("type") != "tool_result":
            continue
        result = _parts(_blocks(block.get("content")))
        attached = attachments_of({"content": result})
        attachments += attached

        text = text_of(result) or ("The result is attached below." if attached else "")
        message = {
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": text,
            **_caching(block),
        }
        yield message | {"is_error": True} if block.get("is_error") else message

    if parts := attachments + _parts(blocks):
        yield {"role": "user", "content": parts}


def _assistant(blocks: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks) or None}

    if calls := [block for block in blocks if block.get("type") == "tool_use"]:
        message["tool_calls"] = [
            {
                "id": call.get("id"),
                "type": "function",
                "function": {"name": call.get("name"), "arguments": json.dumps(call.get("input", {}))},
            }
            for call in calls
        ]

    thoughts = [block for block in blocks if block.get("type") in ("thinking", "redacted_thinking")]
    if reasoning := "".join(str(block.get("thinking", "")) for block in thoughts):
        message["reasoning_content"] = reasoning
    if signed := [block for block in thoughts if block.get("signature") or block.get("data")]:
        message["thinking_blocks"] = signed
    return message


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
    named = {"type": "function", "function": {"name": choice.get("name")}}
    return {
        "tool_choice": named if choice.get("type") == "tool" else _TOOL_CHOICES.get(str(choice.get("type"))),
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
    }


def _caching(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if "cache_control" in block else {}
