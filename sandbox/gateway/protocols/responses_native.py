"""A call from a harness that speaks the Responses protocol to a provider that speaks it too.

LiteLLM's translation from the chat format has no place for tool groups, tools in the input or a harness's own tool
search. So the request is rebuilt here, from the chat request and the native forms in it. A harness can write anything
in those forms, so only the kinds of tool, item and part that make the provider fetch or run nothing are taken.
"""

from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import NATIVE, calls_in, image_url, parts_of, text_of
from pawbench_mcp.sandbox.gateway.failures import TRANSIENT, CallError
from pawbench_mcp.sandbox.gateway.protocols.responses_request import (
    CALL_TYPES,
    LITE_HEADER,
    NATIVE_PARAMETERS,
    OWN_ID_MARK,
    RESULT_TYPES,
    assistant_message,
    call_item,
    is_run_by_harness,
)
from pawbench_mcp.tasks.common.json_values import (
    Json,
    mapping,
    objects,
    only_keys,
    without_keys,
    without_nulls,
)

_TRANSLATED = (
    "messages",
    "tools",
    "tool_choice",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
    "verbosity",
    "response_format",
    NATIVE,
)
_REPLY_TYPES = ("message", "reasoning", *CALL_TYPES)
_TEXT_PARTS = ("input_text", "output_text", "refusal", "summary_text", "reasoning_text", "encrypted_content")


def responses_arguments(arguments: Json) -> Json:
    """Turn the arguments of LiteLLM's `acompletion` into those of its `aresponses`."""
    native = mapping(arguments[NATIVE])
    own = only_keys(mapping(native.get("parameters")), NATIVE_PARAMETERS)
    tools = objects(arguments.get("tools"))
    messages: list[Json] = arguments["messages"]

    translated = own | without_keys(arguments, *_TRANSLATED)
    first, *rest = messages
    if rest and first.get("role") == "system" and isinstance(first.get("content"), str):
        translated["instructions"] = first["content"]
        messages = rest
    if native.get("is_lite"):
        translated["extra_headers"] = {LITE_HEADER: "true", **mapping(arguments.get("extra_headers"))}

    items: list[Json] = []
    for message in messages:
        items += _items(message, tools)
    if added := _tools_listed_in("additional_tools", tools):
        items.insert(0, {"type": "additional_tools", "role": "developer", "tools": added})

    translated |= {
        "model": arguments["model"].replace("/responses/", "/", 1),
        "input": items,
        # LiteLLM edits `input`, as by removing a custom call's group. This replaces its version.
        "extra_body": {"input": items, **mapping(arguments.get("extra_body"))},
        "tools": _tools_listed_in("tools", tools) or None,
        "tool_choice": _tool_choice(arguments.get("tool_choice"), tools),
        "max_output_tokens": arguments.get("max_completion_tokens") or arguments.get("max_tokens"),
        "reasoning": _reasoning(mapping(own.get("reasoning")), arguments.get("reasoning_effort")),
        "text": _text(arguments),
    }
    return without_nulls(translated)


def chat_completion(response: Json) -> Json:
    """Translate the provider's response. Its items are kept as they are, in the message's native form."""
    if response.get("status") not in ("completed", "incomplete"):
        raise CallError(TRANSIENT, "The provider's response ended without a reply.")

    items = objects(response.get("output"))
    message = assistant_message(items)
    if reasoning := [item for item in items if item.get("type") == "reasoning"]:
        message["reasoning_items"] = reasoning

    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    if response["status"] == "incomplete":
        is_filtered = mapping(response.get("incomplete_details")).get("reason") == "content_filter"
        finish_reason = "content_filter" if is_filtered else "length"

    usage = mapping(response.get("usage"))
    return {
        "id": response.get("id"),
        "object": "chat.completion",
        "created": response.get("created_at"),
        "model": response.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": usage.get("input_tokens", 0),
            "completion_tokens": usage.get("output_tokens", 0),
            "prompt_tokens_details": mapping(usage.get("input_tokens_details")),
            "completion_tokens_details": mapping(usage.get("output_tokens_details")),
        },
    }


def _tools_listed_in(source: str, tools: list[Json]) -> list[Json]:
    """The tools that the harness listed in one place: in the field `tools`, or in an input item of that type."""
    return _tool_list([tool for tool in tools if mapping(tool.get(NATIVE)).get("source", "tools") == source])


