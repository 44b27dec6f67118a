"""A trace's steps and tools, as the page shows them."""

import hashlib
import json

from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.trace import MAIN, Step, ToolCall, Trace

SHORTEST_TEXT = 200
MAX_CALLS = 50

_COPIED_FIELDS = {
    *("role", "thread", "call_id", "turn", "retries"),
    *("is_cut_off", "is_users_message", "starts_session", "follows_compaction"),
}


def text_size(step: Step) -> int:
    return sum(map(len, _texts(step)))


def shown_step(trace: Trace, number: int, limit: int) -> Json:
    """Describe a step in about `limit` characters. Fields that are empty or have their default are left out."""
    step = trace.steps[number - 1]
    share = max(fair_share([len(text) for text in _texts(step)], limit), SHORTEST_TEXT // 2)
    fields: Json = {
        "text": shorten(step.text, share),
        "reasoning": shorten(step.reasoning, share),
        "calls": [_shown_call(call, share) for call in step.tool_calls[:MAX_CALLS]],
        "action": shorten(step.action, 400),
        "url": shorten(step.url, 400),
        "images": image_paths(number, step),
        "seconds": round(step.seconds, 1),
        "is_from_harness": _is_from_harness(step, trace),
        "is_shortened": len(step.tool_calls) > MAX_CALLS or any(len(text) > share for text in _texts(step)),
    }
    return {
        "step": number,
        "key": _key(step),
        **step.model_dump(include=_COPIED_FIELDS, exclude_defaults=True),
        **{name: value for name, value in fields.items() if value},
    }


def _is_from_harness(step: Step, trace: Trace) -> bool:
    """Tell whether the harness wrote a step in the user's role. Older traces do not mark the user's own messages."""
    if step.role != "user" or step.is_users_message:
        return False
    return any(other.is_users_message for other in trace.steps)


def _texts(step: Step) -> list[str]:
    texts = [step.text, step.reasoning]
    for call in step.tool_calls:
        texts += map(_as_text, call.arguments.values())
    return texts


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _shown_call(call: ToolCall, limit: int) -> Json:
    arguments = [[name, shorten(_as_text(value), limit)] for name, value in call.arguments.items()]
    return {"id": call.id, "name": call.name, "arguments": arguments}


def _key(step: Step) -> str:
    """Hash what a step does or says. Two traces are aligned by these keys, which no cut affects."""
    content = [_action(call) for call in step.tool_calls] or step.text.strip()
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def _action(call: ToolCall) -> list[str]:
    """Reduce a shell command to its text, since each harness has its own name and options for that tool."""
    command = call.arguments.get("command") or call.arguments.get("cmd")
    if isinstance(command, str) and "path" not in call.arguments:  # An editor tool has a command and a path.
        return [command.strip()]
    return [call.name, json.dumps(call.arguments, sort_keys=True)]


def main_tools(trace: Trace) -> Json:
    """Name the tools of the agent's own conversation, and the blob with their definitions."""
    for thread in trace.threads:
        if thread.id == MAIN:
            return {"names": list(thread.tools), "digest": thread.tool_definitions}
    return {"names": [], "digest": ""}


def tool_definitions(blobs: Blobs, digest: str) -> list[list[str]]:
    """List each tool's name with its definition as readable text. Does blocking I/O."""
    tools: list[Json] = json.loads(read_bytes(blobs, digest)) if digest else []
    definitions: list[list[str]] = []
    for tool in tools:
        function = mapping(tool.get("function")) or tool
        text = f"{function.get('description', '')}\n\n{_as_text(function.get('parameters', {}))}"
        definitions.append([str(function.get("name", "")), text.strip()])
    return definitions
