"""Rules on how the agent went about its work."""

import re

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet, one_line
from pawbench_mcp.tasks.model.trace import MAIN

RULES = RuleSet()

REPEATS = 3
WINDOW = 6
"""How many recent calls are searched for repeats. Six is enough to catch two calls that alternate."""

_DEFEAT = re.compile(
    r"\bI(?: am|'m| was)? (?:unable to|not able to|cannot|can't|could not|couldn't) "
    r"(?:\w+ )?(?:complete|finish|do|proceed|continue|solve|access|find|help|perform)\b"
    r"|\bI (?:give|gave|am giving) up\b|\bplease (?:provide|upload|clarify)\b|无法完成|无法继续|请提供",
    re.IGNORECASE,
)


def admits_defeat(answer: str) -> re.Match[str] | None:
    """Find a phrase in which the agent gives up or asks for help."""
    return _DEFEAT.search(answer.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


@RULES.add("model", "Have the harness notice a repeat, and tell the model to try another way.")
def repeated_action(case: Case) -> RuleMatch | None:
    """The same call gave the same result three times within six calls."""
    for end, action in enumerate(case.actions, start=1):
        recent = case.actions[max(0, end - WINDOW) : end]
        same = [earlier.step for earlier in recent if _repeat_key(earlier) == _repeat_key(action)]
        if len(same) >= REPEATS:
            return RuleMatch(f"{action.call.name} {action.arguments[:150]}", tuple(same))
    return None


@RULES.add("model", "Say that nobody can answer questions, and have the harness urge one more try.")
def gave_up(case: Case) -> RuleMatch | None:
    """The agent stopped short of a pass, and said that it could not go on, asked for help, or said nothing."""
    answer = case.trace.answer
    if case.ended_by != "finished" or not case.has_failed or not case.last_turn:
        return None
    if found := admits_defeat(answer):
        return RuleMatch(f"It said: {one_line(answer[found.start() : found.start() + 150])}", case.last_turn)
    last_reply = case.trace.steps[case.last_turn[0] - 1]
    if not answer.strip() and case.tools and not last_reply.tool_calls:
        return RuleMatch("Its last reply was empty.", case.last_turn)
    return None


@RULES.add("harness", "Read the harness's log with get_artifact, and check its model settings.")
def model_never_called(case: Case) -> RuleMatch | None:
    """The harness ended without one reply from the model."""
    if case.last_turn:
        return None
    return RuleMatch("The trace holds no reply from the model.")


@RULES.add("harness", "Raise the model's max_tokens, or have the harness ask the model to continue.")
def reply_cut_off(case: Case) -> RuleMatch | None:
    """A reply reached the limit on its length, and stopped before its end."""
    steps = tuple(number for number, step in case.numbered if step.is_cut_off and step.thread == MAIN)
    if not steps:
        return None
    if steps[-1:] == case.last_turn:
        return RuleMatch("The last reply was cut off, and the harness took it as the answer.", steps)
    return RuleMatch(f"Replies that were cut off: {len(steps)}.", steps)


@RULES.add(
    "harness", "Raise the model's context_tokens if it can take more, or have the harness keep results short."
)
def context_compacted(case: Case) -> RuleMatch | None:
    """The harness replaced the history by a summary, or cut it, so the model may have lost what it had learned."""
    count = 0
    first_replies: list[int] = []
    is_awaiting_reply = False
    for number, step in case.numbered:
        if step.thread != MAIN:
            continue
        if step.follows_compaction:
            count += 1
            is_awaiting_reply = True
        if is_awaiting_reply and step.role == "assistant":
            first_replies.append(number)
            is_awaiting_reply = False
    if not count:
        return None
    return RuleMatch(f"Times that the history was compacted: {count}.", tuple(first_replies))


def _repeat_key(action: Action) -> tuple[object, ...]:
    """Return what must be equal for two calls to count as a repeat.

    Pictures are included, because a browser tool returns the same text each time and only its screenshot changes.
    """
    return action.thread, action.call.name, action.arguments, action.result, action.pictures