def _tool_list(tools: list[Json]) -> list[Json]:
    """Give each tool its own form again, within its group."""
    listed: list[Json] = []
    groups: dict[str, Json] = {}
    for tool in tools:
        native = mapping(tool.get(NATIVE))
        definition = mapping(native.get("tool"))
        if not is_run_by_harness(definition):
            definition = {"strict": False, **tool["function"], "type": "function"}

        group = mapping(native.get("group"))
        if not group:
            listed.append(definition)
            continue
        name = str(group.get("name"))
        if name not in groups:
            description = group.get("description")
            groups[name] = {"type": "namespace", "name": name, "description": description, "tools": []}
            listed.append(groups[name])
        groups[name]["tools"].append(definition)
    return listed


def _items(message: Json, tools: list[Json]) -> Iterator[Json]:
    native = mapping(message.get(NATIVE))
    if message.get("role") == "assistant":
        yield from _reply_items(message, tools)
    elif message.get("role") == "tool":
        yield _result(message, tools)
    elif native.get("type") == "agent_message":
        yield _with_only_text(native)
    else:
        yield {"type": "message", "role": message.get("role"), "content": _parts(message.get("content"))}


def _reply_items(message: Json, tools: list[Json]) -> list[Json]:
    given = objects(mapping(message.get(NATIVE)).get("items"))
    if not given:
        if text := text_of(message.get("content")):
            content = [{"type": "output_text", "text": text}]
            given.append({"type": "message", "role": "assistant", "content": content})
        given += [call_item(call, tools) for call in calls_in(message)]

    remembered = objects(message.get("reasoning_items"))
    items = _without_unknown_ids(given, remembered)
    if all(item.get("type") != "reasoning" for item in items):
        items = remembered + items
    return [_with_only_text(item) for item in items if item.get("type") in _REPLY_TYPES]


def _without_unknown_ids(items: list[Json], remembered: list[Json]) -> list[Json]:
    """Remove the ids that the provider would look up in its store, unless it gave them to this cell.

    A reasoning item without `encrypted_content` is only such an id. The other items of its reply then lose their
    ids, since the provider takes those only with their reasoning. So do items that the gateway made.
    """
    known_ids = [item.get("id") for item in remembered]
    kept: list[Json] = []
    for item in items:
        if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("id") in known_ids:
            kept.append(item)

    is_gateways = any(OWN_ID_MARK in str(item.get("id")) for item in items)
    if len(kept) == len(items) and not is_gateways:
        return items
    for position, item in enumerate(kept):
        if item.get("type") != "reasoning":
            kept[position] = without_keys(item, "id")
    return kept


def _with_only_text(item: Json) -> Json:
    kept = without_nulls(item)
    for name in ("content", "summary"):
        if name in kept and not isinstance(kept[name], str):
            kept[name] = [part for part in objects(kept[name]) if part.get("type") in _TEXT_PARTS]
    return kept


def _result(message: Json, tools: list[Json]) -> Json:
    native = mapping(message.get(NATIVE))
    kind = native["type"] if native.get("type") in RESULT_TYPES else "function_call_output"
    item: Json = {"type": kind, "call_id": message.get("tool_call_id")}
    if kind == "tool_search_output":
        names = [found.get("name") for found in objects(native.get("tools"))]
        found = _tool_list([tool for tool in tools if tool["function"]["name"] in names])
        return item | {"execution": "client", "status": "completed", "tools": found}

    content = message.get("content") or ""
    return item | {"output": content if isinstance(content, str) else _parts(content)}


def _parts(content: object) -> list[Json]:
    parts: list[Json] = []
    for part in parts_of(content):
        if url := image_url(part):
            detail = mapping(part.get(NATIVE)).get("detail") or "auto"
            parts.append({"type": "input_image", "image_url": url, "detail": detail})
        elif part.get("type") == "file":
            parts.append({"type": "input_file", **part["file"]})
        else:
            parts.append({"type": "input_text", "text": part.get("text", "")})
    return parts


def _tool_choice(choice: object, tools: list[Json]) -> object:
    if not mapping(choice):
        return choice
    call = call_item(mapping(choice), tools)
    return {"type": "custom" if call["type"] == "custom_tool_call" else "function", "name": call.get("name")}


def _reasoning(own: Json, effort: object) -> Json | None:
    """The effort comes from the chat request, where an alias may have changed it."""
    reasoning = without_keys(own, "effort")
    if effort:
        reasoning |= mapping(effort) or {"effort": effort}
    return reasoning or None


def _text(arguments: Json) -> Json | None:
    text: Json = {}
    if "verbosity" in arguments:
        text["verbosity"] = arguments["verbosity"]
    if wanted := mapping(arguments.get("response_format")):
        text["format"] = {**mapping(wanted.get("json_schema")), "type": wanted.get("type")}
    return text or None
