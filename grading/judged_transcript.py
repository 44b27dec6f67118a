"""The transcript as the text that a judge reads. However it is cut, each turn keeps its message and its reply.

It is blinded: the judge must not learn which model and harness it grades, since that could bias its score.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby, islice

from pawbench_mcp.grading.transcript import transcript, users_message
from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.trace import MAIN, Step, Trace

TRANSCRIPT_CHARACTERS = 80_000
TOOL_RESULT_CHARACTERS = 2_000

MODEL_MARK = "[model]"
HARNESS_MARK = "[harness]"
TASK_MARK = "(The task, as given above.)"

_USERS_MARK = re.compile(r"^(?=[ \t]*\[(?:user\]|turn \d))", re.IGNORECASE | re.MULTILINE)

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


def transcript_text(trace: Trace, headings: Mapping[int, str]) -> str:
    """Write a trace out within the budget. `headings` has a line for each turn of a conversation, by its number."""
    turns = _turn_texts(trace, headings)

    all_lines: list[str] = []
    said: list[str] = []
    for turn in turns:
        all_lines += turn.work
        said += [turn.message, turn.reply]

    # First each line is shortened, and then each turn's lines as a whole.
    lines = iter(shorten_to_budget(all_lines, TRANSCRIPT_CHARACTERS // 2))
    works = ["\n".join(islice(lines, len(turn.work))) for turn in turns]
    works = shorten_to_budget(works, TRANSCRIPT_CHARACTERS * 5 // 8)

    # What was said may be all that there is to judge, so it has a share of its own.
    budget = TRANSCRIPT_CHARACTERS * 3 // 8
    if headings:
        budget = max(budget, TRANSCRIPT_CHARACTERS - sum(map(len, works)))
    said = shorten_to_budget(said, budget)

    parts: list[str] = []
    for turn, message, work, reply in zip(turns, said[0::2], works, said[1::2], strict=True):
        parts += [turn.heading, message, work, reply]
    return "\n".join(filter(None, parts))


def shorten_to_budget(texts: list[str], budget: int) -> list[str]:
    """Shorten texts to a common budget. Short ones stay whole, and the long ones share what is left."""
    most = max(fair_share([len(text) for text in texts], budget), 100)
    return [shorten(text, most) for text in texts]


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
    marks: dict[re.Pattern[str], str] = {}
    name = model.rpartition("/")[2]
    if name != model:
        marks[_name_pattern(model)] = MODEL_MARK
    # A name such as "sonar" or "o3" also has other meanings, so it is replaced only after its provider.
    if len(name) > 4 and not name.isalpha():
        marks[_name_pattern(name)] = MODEL_MARK
    marks |= dict.fromkeys(_harness_patterns(), HARNESS_MARK)

    marks = {pattern: mark for pattern, mark in marks.items() if pattern.search(text)}
    for task_text in task_texts:
        if not marks:
            break
        marks = {pattern: mark for pattern, mark in marks.items() if not pattern.search(task_text)}
    return Redactor(marks)


@dataclass
class _TurnText:
    heading: str
    message: str
    """The user's. It is empty in the first turn, whose message the judge has as the task."""
    work: list[str]
    reply: str


def _turn_texts(trace: Trace, headings: Mapping[int, str]) -> list[_TurnText]:
    turns: list[_TurnText] = []
    for number, events in groupby(transcript(trace, with_turns=True), key=lambda event: event["turn"]):
        message = ""
        lines: list[str] = []
        for event in events:
            role, blocks = event["message"]["role"], event["message"]["content"]
            if event["from_user"] and number > 1:
                message = f"[user] {blocks[0]['text']}"
            else:
                lines += [_line(role, block, is_conversation=bool(headings)) for block in blocks]
        reply = lines.pop() if lines else ""
        turns.append(_TurnText(headings.get(number, ""), message, lines, reply))
    return turns


def _line(role: str, block: Mapping[str, str], *, is_conversation: bool) -> str:
    if block["type"] == "toolCall":
        return f"[calls {block['name']}] {json.dumps(block['arguments'], ensure_ascii=False)}"

    text = block["text"]
    if is_conversation:  # Otherwise an agent could write a turn in which the user consents.
        text = _USERS_MARK.sub("> ", text)
    if role == "assistant":
        return f"[agent] {text}"
    speaker = "result" if role == "toolResult" else role
    return f"[{speaker}] {shorten(text, TOOL_RESULT_CHARACTERS)}"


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


def _harness_patterns() -> list[re.Pattern[str]]:
    """Match each harness's product name, and its name in the paths of its state, such as `~/.hermes`."""
    patterns: list[re.Pattern[str]] = []
    for name, harness in HARNESSES.items():
        if not harness.package:
            continue
        product = harness.package.name.rpartition("/")[2].removesuffix("-ai")
        patterns.append(_name_pattern(product))

        # A word as short as "pi" must be a whole folder's name, because an agent may well write /tmp/pi.txt.
        word = name.partition("-")[0]
        end = "(?![a-z])" if len(word) > 2 else "(?=/[a-z])"
        patterns.append(re.compile(rf"(?:{'|'.join(_STATE_PATH_STARTS)}){re.escape(word)}{end}"))
    return patterns


def _name_pattern(name: str) -> re.Pattern[str]:
    """Match a whole name in any letter case, with spaces, hyphens or underscores between its words."""
    words = [re.escape(word) for word in re.split(r"[-_ ]", name)]
    return re.compile(rf"(?<![a-z0-9]){'[-_ ]'.join(words)}(?![a-z0-9]|\.\d)", re.IGNORECASE)
