"""Repairs tool calls, and the reasoning that goes with them, on their way to the provider and back.

Each harness repairs some of these faults itself and not others, so the same model would score differently in each.
"""

import hashlib
import json
import re
from collections import defaultdict
from copy import deepcopy

from pawbench_mcp.sandbox.gateway.chat import (
    NATIVE,
    REASONING_FIELDS,
    arguments_of,
    calls_in,
    plain_id,
    text_of,
    tool_name,
)
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects

MAX_NAME_LENGTH = 64
"""Providers refuse a tool with a longer name."""
_CALL_FIELD = "provider_specific_fields"
"""Gemini's signature is kept here, in the tool call."""


class CallIds:
    """Gives each tool call in a cell its own id. Some servers repeat ids, and some harnesses then lose results."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def make_unique(self, reply: Json) -> None:
        """Change the ids in a message that the model wrote, keeping their form: `call_0` becomes `call_1`."""
        native_items = objects(mapping(reply.get(NATIVE)).get("items"))
        native_calls = [item for item in native_items if "call_id" in item]

        for position, call in enumerate(calls_in(reply)):
            call["id"] = self._unused(str(call.get("id") or "call_0"))
            if position < len(native_calls):
                native_calls[position]["call_id"] = call["id"]

    def _unused(self, call_id: str) -> str:
        stem, number = call_id.rstrip("0123456789"), len(self._taken)
        while plain_id(call_id) in self._taken:
            call_id = f"{stem}{number}"
            number += 1
        self._taken.add(plain_id(call_id))
        return call_id


class ToolNames:
    """Gives one request's tools names that every provider takes, and a reply's calls the harness's names again."""

    def __init__(self, request: Json) -> None:
        self._sent: dict[str, str] = {}
        if NATIVE in request:  # The harness was written for this provider.
            return

        names = [tool_name(tool) for tool in objects(request.get("tools"))]
        for message in request["messages"]:
            names += map(tool_name, calls_in(message))
        taken = {name for name in names if name == acceptable_name(name)}
        for name in dict.fromkeys(names):
            sent = acceptable_name(name)
            if sent != name:
                self._sent[name] = _with_hash(sent, name) if sent in taken else sent
                taken.add(self._sent[name])

    def for_provider(self, request: Json) -> Json:
        if not self._sent:
            return request

        messages: list[Json] = []
        for message in request["messages"]:
            if calls := calls_in(message):
                message = message | {"tool_calls": [self._renamed(call) for call in calls]}
            if message.get("role") == "tool" and str(message.get("name")) in self._sent:
                message = message | {"name": self._sent[message["name"]]}
            messages.append(message)

        request = request | {"messages": messages}
        if "tools" in request:
            request["tools"] = [self._renamed(tool) for tool in request["tools"]]
        if mapping(request.get("tool_choice")):
            request["tool_choice"] = self._renamed(request["tool_choice"])
        return request

    def restore(self, reply: Json) -> None:
        """Change the names in a message that the model wrote."""
        own_names = {sent: name for name, sent in self._sent.items()}
        for call in calls_in(reply):
            if tool_name(call) in own_names:
                call["function"]["name"] = own_names[tool_name(call)]

    def _renamed(self, item: Json) -> Json:
        if "function" not in item or tool_name(item) not in self._sent:
            return item
        return item | {"function": mapping(item["function"]) | {"name": self._sent[tool_name(item)]}}


class ReasoningMemory:
    """Keeps the model's reasoning between tool turns, and puts it back.

    Providers want their reasoning back with the tool calls that it led to: signed, encrypted or as plain text.
    A harness that speaks another protocol has no place to keep it.
    """

    def __init__(self) -> None:
        self._replies: list[Json] = []
        self._numbers_by_key = defaultdict[str, list[int]](list)

    def remember(self, reply: Json) -> None:
        """Keep a message that the model wrote."""
        for key in _keys(reply):
            self._numbers_by_key[key].append(len(self._replies))
        self._replies.append(deepcopy(reply))

    def restore(self, request: Json) -> Json:
        """Give each remembered message in the request the reasoning that the model wrote with it."""
        used: set[int] = set()
        messages: list[Json] = []
        for message in request["messages"]:
            number = self._find(message, used)
            if number is None:
                messages.append(message)
            else:
                used.add(number)
                messages.append(_with_reasoning(message, self._replies[number]))
        return request | {"messages": messages}

    def _find(self, message: Json, used: set[int]) -> int | None:
        if message.get("role") != "assistant":
            return None
        for key in _keys(message):
            for number in self._numbers_by_key.get(key, ()):
                if number not in used:
                    return number
        return None


def acceptable_name(name: str) -> str:
    """A tool's name within the strictest provider's rules. A name that already is comes back unchanged."""
    plain = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if not re.match("[a-zA-Z_]", plain):
        plain = f"_{plain}"
    return plain if len(plain) <= MAX_NAME_LENGTH else _with_hash(plain, name)


def with_valid_arguments(request: Json) -> Json:
    """Wrap an earlier call's broken arguments in a JSON object. Some providers refuse a history that holds them."""
    messages: list[Json] = []
    for message in request["messages"]:
        if calls := calls_in(message):
            message = message | {"tool_calls": [_with_valid_arguments(call) for call in calls]}
        messages.append(message)
    return request | {"messages": messages}


def _with_valid_arguments(call: Json) -> Json:
    function, parsed = mapping(call.get("function")), arguments_of(call)
    written = function.get("arguments")
    if written and isinstance(written, str) and parsed != {"raw": written}:
        return call
    return call | {"function": function | {"arguments": json.dumps(parsed, ensure_ascii=False)}}


def _with_hash(plain: str, name: str) -> str:
    """Keep both ends of the name, since an MCP tool's name starts with its server's."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    half = (MAX_NAME_LENGTH - len(digest) - 2) // 2
    if len(plain) <= 2 * half:
        return f"{plain}_{digest}"
    return f"{plain[:half]}_{digest}_{plain[-half:]}"


def _keys(message: Json) -> list[str]:
    """The ways to recognise a reply, best first. Some models reuse ids, and harnesses rewrite ids and arguments."""
    calls = calls_in(message)
    if not calls:
        # A final answer needs no reasoning. But a signed one that does come back must be exact.
        if message.get("thinking_blocks"):
            return [f"text {text_of(message.get('content')).strip()}"]
        return []

    by_id = f"id {plain_id(calls[0].get('id'))}"
    by_content = json.dumps([tool_name(calls[0]), arguments_of(calls[0])], sort_keys=True)
    return [f"{by_id} {by_content}", by_id, by_content]


def _with_reasoning(message: Json, original: Json) -> Json:
    restored = dict(message)
    for name in REASONING_FIELDS:
        if original.get(name):
            restored[name] = deepcopy(original[name])
    if calls := calls_in(message):
        for position, issued in enumerate(original["tool_calls"][: len(calls)]):
            if issued.get(_CALL_FIELD):
                calls[position] = calls[position] | {_CALL_FIELD: issued[_CALL_FIELD]}
        restored["tool_calls"] = calls
    return restored
