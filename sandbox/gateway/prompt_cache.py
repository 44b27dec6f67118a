"""Claude caches a prompt only up to a mark. The gateway sets the marks, so that every harness gets the cache."""

from pawbench_mcp.tasks.common.json_values import Json, objects, without_keys

MARK = "cache_control"
MAX_MARKS = 4


def with_marks(request: Json) -> Json:
    """Mark the system prompt and the last message, beside any marks that the harness has set."""
    messages: list[Json] = list(request["messages"])
    free = MAX_MARKS - sum(map(_count_marks, [request, *messages, *request.get("tools", ())]))

    positions: list[int] = []
    if MARK not in request:  # A mark on the request covers the last message.
        positions.append(len(messages) - 1)
    if messages[0].get("role") in ("system", "developer"):
        positions.append(0)
    for position in positions:
        if free > 0 and messages[position].get("content") and not _count_marks(messages[position]):
            messages[position] = _marked(messages[position])
            free -= 1
    return request | {"messages": messages}


def without_marks(request: Json) -> Json:
    """Remove every mark. LiteLLM would pass them on to other providers, and some refuse them."""
    unmarked = _unmarked(request) | {"messages": [_unmarked(message) for message in request["messages"]]}
    if "tools" in request:
        unmarked["tools"] = [_unmarked(tool) for tool in request["tools"]]
    return unmarked


def _count_marks(item: Json) -> int:
    return sum(MARK in part for part in [item, *objects(item.get("content"))])


def _marked(message: Json) -> Json:
    mark = {MARK: {"type": "ephemeral"}}
    parts = objects(message["content"])
    if message.get("role") == "tool" or not parts:
        return message | mark
    return message | {"content": [*parts[:-1], parts[-1] | mark]}


def _unmarked(item: Json) -> Json:
    copy = without_keys(item, MARK)
    if isinstance(copy.get("content"), list):
        copy["content"] = [_unmarked(part) for part in objects(copy["content"])]
    return copy
