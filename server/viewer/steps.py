"""How the page shows a trace's steps and tools, and the keys by which it lines up the steps of two cells."""

import hashlib
import json
import re
from collections.abc import Sequence

from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN, Step, ToolCall, Trace

SHORTEST_TEXT = 200
MAX_CALLS = 50

_COPIED_FIELDS = {
    "role",
    "thread",
    "call_id",
    "turn",
    "retries",
    "is_cut_off",
    "is_users_message",
    "starts_session",
    "follows_compaction",
}

_WRAPPERS = (
    r"\A(Chunk ID: \w+\n)?Wall time: .*\n((Process|Original token count)\b.*\n)*Output:",
    r"\A(<untrusted_context>\n)?(Command: (?s:.*?)\nDirectory: .*\n)?Output: (\(empty\))?",
    r"^(</untrusted_context>|(Error|Signal): \(none\)|Process Group PGID: .*)$",
    r"^(\[stdout\]|\[stderr\]|Command executed successfully \(no output\)\.)$",
    r"^[\[(](Bash completed with )?no output[\])]$",
    r"<system-reminder>(?s:.*?)</system-reminder>",
)
_WRAPPER = re.compile("|".join(_WRAPPERS), re.MULTILINE)
"""What harnesses put around a command's output, such as Codex's chunk id."""
_EXIT_CODE = re.compile(
    r"^[\[(]?(?:exit code:?|(?:command|process) (?:exited with|failed with exit) code) (-?\d{1,9})[\]).]?$",
    re.MULTILINE | re.IGNORECASE,
)


def user_messages(task: Task, episode: Episode | None) -> list[str]:
    """List all that the user may have said, without the text that a harness puts around it."""
    messages = [turn.message for turn in task.scripted_turns]
    if task.apps:
        messages.append(task.apps.request)
    if episode:
        messages += episode.user_messages
    return [message.strip() for message in messages]


def text_size(step: Step) -> int:
    return sum(map(len, _texts(step)))


def shown_step(trace: Trace, number: int, limit: int, messages: Sequence[str]) -> Json:
    """Describe a step in about `limit` characters. Fields that are empty or have their default are left out.

    `messages` are those of `user_messages`.
    """
    step = trace.steps[number - 1]
    sizes = [len(text) for text in _texts(step)]
    share = max(fair_share(sizes, limit), SHORTEST_TEXT // 2)
    fields: Json = {
        "text": shorten(step.text, share),
        "reasoning": shorten(step.reasoning, share),
        "calls": [_shown_call(call, share) for call in step.tool_calls[:MAX_CALLS]],
        "action": shorten(step.action, 400),
        "url": shorten(step.url, 400),
        "images": image_paths(number, step),
        "seconds": round(step.seconds if step.used_seconds is None else step.used_seconds, 1),
        "is_from_harness": _is_from_harness(step, trace),
        "is_shortened": len(step.tool_calls) > MAX_CALLS or max(sizes) > share,
    }
    return {
        "step": number,
        "key": _key(step, messages),
        **step.model_dump(include=_COPIED_FIELDS, exclude_defaults=True),
        **{name: value for name, value in fields.items() if value},
    }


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


def _key(step: Step, messages: Sequence[str]) -> str:
    """Hash what a step does or says, without what its harness put around that. No cut affects the key."""
    content: object = [_action(call) for call in step.tool_calls] or step.text.strip()
    if step.role == "tool":
        content = _outcome(step.text)
    elif step.role == "user":
        content = max((text for text in messages if text in step.text), key=len, default=content)
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def _outcome(result: str) -> tuple[int, list[str]]:
    """Return a command's exit code and the lines that it printed, in whichever way its harness reports them."""
    code = int(found[1]) if (found := _EXIT_CODE.search(result)) else 0
    if result.startswith('{"output":') and (envelope := read_object(result)):
        code, result = envelope.get("exit_code") or 0, str(envelope["output"])
    output = _EXIT_CODE.sub("", _WRAPPER.sub("", result))
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    return code, sorted(lines) if code else lines  # Harnesses put an error before the output, or after it.


def _action(call: ToolCall) -> list[str]:
    """Reduce a shell command to its text, since each harness has its own name and options for that tool."""
    command = call.arguments.get("command") or call.arguments.get("cmd")
    if isinstance(command, str) and "path" not in call.arguments:  # An editor tool has a command and a path.
        return [command.strip()]
    return [call.name, json.dumps(call.arguments, sort_keys=True)]
