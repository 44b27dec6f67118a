"""A trace in the shape that PawBench's checks read."""

from typing import Any

from ..sandbox.gateway.trace.model import MAIN, Step, Trace

_ROLES = {"user": "user", "assistant": "assistant", "tool": "toolResult"}


def transcript(trace: Trace) -> list[dict[str, Any]]:
    """The main thread, and what its sub-agents did with tools. What they say to their parent is not an answer."""
    subagents = {thread.id for thread in trace.threads if thread.kind == "subagent"}
    return [
        {"type": "message", "message": {"role": _ROLES[step.role], "content": _blocks(step)}}
        for step in trace.steps
        if (step.thread == MAIN and step.role != "system")
        or (step.thread in subagents and (step.tool_calls or step.role == "tool"))
    ]


def _blocks(step: Step) -> list[dict[str, Any]]:
    text = f"[thinking]\n{step.reasoning}\n\n{step.text}".rstrip() if step.reasoning else step.text
    calls = [{"type": "toolCall", "name": call.name, "arguments": call.arguments} for call in step.tool_calls]
    return [{"type": "text", "text": text}, *calls] if text or not calls else calls
