"""OpenAI's chat format. The gateway holds every exchange in it, whichever protocol the harness speaks."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.tasks.common.json_values import (
    Json,
    as_list,
    mapping,
    objects,
    only_keys,
    well_formed,
    without_keys,
    without_nulls,
)
from pawbench_mcp.tasks.model.usage import Usage

MAX_NOTES = 20
MAX_DEPTH = 50
"""A trace with arguments nested much deeper could not be read back."""

# LiteLLM takes its own settings, such as where to send the key, as arguments beside these.
# So a caller may give only the parameters that shape the answer.
STANDARD_PARAMETERS = (
    "temperature",
    "top_p",
    "max_tokens",
    "max_completion_tokens",
    "stop",
    "seed",
    "response_format",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "reasoning_effort",
    "verbosity",
)
EXTENSION_PARAMETERS = (
    "thinking",
    "enable_thinking",
    "thinking_budget",
    "preserve_thinking",
    "reasoning",
    "output_config",
    "top_k",
    "min_p",
    "repetition_penalty",
    "chat_template_kwargs",
)
"""Only some providers know these."""
TOOL_PARAMETERS = ("tool_choice", "parallel_tool_calls")
SHAPING_PARAMETERS = STANDARD_PARAMETERS + EXTENSION_PARAMETERS + TOOL_PARAMETERS

NATIVE = "native"
"""The field in which a dialect keeps a request, a tool or a message as the harness wrote it: its native form.

The chat format cannot hold all of that. The field is read only for a provider that speaks the harness's protocol,
which the request's own field names.
"""

ATTACHED_BELOW = "The result is attached below."
"""The text of a tool's result that had only images or files, which have been moved to the next message."""

REASONING_FIELDS = ("reasoning_content", "thinking_blocks", "reasoning_items", "reasoning_details")
# LiteLLM fetches the URLs in some other fields, such as `images`.
_MESSAGE_FIELDS = (
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "is_error",
    "cache_control",
    "reasoning",
    *REASONING_FIELDS,
    "provider_specific_fields",
    NATIVE,
)

# These do not affect the answer, so leaving them out is not worth a note.
_BOOKKEEPING = (
    "model",
    "stream",
    "stream_options",
    "metadata",
    "user",
    "store",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
)


class Notes(list[str]):
    """What the gateway dropped or changed, for the cell's warnings. Each sentence is kept once."""

    def add(self, sentence: str) -> None:
        if sentence in self:
            return
        if len(self) < MAX_NOTES:
            self.append(sentence)
        elif len(self) == MAX_NOTES:
            self.append("There were more changes than are listed here.")

    def dropped(self, parameters: Iterable[str], why: str) -> None:
        for name in parameters:
            self.add(f"The parameter {name[:60]} was dropped, because {why}.")


@dataclass(frozen=True)
class Reply:
    completion: Json
    usage: Usage
    host: str = ""
    """The host that was called."""
    dropped: tuple[str, ...] = ()
    """The parameters that LiteLLM did not send."""

    @property
    def message(self) -> Json:
        return self.completion["choices"][0]["message"]

    @property
    def finish_reason(self) -> str:
        return self.completion["choices"][0].get("finish_reason", "")

    @property
    def is_cut_off(self) -> bool:
        """Whether the reply reached the limit on its length."""
        return self.finish_reason == "length"

    def check_filter(self) -> None:
        """Raise CallError if the provider's filter blocked the reply, or blocked the request in place of one."""
        if self.finish_reason != "content_filter":
            return
        if "block_reason" in mapping(self.completion["choices"][0].get("provider_specific_fields")):
            raise CallError("content_filter", "The provider blocked the prompt.")
        raise CallError("bad_output", "The provider's content filter blocked the model's reply.")


