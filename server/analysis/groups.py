"""Sorting pairs into the groups that a leaderboard has rows for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from ...sandbox.apps.running import BROWSER
from ...sandbox.gateway.models import Model
from ...store.records import NO_MODEL
from .differences import joined, with_variation
from .pairs import PairResults

GroupBy = Literal["pair", "model", "harness", "size", "family"]

UNKNOWN = "unknown"


def group(
    pairs: Sequence[PairResults], by: GroupBy, aliases: Mapping[str, Model]
) -> list[tuple[dict[str, str], list[PairResults]]]:
    """Group the pairs. Returns, for each group, the fields that name its row and its members.

    A pair with no model, such as `oracle`, is included only when grouping by pair or by harness.
    """
    groups = defaultdict[tuple[tuple[str, str], ...], list[PairResults]](list)
    for pair in pairs:
        if pair.model != NO_MODEL or by in ("pair", "harness"):
            groups[tuple(_names(pair, by, aliases).items())].append(pair)
    return [(dict(names), members) for names, members in groups.items()]


def is_balanced(groups: Sequence[Sequence[PairResults]], by: GroupBy) -> bool:
    """Tell whether every group was run with the same harnesses or, for groups of harnesses, the same models."""
    if by == "pair":
        return True

    counterparts: set[frozenset[str]] = set()
    for members in groups:
        with_model = [pair for pair in members if pair.model != NO_MODEL]
        if with_model:
            counterparts.add(
                frozenset(pair.model if by == "harness" else pair.harness for pair in with_model)
            )
    return len(counterparts) < 2


def _names(pair: PairResults, by: GroupBy, aliases: Mapping[str, Model]) -> dict[str, str]:
    """Return the fields that name the pair's row. Rows are kept apart by their limits and by their own settings."""
    variation = pair.variation
    if by == "pair":
        differing = str(variation)
    elif by == "harness":
        differing = joined(variation.harness, variation.limits)
    else:
        differing = joined(variation.model, variation.limits)

    names = _plain_names(pair, by, aliases)
    if differing:
        names["variation"] = differing
    return names


def matrix_axes(pair: PairResults) -> tuple[str, str] | None:
    """Name the line and the column of a pair that has a variation, in a matrix of models and harnesses."""
    variation = pair.variation
    if not str(variation):
        return None
    line = with_variation(pair.model, joined(variation.model, variation.limits))
    return line, with_variation(pair.harness, variation.harness)


def _plain_names(pair: PairResults, by: GroupBy, aliases: Mapping[str, Model]) -> dict[str, str]:
    """Browser results never share a row with tool-calling results."""
    if by == "pair":
        return {"model": pair.model, "harness": pair.harness}
    if by == "harness":
        return {"harness": pair.harness}

    variants = pair.harness.split("+")[1:]
    suffix = f" ({BROWSER})" if BROWSER in variants else ""
    if by == "model":
        if suffix:
            return {"model": pair.model, "group": pair.model + suffix}
        return {"model": pair.model}

    model = aliases.get(pair.model) or Model(model=pair.model)
    if pair.configuration.model not in ("", model.model):  # The alias has been edited since.
        model = Model(model=pair.configuration.model)
    name = _size(model) if by == "size" else _family(model)
    return {"group": name + suffix}


def _size(model: Model) -> str:
    """Return the configured size, or else the first size in the name: `qwen3.6-35b-a3b` gives `35B`."""
    if model.size:
        return model.size
    stated = re.search(r"(?<![a-z\d.])(\d+(?:\.\d+)?[bm])(?![a-z\d])", model.model.lower())
    return stated[1].upper() if stated else UNKNOWN


def _family(model: Model) -> str:
    """Return the configured family, or else the letters that start the name: `qwen3.6-plus` gives `qwen`."""
    if model.family:
        return model.family
    word = re.match(r"[a-z]+", model.model.rpartition("/")[2].lower())
    return word[0] if word else UNKNOWN
