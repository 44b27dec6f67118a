"""Translates a request in OpenAI's Responses protocol into the chat format."""

from collections.abc import Iterator
from itertools import groupby

from pawbench_mcp.sandbox.gateway.chat import NATIVE, attachments_of, text_of, text_part
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.notes import Notes
from pawbench_mcp.sandbox.gateway.responses.tools import CALL_TYPES, chat_call, chat_tools, function_name
from pawbench_mcp.tasks.common.json_values import (
    Json,
    mapping,
    objects,
    only_keys,
    without_keys,
    without_nulls,
)

RESULT_TYPES = ("function_call_output", "custom_tool_call_output", "tool_search_output")
NATIVE_PARAMETERS = (
    "reasoning",
    "include",
    "store",
    "truncation",
    "prompt_cache_key",
    "prompt_cache_retention",
)
"""These are sent as they are to a provider that speaks this protocol."""
LITE_HEADER = "x-openai-internal-codex-responses-lite"
"""Codex sends this with a request whose tools are in its input."""
OWN_ID_MARK = "_gateway"
"""This is in the id of each item that the gateway has made."""

_TRANSLATED = (
    *("instructions", "input", "tools", "tool_choice", "max_output_tokens", "text"),
    *(*NATIVE_PARAMETERS, "client_metadata", "background"),
)
_STORED_STATE = ("previous_response_id", "conversation", "prompt", "background")


def chat_request(body: Json, notes: Notes) -> Json:
    """Parameters that need no translation are copied, for the next stage to pass on or to name as dropped."""
    items = _items(body.get("input"))
    _refuse_stored_state(body, items)

    messages: list[Json] = []
    if body.get("instructions"):
        messages.append({"role": "system", "content": str(body["instructions"])})
    for is_from_model, run in groupby(items, key=_is_from_model):
        if is_from_model:
            messages.append(assistant_message(list(run)))
        else:
            messages += _input_messages(list(run), notes)

    text = mapping(body.get("text"))
    parameters = only_keys(without_nulls(body), NATIVE_PARAMETERS)
    return {
        **without_keys(body, *_TRANSLATED),
        "messages": messages,
        "tools": _tools(body, items),
        "tool_choice": _tool_choice(body.get("tool_choice"), notes),
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": mapping(body.get("reasoning")).get("effort"),
        "verbosity": text.get("verbosity"),
        "response_format": _response_format(mapping(text.get("format"))),
        NATIVE: {"protocol": "responses", "parameters": parameters},
    }


def assistant_message(items: list[Json]) -> Json:
    """Join the items of one reply into a message."""
    texts: list[str] = []
    thoughts: list[str] = []
    for item in items:
        if item.get("type") == "message":
            texts.append(text_of(_parts(item.get("content"))))
        elif item.get("type") == "reasoning":
            parts = objects(item.get("content")) or objects(item.get("summary"))
            thoughts += [str(part.get("text", "")) for part in parts]

    text = "\n\n".join(filter(None, texts))
    message: Json = {"role": "assistant", "content": text or None, NATIVE: {"items": items}}
    if calls := [chat_call(item) for item in items if item.get("type") in CALL_TYPES]:
        message["tool_calls"] = calls
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(thoughts)
    return message


def _items(given: object) -> list[Json]:
    if isinstance(given, str):
        return [{"type": "message", "role": "user", "content": given}]
    return [item | {"type": str(item.get("type") or "message")} for item in objects(given)]


def _refuse_stored_state(body: Json, items: list[Json]) -> None:
    asked = [name for name in _STORED_STATE if body.get(name)]
    if any(item["type"] == "item_reference" for item in items):
        asked.append("item_reference")
    if asked:
        raise CallError(
            "refused",
            f"The gateway stores no responses, so it cannot serve {asked[0]}. Send the whole history in `input`.",
        )


def _is_from_model(item: Json) -> bool:
    if item["type"] == "message":
        return item.get("role") == "assistant"
    return item["type"] in ("reasoning", *CALL_TYPES)


def _input_messages(items: list[Json], notes: Notes) -> Iterator[Json]:
    """Yield the tool results first, since the chat format wants them straight after their calls."""
    for item in items:
        if item["type"] in RESULT_TYPES:
            yield _result(item)
    for item in items:
        if item["type"] == "message":
            role = item["role"] if item.get("role") in ("system", "developer") else "user"
            if parts := _parts(item.get("content")):
                yield {"role": role, "content": parts}
        elif item["type"] == "agent_message":  # One of Codex's agents writes to another.
            yield {"role": "user", "content": _parts(item.get("content")), NATIVE: item}
        elif item["type"] not in (*RESULT_TYPES, "additional_tools"):
            notes.add(
                f"An input item of type {item['type']!s:.60} was dropped, because the gateway does not pass it on."
            )


def _result(item: Json) -> Json:
    native: Json = {"type": item["type"]}
    if item["type"] == "tool_search_output":
        found = [tool["function"]["name"] for tool in chat_tools(item.get("tools"), "") if "function" in tool]
        native["tools"] = [{"name": name} for name in found]
        text = f"These tools can now be called: {', '.join(found)}" if found else "No tool was found."
        parts = [text_part(text)]
    else:
        parts = _parts(item.get("output"))

    content = parts if attachments_of({"content": parts}) else text_of(parts)
    call_id = str(item.get("call_id") or "")
    return {"role": "tool", "tool_call_id": call_id, "content": content, NATIVE: native}


def _parts(content: object) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(part) for part in objects(content)]


def _part(part: Json) -> Json:
    kind = part.get("type")
    if kind in ("input_text", "output_text", "text", "refusal"):
        return text_part(str(part.get("text") or part.get("refusal") or ""))
    if kind == "encrypted_content":  # Only OpenAI encrypts it. From any other model it is plain text.
        return text_part(str(part.get("encrypted_content") or ""))
    if kind == "input_image":
        image = {"url": str(part.get("image_url") or "")}
        if part.get("detail") in ("low", "high"):
            image["detail"] = part["detail"]
        return {"type": "image_url", "image_url": image, NATIVE: {"detail": part.get("detail")}}
    if kind == "input_file":
        return {"type": "file", "file": only_keys(part, ("file_data", "filename"))}
    return {"type": kind}  # The next stage replaces this with a note.


def _tools(body: Json, items: list[Json]) -> list[Json]:
    """The tools of the request, then those that its input adds. Each name is kept once."""
    tools = list(chat_tools(body.get("tools"), "tools"))
    for item in items:
        if item["type"] in ("additional_tools", "tool_search_output"):
            tools += chat_tools(item.get("tools"), item["type"])

    by_name: dict[str, Json] = {}
    for tool in tools:
        by_name.setdefault(mapping(tool.get("function")).get("name") or f"type {tool['type']}", tool)
    return list(by_name.values())


def _tool_choice(choice: object, notes: Notes) -> object:
    named = mapping(choice)
    if not named:
        return choice if isinstance(choice, str) else None
    if named.get("type") in ("function", "custom"):
        return {"type": "function", "function": {"name": function_name(named)}}
    notes.dropped(["tool_choice"], f"the gateway does not pass on the type {named.get('type')!s:.60}")
    return None


def _response_format(text_format: Json) -> Json | None:
    if text_format.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": without_keys(text_format, "type")}
    if text_format.get("type") == "json_object":
        return {"type": "json_object"}
    return None
