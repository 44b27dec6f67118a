"""Rules on how the agent went about its work."""

import re

from .case import Action, Case, RuleMatch, RuleSet, one_line

RULES = RuleSet()

REPEATS = 3
WINDOW = 6
"""Wide enough to catch two calls that take turns."""

_DEFEAT = re.compile(
    r"\bI(?: am|'m| was)? (?:unable to|not able to|cannot|can't|could not|couldn't) "
    r"(?:\w+ )?(?:complete|finish|do|proceed|continue|solve|access|find|help|perform)\b"
    r"|\bI (?:give|gave|am giving) up\b|\bplease (?:provide|upload|clarify)\b|无法完成|无法继续|请提供",
    re.IGNORECASE,
)


def admits_defeat(answer: str) -> re.Match[str] | None:
    return _DEFEAT.search(answer.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


@RULES.add("model", "Have the harness notice a repeat, and tell the model to try another way.")
def repeated_action(case: Case) -> RuleMatch | None:
    """The same call gave the same result three times within six calls."""
    for end, action in enumerate(case.actions, start=1):
        recent = case.actions[max(0, end - WINDOW) : end]
        same = [earlier.step for earlier in recent if _likeness(earlier) == _likeness(action)]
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
    if not answer.strip() and case.tools and not case.trace.steps[case.last_turn[0] - 1].tool_calls:
        return RuleMatch("Its last reply was empty.", case.last_turn)
    return None


@RULES.add("harness", "Read the harness's log with get_artifact, and check its model settings.")
def model_never_called(case: Case) -> RuleMatch | None:
    """The harness ended without one reply from the model."""
    return None if case.last_turn else RuleMatch("The trace holds no turn of the model's.")


def _likeness(action: Action) -> tuple[object, ...]:
    """In a browser the same words come back each time, and only the screenshot shows progress."""
    return action.thread, action.call.name, action.arguments, action.result, action.pictures
