"""A trace in the shape that PawBench's checks read."""

from typing import Any

from ..sandbox.gateway.trace.model import MAIN, Step, Trace

_ROLES = {"user": "user", "assistant": "assistant", "tool": "toolResult"}


def transcript(trace: Trace) -> list[dict[str, Any]]:
    """Return the main thread and its sub-agents' use of tools. A sub-agent's reply to its parent is left out."""
    subagents = {thread.id for thread in trace.threads if thread.kind == "subagent"}
    events: list[dict[str, Any]] = []
    for step in trace.steps:
        is_conversation = step.thread == MAIN and step.role != "system"
        is_tool_use = bool(step.tool_calls) or step.role == "tool"
        if is_conversation or (step.thread in subagents and is_tool_use):
            events.append(_event(step))
    return events


def idle_transcript(prompt: str) -> list[dict[str, Any]]:
    """Return the transcript of an agent that does nothing and only answers 'Done.'"""
    return [_event(Step(role="user", text=prompt)), _event(Step(role="assistant", text="Done."))]


def _event(step: Step) -> dict[str, Any]:
    text = step.text
    if step.reasoning:
        text = f"[thinking]\n{step.reasoning}\n\n{text}".rstrip()

    blocks: list[dict[str, Any]] = []
    if text or not step.tool_calls:
        blocks.append({"type": "text", "text": text})
    for call in step.tool_calls:
        # Checks were written against several harnesses, and read a call's arguments under either name.
        blocks.append(
            {"type": "toolCall", "name": call.name, "arguments": call.arguments, "params": call.arguments}
        )
    return {"type": "message", "message": {"role": _ROLES[step.role], "content": blocks}}
