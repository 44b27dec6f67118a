"""Reading Codex's own log. A user may bring one, and a Harbor trial may have one and no ATIF trajectory."""

import json
from datetime import datetime

from pawbench_mcp.server.exchange.external import ExternalModel
from pawbench_mcp.server.exchange.logs.session import Session, read_records, text_of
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


def read_codex(name: str, content: bytes, session: Session) -> None:
    """Add a session's messages to the main thread."""
    builder = session.builder
    builder.new_thread("main")

    def add(record: Json) -> None:
        line = _Line.model_validate(record)
        if line.type == "response_item":
            _add_item(line.payload, builder.seconds_at(line.timestamp), builder.steps)
        elif line.type == "event_msg":
            _add_event(line.payload, session)
        elif line.type == "turn_context":
            session.model = session.model or str(line.payload.get("model") or "")
        elif line.type == "session_meta" and not session.id:
            session.id, session.folder = str(line.payload.get("id")), str(line.payload.get("cwd") or "")
            session.version = str(line.payload.get("cli_version") or "")
            session.commit = str(mapping(line.payload.get("git")).get("commit_hash") or "")

    read_records(name, content, add, builder)


def _add_event(event: Json, session: Session) -> None:
    """Events tell the user's own messages from those that Codex writes in that role."""
    kind, steps = event.get("type"), session.builder.steps
    item = mapping(event.get("item")) if kind == "item_completed" else {}
    if kind == "token_count":
        _count_tokens(mapping(event.get("info")), steps)
    elif kind == "user_message" or item.get("type") == "UserMessage":
        parts = objects(item.get("content"))
        text = str(event.get("message") or text_of([part for part in parts if "text" in part])).strip()
        has_pictures = (
            event.get("images") or event.get("local_images") or any("text" not in part for part in parts)
        )
        session.left_out["messages' images and attachments"] += bool(has_pictures)
        if steps and steps[-1].role == "user" and text in steps[-1].text:
            if steps[-1].is_users_message:  # Some releases write both kinds of event.
                return
            steps[-1] = steps[-1].model_copy(update={"is_users_message": True})
        session.messages += filter(None, [text])
    elif kind == "thread_rolled_back" and isinstance(count := event.get("num_turns"), int) and count > 0:
        session.left_out["messages that were taken back"] += len(session.messages[-count:])
        del session.messages[-count:]
    elif item.get("type") == "FileChange":
        for path, change in mapping(item.get("changes")).items():
            if path not in session.originals and mapping(change).get("type") == "add":
                session.created.add(path)
            session.originals[path] = None


def _add_item(item: Json, seconds: float, steps: list[Step]) -> None:
    kind = str(item.get("type"))
    if kind == "message" and item.get("role") != "assistant":
        role = _ROLES[str(item.get("role"))]
        steps.append(Step(role=role, text=text_of(item.get("content")), seconds=seconds))
        return
    if kind.endswith("_call_output"):
        call_id = str(item.get("call_id", ""))
        steps.append(Step(role="tool", text=text_of(item.get("output")), call_id=call_id, seconds=seconds))
        return

    if kind not in ("message", "reasoning") and not kind.endswith("_call"):
        return  # Codex's own bookkeeping, such as a snapshot for undo.

    # One reply of the model is logged as several items: its reasoning, its text and each call.
    reply = Step(role="assistant", seconds=seconds)
    if steps and steps[-1].role == "assistant":
        reply = steps.pop()
    if kind == "message":
        reply = reply.model_copy(update={"text": reply.text + text_of(item.get("content"))})
    elif kind == "reasoning":
        reply = reply.model_copy(update={"reasoning": reply.reasoning + text_of(item.get("summary"))})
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


def _count_tokens(info: Json, steps: list[Step]) -> None:
    """Give the latest reply its token counts, unless it has them. Codex repeats each count."""
    usage = mapping(info.get("last_token_usage"))
    for index in reversed(range(len(steps))):
        if steps[index].role == "assistant":
            counts = {ours: usage.get(theirs) or 0 for ours, theirs in _TOKEN_FIELDS.items()}
            if not steps[index].input_tokens:
                steps[index] = Step.model_validate(dict(steps[index]) | counts)
            return
