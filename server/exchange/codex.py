"""Reading Codex's own session log as a trace. A trial of Codex may have one and no ATIF trajectory."""

import json
from datetime import datetime

from pawbench_mcp.server.exchange.atif import TraceBuilder
from pawbench_mcp.server.exchange.external import ExternalModel
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, well_formed
from pawbench_mcp.tasks.model.trace import Role, Step, ToolCall

_ROLES: dict[str, Role] = {"developer": "system", "system": "system", "user": "user"}
_TOKEN_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cached_input_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
}


class _Line(ExternalModel):
    timestamp: datetime | None = None
    type: str
    payload: Json


def read_codex_session(name: str, content: bytes, builder: TraceBuilder) -> None:
    """Add a session's messages to the main thread. Lines that cannot be read give a warning."""
    builder.new_thread("main")
    unreadable = 0
    for text in filter(bytes.strip, content.splitlines()):
        try:
            line = _Line.model_validate(well_formed(json.loads(text)))
            if line.type == "response_item":
                _add_item(line.payload, builder.seconds_at(line.timestamp), builder.steps)
            elif line.payload.get("type") == "token_count":
                _count_tokens(mapping(line.payload.get("info")), builder.steps)
        except (ValueError, KeyError, RecursionError):
            unreadable += 1
    if unreadable:
        builder.warnings.append(f"{unreadable} lines of {name} cannot be read, and are not in the trace.")


def _add_item(item: Json, seconds: float, steps: list[Step]) -> None:
    kind = str(item.get("type"))
    if kind == "message" and item.get("role") != "assistant":
        role = _ROLES[str(item.get("role"))]
        steps.append(Step(role=role, text=_text(item.get("content")), seconds=seconds))
        return
    if kind.endswith("_call_output"):
        call_id = str(item.get("call_id", ""))
        steps.append(Step(role="tool", text=_text(item.get("output")), call_id=call_id, seconds=seconds))
        return

    if kind not in ("message", "reasoning") and not kind.endswith("_call"):
        return  # Codex's own bookkeeping, such as a snapshot for undo.

    # One reply of the model is logged as several items: its reasoning, its text and each call.
    reply = Step(role="assistant", seconds=seconds)
    if steps and steps[-1].role == "assistant":
        reply = steps.pop()
    if kind == "message":
        reply = reply.model_copy(update={"text": reply.text + _text(item.get("content"))})
    elif kind == "reasoning":
        reply = reply.model_copy(update={"reasoning": reply.reasoning + _text(item.get("summary"))})
    else:
        call = ToolCall(
            id=str(item.get("call_id", "")), name=str(item.get("name", kind)), arguments=_arguments(item)
        )
        reply = reply.model_copy(update={"tool_calls": (*reply.tool_calls, call)})
    steps.append(reply)


def _arguments(call: Json) -> Json:
    """A function's arguments are JSON text, a custom tool has plain `input`, and a built-in tool has an `action`."""
    if "arguments" not in call:
        return mapping(call.get("action")) or {"input": call.get("input", "")}
    try:
        return well_formed(mapping(json.loads(str(call["arguments"]))))
    except ValueError:
        return {"input": call["arguments"]}


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    texts: list[str] = []
    for part in objects(content):
        text = part.get("text")
        texts.append(text if isinstance(text, str) else f"[{part.get('type')}]")
    return "\n".join(texts)


def _count_tokens(info: Json, steps: list[Step]) -> None:
    """Give the latest reply its token counts, unless it has them. Codex repeats each count."""
    usage = mapping(info.get("last_token_usage"))
    for index in reversed(range(len(steps))):
        if steps[index].role == "assistant":
            counts = {ours: usage.get(theirs) or 0 for ours, theirs in _TOKEN_FIELDS.items()}
            if not steps[index].input_tokens:
                steps[index] = Step.model_validate(dict(steps[index]) | counts)
            return
