"""Rules that tell a skill which the harness kept from the model from one which the model ignored."""

import posixpath
import re

from ...tasks.common.errors import some_of
from .case import Case, RuleMatch, RuleSet, one_line

RULES = RuleSet()

_FRONT_MATTER = re.compile(r"\A\s*---.*?^---", re.DOTALL | re.MULTILINE)
_DESCRIPTION = re.compile(r"""^description:[\s>|"'-]*(.+)""", re.MULTILINE)
_SHORTEST_QUOTE = 12
_LONGEST_QUOTE = 50


@RULES.add(
    "harness", "List the workspace's skills to the model. For a bundled harness, try its +skills variant."
)
def skill_not_shown(case: Case) -> RuleMatch | None:
    """The workspace held skills, the harness listed none of them, and the model read none."""
    if _is_unused(case) and not any(_steps_showing(case, path) is not None for path in case.skills):
        return RuleMatch(f"Never listed: {some_of(case.skills, 5)}.", case.first_step)
    return None


@RULES.add("model", "Tell the model to read a skill that applies before it starts, or try a stronger model.")
def skill_not_read(case: Case) -> RuleMatch | None:
    """The harness listed the workspace's skills, and the model read none."""
    if not _is_unused(case):
        return None

    shown = {path: steps for path in case.skills if (steps := _steps_showing(case, path)) is not None}
    steps = sorted({step for found in shown.values() for step in found})
    return RuleMatch(f"Listed, and never opened: {some_of(shown, 5)}.", tuple(steps)) if shown else None


def _is_unused(case: Case) -> bool:
    return bool(case.tools and case.skills) and not any(_was_read(case, path) for path in case.skills)


def _steps_showing(case: Case, path: str) -> list[int] | None:
    """None if it was not shown, and empty if only a tool's description shows it."""
    name = _name(path)
    description = _DESCRIPTION.search(case.skills[path])
    marks = [
        f"{case.workspace}/{path}",
        f" {path}",
        _quote(description[1].rstrip("\"'")) if description else "",
    ]
    if re.search(r"[-_]", name):  # A plain word such as `pdf` may be one of the harness's own skills.
        marks.append(name)

    def shows(text: str) -> bool:
        return any(mark and mark in text for mark in marks)

    steps = [number for number, text in case.briefing if shows(text)]
    return steps if steps or shows(case.tool_definitions) else None


def _was_read(case: Case, path: str) -> bool:
    """Its text reached the model by any route, or the model asked for the file."""
    lines = _FRONT_MATTER.sub("", case.skills[path]).splitlines()
    plain = [part for line in lines for part in re.split(r"""["'<>&\\]""", line)]  # Results may escape these.
    if quote := _quote(max(plain, key=len, default="")):
        heard = (step.text for step in case.trace.steps if step.role != "assistant")
        if any(quote in one_line(text) for text in heard):
            return True
    return any(f"{_name(path)}/SKILL.md" in action.arguments for action in case.actions)


def _name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


def _quote(text: str) -> str:
    """Enough of a text to know it by, or nothing if it is too short for that."""
    quote = one_line(text)[:_LONGEST_QUOTE]
    return quote if len(quote) >= _SHORTEST_QUOTE else ""