def forwardable(request: Json, notes: Notes) -> Json:
    """The part of a request that may go to the provider: nothing that would reach the network or the host."""
    given = without_nulls(request)
    forwarded = only_keys(given, (*STANDARD_PARAMETERS, *EXTENSION_PARAMETERS, NATIVE))
    forwarded["messages"] = [_message(message, notes) for message in objects(given["messages"])]

    if tools := _function_tools(objects(given.get("tools")), notes):
        forwarded["tools"] = tools
        forwarded |= only_keys(given, TOOL_PARAMETERS)

    unknown = without_keys(given, "messages", "tools", NATIVE, *SHAPING_PARAMETERS, *_BOOKKEEPING)
    notes.dropped(unknown, "the gateway does not pass it on")
    return forwarded


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def parts_of(content: object) -> list[Json]:
    """A message's content as a list of parts, even if it is a plain string."""
    return [text_part(content)] if isinstance(content, str) else objects(content)


def content_of(text: str, attachments: list[Json]) -> str | list[Json]:
    """A message's content. It is a plain string if that can hold it."""
    return [text_part(text), *attachments] if attachments else text


def attachments_of(message: Json) -> list[Json]:
    """The images and files in a message."""
    return [part for part in objects(message.get("content")) if part.get("type") != "text"]


def calls_in(message: Json) -> list[Json]:
    """The tool calls in a message."""
    return objects(message.get("tool_calls"))


def tool_call(call_id: object, name: object, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_tool(name: object, description: object, parameters: object) -> Json:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def tool_name(item: Json) -> str:
    """The name in a tool, a call or a `tool_choice`."""
    return str(mapping(item.get("function")).get("name") or "")


def plain_id(call_id: object) -> str:
    """A tool call's id without its punctuation, which some harnesses remove."""
    return re.sub(r"[^a-zA-Z0-9]", "", str(call_id))


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(part.get("text", "")) for part in objects(content) if part.get("type") == "text")


def image_url(part: Json) -> str:
    if part.get("type") != "image_url":
        return ""
    image = part.get("image_url")
    return image if isinstance(image, str) else str(mapping(image).get("url", ""))


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def arguments_of(call: Json) -> Json:
    """Parse a tool call's arguments. If they are not a JSON object, return the model's text under the key `raw`."""
    written = mapping(call.get("function")).get("arguments") or "{}"
    try:
        parsed = json.loads(written, parse_constant=str) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, dict) and _is_shallow(cast(Json, parsed), MAX_DEPTH):
        return well_formed(cast(Json, parsed))
    return well_formed({"raw": written})


def _function_tools(tools: list[Json], notes: Notes) -> list[Json]:
    """Keep only the function of each tool. LiteLLM can read any other field as a tool of the provider's."""
    functions: list[Json] = []
    for tool in tools:
        if tool.get("type") != "function":
            notes.add(
                f"The tool {tool.get('type')!s:.60} was dropped, because the provider itself would run it."
            )
        elif not tool_name(tool):
            notes.add("A tool was dropped, because its function has no name.")
        else:
            functions.append(_only(tool, ("type", "function", "cache_control", NATIVE), "tool", notes))
    return functions


def _message(message: Json, notes: Notes) -> Json:
    message = _only(message, _MESSAGE_FIELDS, "message", notes)
    content: object = message.get("content")
    if content is None or isinstance(content, str):
        return message

    parts: list[Json] = []
    for part in as_list(content):
        if isinstance(part, str):
            parts.append(text_part(part))
        else:
            parts.append(_inline(mapping(part), notes))
    return message | {"content": parts}


def _only(fields: Json, allowed: tuple[str, ...], owner: str, notes: Notes) -> Json:
    kept: Json = {}
    for name, value in fields.items():
        if name in allowed:
            kept[name] = value
        elif value:
            notes.add(
                f"The field {name:.60} of a {owner} was dropped, because the gateway does not pass it on."
            )
    return kept


def _inline(part: Json, notes: Notes) -> Json:
    if part.get("type") == "text" or image_url(part).startswith("data:"):
        return part

    file = mapping(part.get("file"))
    if part.get("type") == "file" and str(file.get("file_data")).startswith("data:"):
        return {
            "type": "file",
            "file": {"file_data": file["file_data"], "filename": file.get("filename", "file")},
        }

    notes.add(
        f"A message part of type {part.get('type')!s:.60} was left out, because only inline data is sent."
    )
    return text_part(f"[a part of type {part.get('type')} was left out: only inline data is sent]")


def _is_shallow(value: object, depth: int) -> bool:
    inner = cast(list[object], value) if isinstance(value, list) else mapping(value).values()
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in inner)
