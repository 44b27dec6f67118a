"""OpenAI's chat format, in which the gateway holds every exchange, whichever protocol it arrived in."""

import json
from typing import cast

from ...tasks.common.json_values import Json, mapping, objects, well_formed

MAX_DEPTH = 50
"""A trace with arguments nested much deeper could not be read back."""

# LiteLLM takes its settings, such as where to send the key, as arguments beside these. So a caller
# may give only what shapes the answer.
_PARAMETERS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed", "response_format"),
    *("presence_penalty", "frequency_penalty", "reasoning_effort", "thinking"),
)
_TOOL_PARAMETERS = ("tool_choice", "parallel_tool_calls")


def forwardable(request: Json) -> Json:
    """What may go on to the provider: nothing that would reach the network or the host on the caller's behalf."""
    tools = [tool for tool in objects(request.get("tools")) if tool.get("type") == "function"]
    names = _PARAMETERS + _TOOL_PARAMETERS if tools else _PARAMETERS
    forwarded = {name: request[name] for name in names if request.get(name) is not None}

    forwarded["messages"] = [
        message | {"content": [_inline(part) for part in objects(message["content"])]}
        if isinstance(message.get("content"), list)
        else message
        for message in objects(request["messages"])
    ]
    return forwarded | {"tools": tools} if tools else forwarded


def _inline(part: Json) -> Json:
    if part.get("type") == "text" or image_url(part).startswith("data:"):
        return part
    if part.get("type") == "file" and str(data := mapping(part.get("file")).get("file_data")).startswith(
        "data:"
    ):
        return {"type": "file", "file": {"file_data": data, "filename": part["file"].get("filename", "file")}}
    return {
        "type": "text",
        "text": f"[a part of type {part.get('type')} was left out: only inline data is sent]",
    }


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(part.get("text", "")) for part in objects(content) if part.get("type") == "text")


def image_url(part: Json) -> str:
    image = part.get("image_url") if part.get("type") == "image_url" else ""
    return image if isinstance(image, str) else str(mapping(image).get("url", ""))


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def arguments_of(call: Json) -> Json:
    """A tool call's arguments as an object. What the model wrote is kept under `raw` if it is not one."""
    written = mapping(call.get("function")).get("arguments") or "{}"
    try:
        parsed = json.loads(written, parse_constant=str) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        parsed = None
    is_usable = isinstance(parsed, dict) and _is_shallow(mapping(cast(object, parsed)), MAX_DEPTH)
    return well_formed(cast(Json, parsed) if is_usable else {"raw": written})


def _is_shallow(value: object, depth: int) -> bool:
    inner = cast(list[object], value) if isinstance(value, list) else mapping(value).values()
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in inner)
