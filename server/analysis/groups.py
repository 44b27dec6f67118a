"""Sorting pairs into the groups that a leaderboard has rows for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from ...sandbox.apps.running import BROWSER
from ...sandbox.gateway.models import Model
from ...store.records import NO_MODEL
from .pairs import PairResults

GroupBy = Literal["pair", "model", "harness", "size", "family"]

UNKNOWN = "unknown"


def group(
    entrants: Sequence[PairResults], by: GroupBy, aliases: Mapping[str, Model]
) -> list[tuple[dict[str, str], list[PairResults]]]:
    """Each group's members, with the fields that name its row. A baseline has no model to be grouped by."""
    groups = defaultdict[tuple[tuple[str, str], ...], list[PairResults]](list)
    for entrant in entrants:
        if entrant.model != NO_MODEL or by in ("pair", "harness"):
            groups[tuple(_names(entrant, by, aliases).items())].append(entrant)
    return [(dict(names), members) for names, members in groups.items()]


def is_balanced(groups: Sequence[Sequence[PairResults]], by: GroupBy) -> bool:
    """Whether the groups differ only in what they are grouped by."""
    counterparts = {
        frozenset(one.model if by == "harness" else one.harness for one in members if one.model != NO_MODEL)
        for members in groups
    }
    return by == "pair" or len(counterparts - {frozenset[str]()}) < 2


def _names(entrant: PairResults, by: GroupBy, aliases: Mapping[str, Model]) -> dict[str, str]:
    """The browser is another way into a task, so it never shares a row with the tools."""
    way_in = f" ({BROWSER})" if BROWSER in entrant.harness.split("+")[1:] else ""
    if by in ("size", "family"):
        model = aliases.get(entrant.model) or Model(model=entrant.model)
        return {"group": (_size(model) if by == "size" else _family(model)) + way_in}

    names = {"model": entrant.model, "harness": entrant.harness}
    if by == "model" and way_in:
        return {"model": entrant.model, "group": entrant.model + way_in}
    return names if by == "pair" else {by: names[by]}


def _size(model: Model) -> str:
    """`qwen3.6-35b-a3b` has 35B parameters, of which 3B are active."""
    stated = re.search(r"(?<![a-z\d.])(\d+(?:\.\d+)?[bm])(?![a-z\d])", model.model.lower())
    return model.size or (stated[1].upper() if stated else UNKNOWN)


def _family(model: Model) -> str:
    word = re.match(r"[a-z]+", model.model.rpartition("/")[2].lower())
    return model.family or (word[0] if word else UNKNOWN)
