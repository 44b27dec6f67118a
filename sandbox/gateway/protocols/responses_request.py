"""Translates a request in OpenAI's Responses protocol into the chat format.

Its tools become plain functions, which every provider takes. A tool in a `namespace` group becomes the function
`GROUP__NAME`. A `custom` tool, whose input is free text, becomes a function with the one argument `input`.
A `tool_search` that the harness runs becomes a function of that name.
"""

import json
from collections.abc import Iterator
from itertools import groupby

from pawbench_mcp.sandbox.gateway.chat import (
    NATIVE,
    Notes,
    arguments_of,
    attachments_of,
    function_tool,
    text_of,
    text_part,
    tool_call,
    tool_name,
)
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.repairs import acceptable_name
from pawbench_mcp.tasks.common.json_values import (
    Json,
    mapping,
    objects,
    only_keys,
    without_keys,
    without_nulls,
)

_TOOL_SEARCH = "tool_search"
CALL_TYPES = ("function_call", "custom_tool_call", "tool_search_call")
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
    "instructions",
    "input",
    "tools",
    "tool_choice",
    "max_output_tokens",
    "text",
    *NATIVE_PARAMETERS,
    "client_metadata",
    "background",
)
_STORED_STATE = ("previous_response_id", "conversation", "prompt", "background")
_DEFAULT_GROUP = "functions"
_TEXT_INPUT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}


def chat_request(body: Json, notes: Notes) -> Json:
    """Translate a request. Other parameters are copied, for the next stage to pass on or to name as dropped."""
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
    if calls := [_chat_call(item) for item in items if item.get("type") in CALL_TYPES]:
        message["tool_calls"] = calls
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(thoughts)
    return message


def is_run_by_harness(tool: Json) -> bool:
    if tool.get("type") == _TOOL_SEARCH:
        return tool.get("execution") == "client"
    return tool.get("type") in ("function", "custom")


def function_name(item: Json, group: object = None) -> str:
    """The name in the chat format of a tool, or of the tool that an item calls."""
    if item.get("type") in (_TOOL_SEARCH, "tool_search_call"):
        return _TOOL_SEARCH

    name = str(item.get("name") or "")
    group = group or item.get("namespace")
    if not group or group == _DEFAULT_GROUP:
        return name

    return acceptable_name(f"{str(group).removesuffix('__')}__{name}")


def call_item(call: Json, tools: list[Json]) -> Json:
    """Translate a call in the chat format into the item that the tool's own kind needs."""
    function = mapping(call.get("function"))
    origin: Json = {}
    for offered in tools:
        if mapping(offered.get("function")).get("name") == function.get("name"):
            origin = mapping(offered.get(NATIVE))
    tool = mapping(origin.get("tool"))

    item: Json = {"call_id": call.get("id")}
    if tool.get("type") == _TOOL_SEARCH:
        return item | {"type": "tool_search_call", "execution": "client", "arguments": arguments_of(call)}

    item["name"] = tool.get("name") or function.get("name") or ""
    if group := mapping(origin.get("group")).get("name"):
        item["namespace"] = group
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "input": _text_input(call)}
    return item | {"type": "function_call", "arguments": function.get("arguments") or "{}"}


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
        found = [
            tool["function"]["name"] for tool in _chat_tools(item.get("tools"), "") if "function" in tool
        ]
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
    tools = list(_chat_tools(body.get("tools"), "tools"))
    for item in items:
        if item["type"] in ("additional_tools", "tool_search_output"):
            tools += _chat_tools(item.get("tools"), item["type"])

    by_name: dict[str, Json] = {}
    for tool in tools:
        by_name.setdefault(tool_name(tool) or f"type {tool['type']}", tool)
    return list(by_name.values())


def _chat_tools(tools: object, source: str) -> Iterator[Json]:
    """Translate a list of tools. `source` is the field or the type of input item that held the list."""
    for tool in objects(tools):
        if tool.get("type") != "namespace":
            yield _chat_tool(tool, {}, source)
            continue
        group = {"name": tool.get("name"), "description": tool.get("description", "")}
        for member in objects(tool.get("tools")):
            yield _chat_tool(member, group, source)


def _chat_tool(tool: Json, group: Json, source: str) -> Json:
    if not is_run_by_harness(tool):  # The next stage drops it, and says so.
        return {"type": tool.get("type")}

    descriptions = [group.get("description"), tool.get("description")]
    parameters: Json = tool.get("parameters") or {"type": "object", "properties": {}}
    if tool["type"] == "custom":
        descriptions.append(_how_to_give_input(mapping(tool.get("format"))))
        parameters = _TEXT_INPUT

    description = "\n\n".join(str(text) for text in descriptions if text)
    translated = function_tool(function_name(tool, group.get("name")), description, parameters)
    if tool.get("strict"):
        translated["function"]["strict"] = True
    return translated | {NATIVE: {"tool": tool, "group": group, "source": source}}


def _how_to_give_input(text_format: Json) -> str:
    advice = "Here this tool is called as a function: put its free-form text in the argument `input`."
    if text_format.get("type") != "grammar":
        return advice
    return f"{advice} The text must follow this {text_format.get('syntax')} grammar:\n{text_format.get('definition')}"


def _chat_call(item: Json) -> Json:
    """Translate an item that calls a tool."""
    arguments = item.get("arguments")
    if item.get("type") == "custom_tool_call":
        arguments = {"input": item.get("input", "")}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments or {}, ensure_ascii=False)
    return tool_call(str(item.get("call_id") or ""), function_name(item), arguments)


def _text_input(call: Json) -> str:
    """The argument `input`. If the model wrote anything else, the tool gets that as it is, and can object."""
    text = arguments_of(call).get("input")
    if isinstance(text, str):
        return text
    return str(call["function"].get("arguments") or "")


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
