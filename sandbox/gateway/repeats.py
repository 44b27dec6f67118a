"""Points out a failing tool call that a model keeps making, in any harness."""

import json
import re
from collections import Counter

from pawbench_mcp.sandbox.gateway.chat import arguments_of, text_of, text_part
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, without_keys

_FAILURE = re.compile(
    r"""exit(ed)?[ _](with[ ])?(code|status)\W{0,3}-?[1-9]
      | ^\W{0,3}(tool_use_)?error\b | "(success|ok)":[ ]?false | "error":[ ]?"[^"]
      | command[ ]not[ ]found | no[ ]such[ ]file | permission[ ]denied | ^Traceback[ ]\(""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ABOUT_THE_CALL = ("description", "justification")
"""Arguments that only explain a call, and that a model words anew each time."""


def point_out_repeats(request: Json) -> Json:
    """Add a reminder to the result of each call that has failed before, and has not worked since.

    The reminders follow from the history alone, so each request repeats them exactly, and the prompt cache holds.
    """
    calls: dict[str, tuple[str, str]] = {}
    failures = Counter[tuple[str, str]]()
    messages: list[Json] = []
    for message in request["messages"]:
        for call in objects(message.get("tool_calls")):
            calls[str(call.get("id"))] = _identity(call)

        if message.get("role") == "tool" and (identity := calls.get(str(message.get("tool_call_id")))):
            if _has_failed(message):
                failures[identity] += 1
            else:
                failures[identity] = 0
            if failures[identity] > 1:
                message = with_text(message, _reminder(identity[0], failures[identity]))
        messages.append(message)
    return request | {"messages": messages}


def with_text(message: Json, text: str) -> Json:
    """Copy a message, with a paragraph added at its end."""
    content = message.get("content")
    if isinstance(content, list):
        return message | {"content": [*objects(message["content"]), text_part(text)]}
    if content:
        text = f"{content}\n\n{text}"
    return message | {"content": text}


def _identity(call: Json) -> tuple[str, str]:
    arguments = without_keys(arguments_of(call), *_ABOUT_THE_CALL)
    return str(mapping(call.get("function")).get("name")), json.dumps(arguments, sort_keys=True)


def _has_failed(result: Json) -> bool:
    return bool(result.get("is_error") or _FAILURE.search(text_of(result.get("content"))))


def _reminder(tool: str, count: int) -> str:
    return (
        f"[This same {tool} call has now failed {count} times. Do not repeat it. "
        "Read the error, and try something different.]"
    )
