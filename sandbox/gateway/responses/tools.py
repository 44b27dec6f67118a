"""The tools of OpenAI's Responses protocol as plain functions, which every provider takes.

A tool in a `namespace` group becomes the function `GROUP__NAME`. A `custom` tool, whose input is free text, becomes a
function with the one argument `input`. A `tool_search` that the harness runs becomes a function of that name.
"""

import json
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import NATIVE, arguments_of
from pawbench_mcp.sandbox.gateway.tool_calls import acceptable_name
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects

TOOL_SEARCH = "tool_search"
CALL_TYPES = ("function_call", "custom_tool_call", "tool_search_call")

_DEFAULT_GROUP = "functions"
_TEXT_INPUT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}


def is_run_by_harness(tool: Json) -> bool:
    if tool.get("type") == TOOL_SEARCH:
        return tool.get("execution") == "client"
    return tool.get("type") in ("function", "custom")


def function_name(item: Json, group: object = None) -> str:
    """The name in the chat format of a tool, or of the tool that an item calls."""
    if item.get("type") in (TOOL_SEARCH, "tool_search_call"):
        return TOOL_SEARCH

    name = str(item.get("name") or "")
    group = group or item.get("namespace")
    if not group or group == _DEFAULT_GROUP:
        return name

    return acceptable_name(f"{str(group).removesuffix('__')}__{name}")


def chat_tools(tools: object, source: str) -> Iterator[Json]:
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

    function: Json = {
        "name": function_name(tool, group.get("name")),
        "description": "\n\n".join(str(text) for text in descriptions if text),
        "parameters": parameters,
    }
    if tool.get("strict"):
        function["strict"] = True
    return {
        "type": "function",
        "function": function,
        NATIVE: {"tool": tool, "group": group, "source": source},
    }


def _how_to_give_input(text_format: Json) -> str:
    advice = "Here this tool is called as a function: put its free-form text in the argument `input`."
    if text_format.get("type") != "grammar":
        return advice
    return f"{advice} The text must follow this {text_format.get('syntax')} grammar:\n{text_format.get('definition')}"


def chat_call(item: Json) -> Json:
    """Translate an item that calls a tool."""
    arguments = item.get("arguments")
    if item.get("type") == "custom_tool_call":
        arguments = {"input": item.get("input", "")}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments or {}, ensure_ascii=False)

    function = {"name": function_name(item), "arguments": arguments}
    return {"id": str(item.get("call_id") or ""), "type": "function", "function": function}


def call_item(call: Json, tools: list[Json]) -> Json:
    """Translate a call in the chat format into the item that the tool's own kind needs."""
    function = mapping(call.get("function"))
    origin: Json = {}
    for offered in tools:
        if mapping(offered.get("function")).get("name") == function.get("name"):
            origin = mapping(offered.get(NATIVE))
    tool = mapping(origin.get("tool"))

    item: Json = {"call_id": call.get("id")}
    if tool.get("type") == TOOL_SEARCH:
        return item | {"type": "tool_search_call", "execution": "client", "arguments": arguments_of(call)}

    item["name"] = tool.get("name") or function.get("name") or ""
    if group := mapping(origin.get("group")).get("name"):
        item["namespace"] = group
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "input": _text_input(call)}
    return item | {"type": "function_call", "arguments": function.get("arguments") or "{}"}


def _text_input(call: Json) -> str:
    """The argument `input`. If the model wrote anything else, the tool gets that as it is, and can object."""
    text = arguments_of(call).get("input")
    if isinstance(text, str):
        return text
    return str(call["function"].get("arguments") or "")
