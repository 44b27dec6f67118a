"""Read the verdict in a judge's reply. An ambiguous reply is rejected, so that the judge is asked again."""

import json
import re
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from pawbench_mcp.sandbox.gateway.unparsed import has_thought_end, without_thought
from pawbench_mcp.tasks.common.json_values import Json, mapping, well_formed
from pawbench_mcp.tasks.model.grade import Verdict

_TOTALS = ("total", "overall_score")
_KEYS = {*_TOTALS, "scores", "notes"}
_ROUNDING = 0.051
"""How far a total may be off, since a judge may round it to one decimal."""


class _Found(NamedTuple):
    content: Json
    start: int
    end: int


class UnreadableError(Exception):
    """A reply holds no clear verdict. The message is sent to the judge when it is asked again."""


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

    _check_total(verdict)
    return verdict


def _may_be_quoted(found: _Found, reply: str, evidence: str) -> bool:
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


def _check_total(verdict: Verdict) -> None:
    """Whatever the weights, a mean lies between the lowest score and the highest."""
    if not verdict.scores:
        return
    lowest, highest = min(verdict.scores.values()), max(verdict.scores.values())
    if not lowest - _ROUNDING <= verdict.total <= highest + _ROUNDING:
        raise UnreadableError(
            f"The total {verdict.total:g} cannot be a weighted mean of scores from {lowest:g} to {highest:g}. "
            "Score each criterion from 0 to 1, before weighting, and list any cap or penalty among the scores."
        )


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


def _objects_in(text: str) -> Iterator[_Found]:
    """Yield each top-level JSON object. Stop at one that is cut off, so that its inner objects are not taken."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while (start := text.find("{", position)) >= 0:
        try:
            found, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and _is_cut_off(error):
                return
            position = start + 1
        else:
            yield _Found(found, start, position)


def _is_cut_off(error: json.JSONDecodeError) -> bool:
    return not error.doc[error.pos :].strip()
