"""Rules on unused skills. They distinguish a skill that the harness never listed from one that the model ignored."""

import posixpath
import re
from fnmatch import fnmatchcase
from itertools import chain

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet, one_line
from pawbench_mcp.tasks.common.errors import some_of

RULES = RuleSet()

_FRONT_MATTER = re.compile(r"\A\s*---.*?^---", re.DOTALL | re.MULTILINE)
_DESCRIPTION = re.compile(r"""^description:[\s>|"'-]*(.+)""", re.MULTILINE)
_SKILL_PATTERN = re.compile(r"\bskills/([\w*?.-]+/[\w*?-]+\.md)\b")
_TELLING_PASSAGE = 40
_SHORTEST_QUOTE = 12
_LONGEST_QUOTE = 50


@RULES.add(
    "harness", "List the workspace's skills to the model. For a bundled harness, try its +skills variant."
)
def skill_not_shown(case: Case) -> RuleMatch | None:
    """The workspace held skills, the harness listed none of them, and the model read none."""
    if _is_unused(case) and not _shown_skills(case):
        return RuleMatch(f"Never listed: {some_of(case.skills, 5)}.", case.first_step)
    return None


@RULES.add("model", "Tell the model to read a skill that applies before it starts, or try a stronger model.")
def skill_not_read(case: Case) -> RuleMatch | None:
    """The harness listed the workspace's skills, and the model read none."""
    if not _is_unused(case):
        return None

    shown = _shown_skills(case)
    if not shown:
        return None
    steps = sorted(set(chain.from_iterable(shown.values())))
    return RuleMatch(f"Listed, and never opened: {some_of(shown, 5)}.", tuple(steps))


def _is_unused(case: Case) -> bool:
    return bool(case.tools and case.skills) and not any(_was_read(case, path) for path in case.skills)


def _shown_skills(case: Case) -> dict[str, list[int]]:
    """Map the path of each skill that the harness listed to the steps that list it.

    A skill that appears only in a tool's description has no steps.
    """
    shown: dict[str, list[int]] = {}
    for path in case.skills:
        phrases = _identifying_phrases(case, path)
        steps = [number for number, text in case.briefing if _contains_any(text, phrases)]
        if steps or _contains_any(case.tool_definitions, phrases):
            shown[path] = steps
    return shown


def _identifying_phrases(case: Case, path: str) -> list[str]:
    """List the texts by which a harness may refer to a skill: its path, its description and its name."""
    phrases = [f"{case.workspace}/{path}", f" {path}"]
    if description := _DESCRIPTION.search(case.skills[path]):
        phrases.append(_quote(description[1].rstrip("\"'")))
    name = _name(path)
    if "-" in name or "_" in name:  # A plain word such as `pdf` may be one of the harness's own skills.
        phrases.append(name)
    return phrases


def _contains_any(text: str, phrases: list[str]) -> bool:
    return any(phrase in text for phrase in phrases if phrase)


def _was_read(case: Case, path: str) -> bool:
    """Tell whether any of the skill's text reached the model, other than in a listing, or it asked for the file."""
    text = case.skills[path]
    passages = _passages(_FRONT_MATTER.sub("", text))
    longest = _quote(max(passages, key=len, default=""))
    # A command may show only the start. A short line, such as an import, could have come from anywhere.
    quotes = [_quote(passage) for passage in passages if len(passage) >= _TELLING_PASSAGE]
    if description := _DESCRIPTION.search(text):
        quotes.append(_quote(description[0]))

    for step in case.trace.steps:
        wanted = [longest, *quotes] if step.role == "tool" else [longest]
        if step.role != "assistant" and _contains_any(one_line(step.text), wanted):
            return True
    return any(_asks_for(action, path) for action in case.actions)


def _passages(text: str) -> list[str]:
    """Split a text at line ends, and at the characters that a tool's result may escape."""
    return [one_line(passage) for passage in re.split(r"""["'<>&\\\n]""", text)]


def _asks_for(action: Action, path: str) -> bool:
    if f"{_name(path)}/SKILL.md" in action.arguments:
        return True
    patterns = _SKILL_PATTERN.findall(action.command)
    return any(fnmatchcase(f"{_name(path)}/SKILL.md", pattern) for pattern in patterns)


def _name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


def _quote(text: str) -> str:
    """Return enough of the start of a text to recognise it, or "" if the text is too short for that."""
    quote = one_line(text)[:_LONGEST_QUOTE]
    return quote if len(quote) >= _SHORTEST_QUOTE else ""
