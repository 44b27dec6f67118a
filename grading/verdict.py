"""Reading a judge's reply. A reply that leaves doubt is not read at all."""

import json
import re
from collections.abc import Iterator
from statistics import fmean

from ..sandbox.gateway.chat import Json, mapping, well_formed
from ..tasks.frozen import Frozen

_TOTALS = ("total", "overall_score")
_KEYS = {*_TOTALS, "scores", "notes"}


class Verdict(Frozen):
    total: float
    scores: dict[str, float] = {}
    notes: str = ""


class UnreadableError(Exception):
    """The message is for the judge, who is asked again."""


def read_verdict(reply: str) -> Verdict:
    """The verdict is the reply's last JSON object. Earlier ones may be quoted from the agent."""
    candidates = [(found, end) for found, end in _objects_in(reply) if found.keys() & (_KEYS - {"notes"})]
    if not candidates:
        raise UnreadableError("It holds no whole JSON object with scores and a total.")

    last, end = candidates[-1]
    afterword = reply[end:].replace("```", "").strip()
    has_a_rival = any(len(found.keys() & _KEYS) > len(last.keys() & _KEYS) for found, _ in candidates)
    if has_a_rival or (
        afterword and (not last.keys() >= {"scores", "notes"} or re.search(r"[\d{]", afterword))
    ):
        raise UnreadableError("It is not clear which part is your own verdict.")
    return _verdict(well_formed(last))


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


def _objects_in(text: str) -> Iterator[tuple[Json, int]]:
    """Each JSON object that is not inside another, and where it ends."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while (start := text.find("{", position)) >= 0:
        try:
            found, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            position = start + 1
        else:
            yield found, position
