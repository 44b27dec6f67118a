"""Reading a judge's reply. A reply that leaves doubt is not read at all."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from ..tasks.common.frozen import Frozen
from ..tasks.common.json_values import Json, mapping, well_formed

_TOTALS = ("total", "overall_score")
_KEYS = {*_TOTALS, "scores", "notes"}


class Verdict(Frozen):
    total: float
    scores: dict[str, float] = {}
    notes: str = ""


class _Found(NamedTuple):
    content: Json
    start: int
    end: int


class UnreadableError(Exception):
    """The message is for the judge, who is asked again."""


def read_verdict(reply: str, evidence: str = "") -> Verdict:
    """The verdict is the reply's last JSON object, unless that may be quoted from the agent's `evidence`."""
    candidates = [one for one in _objects_in(reply) if one.content.keys() & (_KEYS - {"notes"})]
    if not candidates:
        raise UnreadableError("It holds no whole JSON object with scores and a total.")

    *earlier, last = candidates
    verdict = _verdict(well_formed(last.content))
    before, after = (_bare(text) for text in (reply[: last.start], reply[last.end :]))

    is_quoted = bool(before) and _bare(reply[last.start : last.end]) in _bare(evidence)
    is_followed = bool(after) and (
        not last.content.keys() >= {"scores", "notes"} or re.search(r"[\d{]", after)
    )
    if is_quoted or is_followed or any(_is_rival(one.content, last.content, verdict) for one in earlier):
        raise UnreadableError("It is not clear which part is your own verdict.")
    return verdict


def _is_rival(earlier: Json, last: Json, verdict: Verdict) -> bool:
    """An earlier object that is fuller, or as full and harsher, may be the judge's own."""
    lead = len(earlier.keys() & _KEYS) - len(last.keys() & _KEYS)
    with suppress(UnreadableError):
        return lead > 0 or (lead == 0 and _verdict(earlier).total < verdict.total)
    return False


def _bare(text: str) -> str:
    return re.sub(r"```(json)?|[\s\\]", "", text)


def _verdict(found: Json) -> Verdict:
    totals = [_fraction(found[key]) for key in _TOTALS if found.get(key) is not None]
    # Beside a sound total, a criterion marked "n/a" does no harm.
    given = mapping(found.get("scores")).items()
    scores = {name: _fraction(value) for name, value in given if not totals or isinstance(value, int | float)}
    if not totals and not scores:
        raise UnreadableError("It gives neither a total nor any score.")
    return Verdict(
        total=totals[0] if totals else fmean(scores.values()),
        scores=scores,
        notes=str(found.get("notes") or ""),
    )


def _fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise UnreadableError(
            f"Every score and the total must be a number from 0 to 1, and {value!r:.50} is not."
        )
    return value


def _objects_in(text: str) -> Iterator[_Found]:
    """Each JSON object that is not inside another, whether that other is whole or was cut off."""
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
