"""A trace in the shape that PawBench's checks read."""

from itertools import groupby
from typing import Any

from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, Trace

_ROLES = {"user": "user", "assistant": "assistant", "tool": "toolResult"}


def transcript(trace: Trace, *, with_turns: bool = False) -> list[dict[str, Any]]:
    """Return the main thread and its sub-agents' use of tools. A sub-agent's reply to its parent is left out.

    `with_turns` adds the keys that checks of a conversation need. Other tasks do not get them, because some
    checks search the whole transcript as text.
    """
    if not with_turns:
        return [_event(step) for step in _visible_steps(trace)]

    events: list[dict[str, Any]] = []
    for number, group in groupby(_visible_steps(trace), key=lambda step: step.turn):
        steps = list(group)
        message = users_message(steps)
        answer = Trace(steps=tuple(steps)).answer
        replies = [step for step in steps if step.thread == MAIN and step.role == "assistant"]
        for step in steps:
            event = _event(step) | {"turn": number, "from_user": step is message}
            if step is message:
                event["new_session"] = starts_session(trace, number)
            if replies and step is replies[-1]:
                event["reply"] = answer
            events.append(event)
    return events


def users_message(turn: list[Step]) -> Step | None:
    """Find the user's own message among one turn's steps.

    A harness may quote the message again later in the turn, or reword it so that the recorder does not mark it.
    """
    in_users_role = [step for step in turn if step.thread == MAIN and step.role == "user"]
    for step in in_users_role:
        if step.is_users_message:
            return step
    return in_users_role[0] if in_users_role else None


def starts_session(trace: Trace, turn: int) -> bool:
    """Whether the agent began this turn without the earlier ones. The mark may be on a step that is not shown."""
    return any(step.starts_session for step in trace.steps if step.turn == turn)


def trace_of_replies(task: Task, reply: str) -> Trace:
    """Make the trace of an agent that calls no tool, and gives this reply to each of the written messages."""
    steps: list[Step] = []
    for number, turn in enumerate(task.scripted_turns, start=1):
        message = Step(
            role="user",
            text=turn.message,
            turn=number,
            is_users_message=True,
            starts_session=turn.new_session,
        )
        steps += [message, Step(role="assistant", text=reply, turn=number)]
    return Trace(threads=(Thread(id=MAIN, kind="main"),), steps=tuple(steps))


def _visible_steps(trace: Trace) -> list[Step]:
    """Return the steps that a transcript is made of."""
    subagents = {thread.id for thread in trace.threads if thread.kind == "subagent"}
    steps: list[Step] = []
    for step in trace.steps:
        is_conversation = step.thread == MAIN and step.role != "system"
        is_tool_use = bool(step.tool_calls) or step.role == "tool"
        if is_conversation or (step.thread in subagents and is_tool_use):
            steps.append(step)
    return steps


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
