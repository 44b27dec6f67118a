"""Keep the judge from learning which model and harness it grades, since that could bias its score."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from pawbench_mcp.grading.transcript import users_message
from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.tasks.model.trace import MAIN, Step, Trace

MODEL_MARK = "[model]"
HARNESS_MARK = "[harness]"
TASK_MARK = "(The task, as given above.)"

# The ways in which harnesses mark their own notes. A match ends at the next opening mark, so searching is linear.
_REMINDER = re.compile(r"^<(system[-_]reminder)>(?:(?!<\1>).)*?</\1>", re.DOTALL | re.MULTILINE)
_CONTEXT_BLOCKS = (
    re.compile(
        r"^<(env|environment_context|environment_details|session_context)>(?:(?!<\1>).)*?</\1>",
        re.DOTALL | re.MULTILINE,
    ),
    re.compile(r"^<<<BEGIN_(\w+_CONTEXT)>>>(?:(?!<<<BEGIN_).)*?<<<END_\1>>>", re.DOTALL | re.MULTILINE),
)

# What precedes a harness's name in a path: a hidden file's dot, also after a line break in JSON, or a folder.
_STATE_PATH_STARTS = (r"(?<=\.)(?<!\w\.)", r"(?<=\\n\.)", "(?<=/tmp/)", "(?<=/opt/pawbench/)")


@dataclass(frozen=True)
class Redactor:
    """Replaces names with marks."""

    marks: dict[re.Pattern[str], str]

    def __call__(self, text: str) -> str:
        for pattern, mark in self.marks.items():
            text = pattern.sub(mark, text)
        return text

    def names_model(self, text: str) -> bool:
        return any(mark == MODEL_MARK and pattern.search(text) for pattern, mark in self.marks.items())


def redactor_for(model: str, text: str, task_texts: Iterable[str]) -> Redactor:
    """Build a redactor for the names of `model` and of the bundled harnesses that occur in `text`.

    A name that occurs in `task_texts` is part of the task's subject, so it is left alone.
    """
    marks = dict.fromkeys(_model_patterns(model), MODEL_MARK)
    marks |= dict.fromkeys(_harness_patterns(), HARNESS_MARK)
    marks = {pattern: mark for pattern, mark in marks.items() if pattern.search(text)}
    for task_text in task_texts:
        if not marks:
            break
        marks = {pattern: mark for pattern, mark in marks.items() if not pattern.search(task_text)}
    return Redactor(marks)


def without_boilerplate(trace: Trace, model: str) -> Trace:
    """Remove what the harness told the model in the user's role, and the notes that it added to tool results.

    A user speaks first, and then only after a reply that calls no tool. Any other user message is the harness's.
    In a trace of several turns, the user speaks once in each.
    """
    later_messages: dict[int, Step | None] = {}
    for number, turn in groupby(trace.steps, key=lambda step: step.turn):
        if number > 1:
            later_messages[number] = users_message(list(turn))

    steps: list[Step] = []
    opening: list[str] = []
    last_reply: Step | None = None
    for step in trace.steps:
        if step.role == "tool":
            steps.append(step.model_copy(update={"text": _REMINDER.sub("", step.text)}))
        elif step.thread != MAIN or step.role == "system":
            steps.append(step)
        elif step.role == "assistant":
            last_reply = step
            steps.append(step)
        elif step.turn > 1:
            if step is later_messages[step.turn]:
                steps.append(step.model_copy(update={"text": _users_own_words(step.text, model)}))
        elif last_reply is None:
            if not opening:
                steps.append(step.model_copy(update={"text": TASK_MARK}))
            opening.append(step.text)
        elif not later_messages and not last_reply.tool_calls and step.text not in opening:
            text = _users_own_words(step.text, model)
            if text:
                steps.append(step.model_copy(update={"text": text}))
    return trace.model_copy(update={"steps": tuple(steps)})


def _users_own_words(text: str, model: str) -> str:
    """Drop the harness's notes from a later turn, and lines such as "Runtime: ... model=NAME"."""
    for pattern in (_REMINDER, *_CONTEXT_BLOCKS):
        text = pattern.sub("", text)
    if not model:
        return text.strip()

    name = re.escape(model.rpartition("/")[2])
    states_model = re.compile(rf"model\W+(?:[\w.-]+/)*{name}(?!\w)", re.IGNORECASE)
    lines = [line for line in text.splitlines() if not states_model.search(line)]
    return "\n".join(lines).strip()


def _model_patterns(model: str) -> list[re.Pattern[str]]:
    """A name such as "sonar" or "o3" also has other meanings, so it is replaced only after its provider."""
    patterns: list[re.Pattern[str]] = []
    name = model.rpartition("/")[2]
    if name != model:
        patterns.append(_name_pattern(model))
    if len(name) > 4 and not name.isalpha():
        patterns.append(_name_pattern(name))
    return patterns


def _harness_patterns() -> list[re.Pattern[str]]:
    """Match each harness's product name, and its name in the paths of its state, such as `~/.hermes`."""
    patterns: list[re.Pattern[str]] = []
    for name, harness in HARNESSES.items():
        if not harness.package:
            continue
        product = harness.package.name.rpartition("/")[2].removesuffix("-ai")
        patterns.append(_name_pattern(product))
        patterns.append(_state_path_pattern(name.partition("-")[0]))
    return patterns


def _state_path_pattern(word: str) -> re.Pattern[str]:
    """A word as short as "pi" must be a whole folder's name, because an agent may well write /tmp/pi.txt."""
    end = "(?![a-z])" if len(word) > 2 else "(?=/[a-z])"
    return re.compile(rf"(?:{'|'.join(_STATE_PATH_STARTS)}){re.escape(word)}{end}")


def _name_pattern(name: str) -> re.Pattern[str]:
    """Match a whole name in any letter case, with spaces, hyphens or underscores between its words."""
    words = [re.escape(word) for word in re.split(r"[-_ ]", name)]
    return re.compile(rf"(?<![a-z0-9]){'[-_ ]'.join(words)}(?![a-z0-9]|\.\d)", re.IGNORECASE)
