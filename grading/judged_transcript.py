"""The transcript as the text that a judge reads. However it is cut, each turn keeps its message and its reply."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby, islice

from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.trace import Trace

TRANSCRIPT_CHARACTERS = 80_000
TOOL_RESULT_CHARACTERS = 2_000

_USERS_MARK = re.compile(r"^(?=[ \t]*\[(?:user\]|turn \d))", re.IGNORECASE | re.MULTILINE)


@dataclass
class _TurnText:
    heading: str
    message: str
    """The user's. It is empty in the first turn, whose message the judge has as the task."""
    work: list[str]
    reply: str


def transcript_text(trace: Trace, headings: Mapping[int, str]) -> str:
    """Write a trace out within the budget. `headings` has a line for each turn of a conversation, by its number."""
    turns = _turn_texts(trace, headings)

    all_lines: list[str] = []
    said: list[str] = []
    for turn in turns:
        all_lines += turn.work
        said += [turn.message, turn.reply]

    # First each line is shortened, and then each turn's lines as a whole.
    lines = iter(shortened_together(all_lines, TRANSCRIPT_CHARACTERS // 2))
    works = ["\n".join(islice(lines, len(turn.work))) for turn in turns]
    works = shortened_together(works, TRANSCRIPT_CHARACTERS * 5 // 8)

    # What was said may be all that there is to judge, so it has a share of its own.
    budget = TRANSCRIPT_CHARACTERS * 3 // 8
    if headings:
        budget = max(budget, TRANSCRIPT_CHARACTERS - sum(map(len, works)))
    said = shortened_together(said, budget)

    parts: list[str] = []
    for turn, message, work, reply in zip(turns, said[0::2], works, said[1::2], strict=True):
        parts += [turn.heading, message, work, reply]
    return "\n".join(filter(None, parts))


def shortened_together(texts: list[str], budget: int) -> list[str]:
    """Shorten texts to a common budget. Short ones stay whole, and the long ones share what is left."""
    most = max(fair_share([len(text) for text in texts], budget), 100)
    return [shorten(text, most) for text in texts]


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
