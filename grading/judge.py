"""Ask an LLM judge for its verdict on one cell. An ambiguous reply is rejected, and the judge is asked again."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pawbench_mcp.grading.evidence import Evidence
from pawbench_mcp.sandbox.gateway.chat import image_part, text_of
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.unparsed import has_thought_end, without_thought
from pawbench_mcp.tasks.common.json_values import Json, mapping, well_formed
from pawbench_mcp.tasks.model.failure import JudgeError
from pawbench_mcp.tasks.model.grade import Verdict
from pawbench_mcp.tasks.model.task import Task

INSTRUCTIONS = (Path(__file__).parent / "judge_prompt.md").read_text()
PROMPT_VERSION = "3"
MAX_ASKS = 3

_TOTALS = ("total", "overall_score")
_KEYS = {*_TOTALS, "scores", "notes"}
_ROUNDING = 0.051
"""How far a total may be off, since a judge may round it to one decimal."""

logger = logging.getLogger(__name__)


class UnreadableError(Exception):
    """A reply holds no clear verdict. The message is sent to the judge when it is asked again."""


@dataclass
class JudgeSession:
    """The conversation with the judge about one cell. Messages and replies are kept even if there is no verdict."""

    gateway: Gateway
    messages: list[Json] = field(default_factory=list[Json])
    replies: list[str] = field(default_factory=list[str])
    _wants_json_mode: bool = True

    async def judge(self, task: Task, evidence: Evidence) -> Verdict:
        """Ask until a reply can be read, up to MAX_ASKS times. Raises JudgeError, ProviderError or BudgetSpentError."""
        self.messages = judge_messages(task, evidence)

        while True:
            try:
                reply = await self._ask()
            except CallError as error:
                fix = "Correct the judge's alias, or use regrade_run with another judge."
                if error.fault == "too_long":
                    fix = "Use regrade_run with a judge that has a larger context window."
                raise JudgeError(f"The judge refused the request: {error} {fix}") from None
            self.replies.append(reply)

            try:
                return read_verdict(reply, evidence.text)
            except UnreadableError as fault:
                if len(self.replies) == MAX_ASKS:
                    raise JudgeError(
                        f"The judge gave no readable verdict in {MAX_ASKS} replies. {fault} "
                        "regrade_run tries again, with another judge if you name one."
                    ) from None
                correction = f"That reply cannot be read. {fault} Reply with only the JSON object."
                self.messages.append({"role": "assistant", "content": reply or "(nothing)"})
                self.messages.append({"role": "user", "content": correction})

    async def _ask(self) -> str:
        model, attempt = self.gateway.model.model, len(self.replies) + 1
        logger.info("Asking the judge %s for its verdict (try %d of %d)", model, attempt, MAX_ASKS)
        request: Json = {"messages": self.messages, "temperature": 0}
        if self._wants_json_mode:
            request["response_format"] = {"type": "json_object"}

        try:
            reply = await self.gateway.complete(request)
        except CallError as error:
            if error.fault != "refused" or not self._wants_json_mode:
                raise
            # The gateway drops a parameter that the refusal names. Some endpoints refuse this one without naming it.
            self._wants_json_mode = False
            self.gateway.notes.dropped(["response_format"], "the provider refused the request")
            return await self._ask()
        return text_of(reply.message.get("content"))


def judge_messages(task: Task, evidence: Evidence) -> list[Json]:
    """Build the chat messages that ask a judge for its verdict."""
    # The delimiter is a hash of the evidence, so the agent's text cannot contain it.
    delimiter = f"===== EVIDENCE {hashlib.sha256(evidence.text.encode()).hexdigest()[:16]} ====="
    sections = [
        f"# The task\n\n{task.prompt}",
        f"# What its author expected\n\n{task.expected_behavior or 'Not stated.'}",
        f"# Rubric\n\n{task.rubric or task.criteria}",
        f"{delimiter}\n{evidence.text}\n{delimiter}",
        "Give your verdict as the JSON object.",
    ]
    request = "\n\n".join(sections)

    parts: list[Json] = [{"type": "text", "text": request}]
    for number, url in enumerate(evidence.images, 1):
        parts += [{"type": "text", "text": f"Image {number}:"}, image_part(url)]

    content = parts if evidence.images else request  # A text-only endpoint may refuse a list of parts.
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": content}]


def read_verdict(reply: str, evidence: str = "") -> Verdict:
    """Read the reply's last JSON object as the verdict.

    Raises UnreadableError if that object is invalid, contradicts itself, or may be quoted from the agent's `evidence`.
    """
    # A verdict in the judge's thought is a draft. But a tag that it quotes from the agent must not hide its own words.
    if not has_thought_end(_bare(evidence)):
        reply = without_thought(reply)
    candidates = [found for found in _objects_in(reply) if found.content.keys() & {*_TOTALS, "scores"}]
    if not candidates:
        raise UnreadableError("It holds no whole JSON object with scores and a total.")

    *earlier, last = candidates
    verdict = _verdict(well_formed(last.content))
    has_rival = any(_is_rival(found.content, last.content, verdict) for found in earlier)
    if has_rival or _may_be_quoted(last, reply, evidence):
        raise UnreadableError("It is not clear which part is your own verdict.")

    if verdict.scores:  # Whatever the weights, a mean lies between the lowest score and the highest.
        lowest, highest = min(verdict.scores.values()), max(verdict.scores.values())
        if not lowest - _ROUNDING <= verdict.total <= highest + _ROUNDING:
            raise UnreadableError(
                f"The total {verdict.total:g} cannot be a weighted mean of scores from {lowest:g} to {highest:g}. "
                "Score each criterion from 0 to 1, before weighting, and list any cap or penalty among the scores."
            )
    return verdict


class _JsonObject(NamedTuple):
    """An object in a reply, and where it stands."""

    content: Json
    start: int
    end: int


def _objects_in(text: str) -> Iterator[_JsonObject]:
    """Yield each top-level JSON object. Stop at one that is cut off, so that its inner objects are not taken."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while (start := text.find("{", position)) >= 0:
        try:
            found, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            is_cut_off = isinstance(error, json.JSONDecodeError) and not text[error.pos :].strip()
            if is_cut_off:
                return
            position = start + 1
        else:
            yield _JsonObject(found, start, position)


def _may_be_quoted(found: _JsonObject, reply: str, evidence: str) -> bool:
    """Whether the text around an object suggests that the judge was quoting it."""
    before = _bare(reply[: found.start])
    if before and _bare(reply[found.start : found.end]) in _bare(evidence):
        return True

    after = _bare(reply[found.end :])
    if not after:
        return False
    is_complete = found.content.keys() >= {"scores", "notes"}
    may_give_another_score = bool(re.search(r"[\d{]", after))
    return may_give_another_score or not is_complete


def _is_rival(earlier: Json, last: Json, verdict: Verdict) -> bool:
    """Whether an earlier object may be the judge's own: it has more keys, or as many and a lower total."""
    extra_keys = len(earlier.keys() & _KEYS) - len(last.keys() & _KEYS)
    if extra_keys:
        return extra_keys > 0
    try:
        return _verdict(earlier).total < verdict.total
    except UnreadableError:
        return False


def _bare(text: str) -> str:
    """Remove code fences, white space and backslashes, which quoting may add or change."""
    return re.sub(r"```(json)?|[\s\\]", "", text)


def _verdict(found: Json) -> Verdict:
    totals = [_fraction(found[key]) for key in _TOTALS if found.get(key) is not None]
    scores: dict[str, float] = {}
    for name, value in mapping(found.get("scores")).items():
        if totals and not isinstance(_as_number(value), int | float):
            continue  # Beside a valid total, a criterion marked "n/a" does no harm.
        scores[name] = _fraction(value)

    if not totals and not scores:
        raise UnreadableError("It gives neither a total nor any score.")
    total = totals[0] if totals else fmean(scores.values())
    return Verdict(total=total, scores=scores, notes=str(found.get("notes") or ""))


def _as_number(value: object) -> object:
    """Convert a string such as "0.5" to a number. Return any other value as it is."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?(\d+\.?\d*|\.\d+)\s*", value, re.ASCII):
        return float(value)
    return value


def _fraction(value: object) -> float:
    number = _as_number(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number <= 1:
        raise UnreadableError(
            f"Every score and the total must be a number from 0 to 1, and {value!r:.50} is not."
        )
    return number
