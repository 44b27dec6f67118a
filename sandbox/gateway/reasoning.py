"""Keeps the model's reasoning between tool turns.

Providers want their reasoning back with the tool calls that it led to: signed, encrypted or as plain text. A harness
that speaks another protocol has no place to keep it. So the gateway remembers it, and puts it back.
"""

import json
from collections import defaultdict
from copy import deepcopy

from pawbench_mcp.sandbox.gateway.chat import REASONING_FIELDS, arguments_of, plain_id, text_of
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects

_CALL_FIELD = "provider_specific_fields"
"""Gemini's signature is kept here, in the tool call."""


class ReasoningMemory:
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


def _keys(message: Json) -> list[str]:
    """The ways to recognise a reply, best first. Some models reuse ids, and harnesses rewrite ids and arguments."""
    calls = objects(message.get("tool_calls"))
    if not calls:
        # A final answer needs no reasoning. But a signed one that does come back must be exact.
        if message.get("thinking_blocks"):
            return [f"text {text_of(message.get('content')).strip()}"]
        return []

    by_id = f"id {plain_id(calls[0].get('id'))}"
    by_content = json.dumps(
        [mapping(calls[0].get("function")).get("name"), arguments_of(calls[0])], sort_keys=True
    )
    return [f"{by_id} {by_content}", by_id, by_content]


def _with_reasoning(message: Json, original: Json) -> Json:
    restored = dict(message)
    for name in REASONING_FIELDS:
        if original.get(name):
            restored[name] = deepcopy(original[name])
    if calls := objects(message.get("tool_calls")):
        for position, issued in enumerate(original["tool_calls"][: len(calls)]):
            if issued.get(_CALL_FIELD):
                calls[position] = calls[position] | {_CALL_FIELD: issued[_CALL_FIELD]}
        restored["tool_calls"] = calls
    return restored
