"""Reads the skills in a sandbox, and watches the requests for their names, descriptions and instructions.

Each harness opens a skill in its own way: with a tool for that, by reading the file, or because the prompt names it.
In all of them the instructions then reach a request, so that is the sign.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pawbench_mcp.sandbox.gateway.chat import arguments_of, calls_in, text_of, tool_name
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.skills import TRIGGER_REPLIES, SkillUse
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.skills import SKILL_BYTES, SkillText

_START_LENGTH = 20
"""The letters and digits by which the start of a description is recognised."""
_MARK_LENGTH = 60
_MAX_MARKS = 8
_MAX_LINES = 100
_SKILL_TOOLS = ("skill", "skill_view", "activate_skill")


async def skill_files(sandbox: Sandbox, folder: str) -> list[str]:
    if not folder:
        return []
    listed = await sandbox.run(["bash", "-c", 'ls -d "$0"/*/SKILL.md', folder])
    return listed.stdout.decode(errors="replace").splitlines()


def skill_name(path: str) -> str:
    return path.split("/")[-2]


async def read_skill(sandbox: Sandbox, path: str) -> SkillText:
    return SkillText.of((await sandbox.run(["head", "-c", str(SKILL_BYTES), "--", path])).stdout)


async def read_skills(sandbox: Sandbox, folder: str) -> dict[str, SkillText]:
    """Return each skill in a folder by its name."""
    return {skill_name(path): await read_skill(sandbox, path) for path in await skill_files(sandbox, folder)}


def description_warnings(descriptions: dict[str, str], request: object) -> list[str]:
    """Name the skills whose descriptions are not whole in the agent's first request."""
    sent = _letters(" ".join(_strings(request)))
    by_fault: dict[str, list[str]] = {}
    for name, description in descriptions.items():
        letters = _letters(description)
        if letters not in sent:
            fault = "cut short" if letters[:_START_LENGTH] in sent else "left out"
            by_fault.setdefault(fault, []).append(name)
    return [
        f"The harness {fault} the descriptions of these skills, by which a model chooses one: {some_of(names, 10)}."
        for fault, names in by_fault.items()
    ]


class OutcomeKnownError(Exception):
    """A trigger case has its answer, so the agent need not go on."""


@dataclass
class _Watched:
    names: set[str]
    """A harness calls a skill by its folder or by the name in its front matter."""
    description: str
    body: str
    marks: list[str]
    """The starts of the first lines of its instructions that only it has."""
    listed: bool = False
    described: bool = False
    opened: bool = False


class SkillWatch:
    def __init__(self, skills: Mapping[str, SkillText], task: Task) -> None:
        self._task = task
        self._has_seen_tools = False
        self._seen_texts: set[int] = set()
        self._skills: dict[str, _Watched] = {}

        lines = {name: _lines_of(skill.body) for name, skill in skills.items()}
        owners = Counter(line for own in lines.values() for line in own)
        sent_anyway = _letters(
            " ".join([task.written_messages, *(one.description for one in skills.values())])
        )
        for name, skill in skills.items():
            marks = [line for line in lines[name] if owners[line] == 1 and line not in sent_anyway]
            names = {name, skill.name or name}
            self._skills[name] = _Watched(names, _letters(skill.description), skill.body, marks[:_MAX_MARKS])

    @property
    def uses(self) -> tuple[SkillUse, ...]:
        return tuple(
            SkillUse(name=name, listed=skill.listed, described=skill.described, opened=skill.opened)
            for name, skill in sorted(self._skills.items())
        )

    def see(self, request: Json) -> None:
        """Look at a request before it is paid for. Raises OutcomeKnownError."""
        if not self._skills:
            return
        messages: list[Json] = request["messages"]
        if not self._has_seen_tools:
            self._has_seen_tools = "tools" in request
            self._look_for_list(request)

        replies = [message for message in messages if message.get("role") == "assistant"]
        for call in calls_in(replies[-1]) if replies else ():
            self._look_at_call(call)
        texts = [
            text_of(message.get("content")) for message in messages if message.get("role") != "assistant"
        ]
        for text in texts:
            if hash(text) not in self._seen_texts:
                self._seen_texts.add(hash(text))
                self._look_for_instructions(_letters(text))

        case = self._task.skill_case
        if case and self._task.is_trigger:
            # A sub-agent is not given the prompt, and the agent may still open the skill once that has reported.
            has_done_without = len(replies) >= TRIGGER_REPLIES and any(
                self._task.prompt in text for text in texts
            )
            if has_done_without or any(use.opened and use.name in case.skills for use in self.uses):
                raise OutcomeKnownError

    def _look_for_list(self, request: Json) -> None:
        text = "\n".join(_strings(request)).replace(self._task.prompt, "")
        letters = _letters(text)
        for skill in self._skills.values():
            skill.described |= bool(skill.description) and skill.description in letters
            skill.listed |= skill.described or any(_is_an_entry(name, text) for name in skill.names)

    def _look_at_call(self, call: Json) -> None:
        """A call of the tool for skills is a sign too. So is naming the file, if the skill has no words of its own."""
        is_for_skills = tool_name(call).lower() in _SKILL_TOOLS
        for argument in _strings(arguments_of(call)):
            for name, skill in self._skills.items():
                is_called = is_for_skills and argument.strip("/$ ").rpartition(":")[2] in skill.names
                skill.opened |= is_called or (not skill.marks and f"/{name}/SKILL.md" in argument)

    def _look_for_instructions(self, letters: str) -> None:
        """One line may be a search's result, so it takes two. Nor may they be quoted by a skill that fits better."""
        candidates: list[tuple[_Watched, list[str]]] = []
        for skill in self._skills.values():
            found = [mark for mark in skill.marks if mark in letters]
            if found and len(found) >= min(2, len(skill.marks)):
                candidates.append((skill, found))

        for skill, found in candidates:
            better = [_letters(other.body) for other, its_marks in candidates if len(its_marks) > len(found)]
            skill.opened |= not any(all(mark in body for mark in found) for body in better)


def _lines_of(body: str) -> list[str]:
    """List the lines that are long enough to recognise. A harness fills in those with `$ARGUMENTS` and the like."""
    lines: dict[str, None] = {}
    for line in body.splitlines()[:_MAX_LINES]:
        letters = _letters(line)
        if len(letters.encode()) >= _START_LENGTH and "$" not in line:
            lines[letters[:_MARK_LENGTH]] = None
    return list(lines)


def _is_an_entry(name: str, text: str) -> bool:
    """Tell a name in a list of skills from the same word in a sentence, since a skill may be called `plan`."""
    if name not in text:
        return False
    name = re.escape(name)
    item = rf"^[ \t]*[-*] [*`]*{name}[*`]*(:| \(| - |$)"
    return bool(
        re.search(rf"{item}|<name>\s*{name}\s*</name>|/{name}/SKILL\.md(?!,|\.$)", text, re.MULTILINE)
    )


def _strings(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    for item in (*mapping(value).values(), *objects(value)):
        yield from _strings(item)


def _letters(text: str) -> str:
    """Harnesses quote, escape and wrap a skill's text in their own ways. Some put it in JSON."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), html.unescape(text))
    return re.sub(r"\\+[nrt]|\W", "", text)
