"""An Anthropic messages request, as a chat request."""

import json
from collections.abc import Iterator

from ...tasks.common.json_values import Json, mapping, objects
from .chat import image_part, text_of

_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def chat_request(body: Json) -> Json:
    messages = [{"role": "system", "content": _parts(_blocks(body["system"]))}] if body.get("system") else []
    for message in objects(body["messages"]):
        blocks = _blocks(message.get("content"))
        messages += [_assistant(blocks)] if message.get("role") == "assistant" else _user(blocks)

    return {
        "messages": messages,
        "tools": [_tool(tool) for tool in objects(body.get("tools")) if "input_schema" in tool],
        "stop": body.get("stop_sequences"),
        **{name: body.get(name) for name in ("max_tokens", "temperature", "top_p", "thinking")},
        **_tool_choice(mapping(body.get("tool_choice"))),
    }


def _blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _parts(blocks: list[Json]) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        source = mapping(block.get("source"))
        data_url = f"data:{source.get('media_type')};base64,{source.get('data')}" if "data" in source else ""

        if block.get("type") == "text":
            parts.append({"type": "text", "text": block.get("text", ""), **_caching(block)})
        elif block.get("type") == "image":
            parts.append(image_part(data_url) | _caching(block))
        elif block.get("type") == "document":
            parts.append({"type": "file", "file": {"file_data": data_url, "filename": "document.pdf"}})
    return parts


def _user(blocks: list[Json]) -> Iterator[Json]:
    """Tool results come first. Chat providers take images only from the user, so theirs follow in a message.

    A system entry among the messages is read as the user's too, since many providers allow only a leading one.
    """
    attachments: list[Json] = []
    for block in blocks:
        if block.get("type") == "tool_result":
            result = _parts(_blocks(block.get("content")))
            attached = [part for part in result if part["type"] != "text"]
            attachments += attached
            text = text_of(result) or ("The result is attached below." if attached else "")
            yield {
                "role": "tool",
                "tool_call_id": block.get("tool_use_id"),
                "content": text,
                **_caching(block),
            }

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
    function = {
        "name": tool.get("name"),
        "description": tool.get("description", ""),
        "parameters": tool["input_schema"],
    }
    return {"type": "function", "function": function}


def _tool_choice(choice: Json) -> Json:
    named = {"type": "function", "function": {"name": choice.get("name")}}
    return {
        "tool_choice": named if choice.get("type") == "tool" else _TOOL_CHOICES.get(str(choice.get("type"))),
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
    }


def _caching(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if "cache_control" in block else {}


def without_cache_marks(request: Json) -> Json:
    """They save money with Claude. LiteLLM passes them on to other endpoints too, and some refuse them."""
    for message in request["messages"]:
        for marked in [message, *objects(message["content"])]:
            marked.pop("cache_control", None)
    return request
