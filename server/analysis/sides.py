"""The two sides of a comparison: reading how each is named, and matching the pairs of one with the other's."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from ...store.bulk_reads import load_pairs
from ...store.runs import load_runs
from ...tasks.common.errors import InputError, some_of, unknown
from ..core.context import ServerContext
from .pairs import Pair, PairResults, name_of
from .results import Results, gather
from .scope import read_suites, suites_of_one_subset

Selector = dict[str, str]

_KEYS = ("run", "label", "model", "harness")
_RUN = re.compile(r"(run-\d+)(\..+)?", re.IGNORECASE)
"""An attempt's id starts with its run's."""


async def read_side(
    context: ServerContext, text: str, suite: str, other: Sequence[Results] = ()
) -> list[Results]:
    """`run-3`, `model=a, harness=b`, `label=nightly`, a mix of those, or a bare name.

    It gives the side's results in each suite that it has some in. If it names no run and shares a pair with the
    `other` side, it leaves out that side's runs. Raises InputError.
    """
    runs = await load_runs(context.store)
    pairs = await load_pairs(context.store)
    names = {
        "model": [model for model, _ in pairs],
        "harness": [harness for _, harness in pairs],
        "label": [run.label for run in runs if run.label],
    }

    run_ids: list[str] = []
    wanted: Selector = {}
    for term in filter(str.strip, text.split(",")):
        key, value = _read_term(term, names)
        if key == "run":
            run_ids.append(value)
        elif wanted.setdefault(key, value) != value:
            raise InputError(f"{text[:200]!r} names more than one {key}. Name one on each side.")
    if not (run_ids or wanted):
        raise InputError("Name both sides, each as a run id or as 'model=..., harness=...'.")

    if label := wanted.get("label"):
        labelled = [run for run in runs if run.label == label]
        suites = (
            await read_suites(context, suite, labelled)
            or await suites_of_one_subset(context, labelled)
            or [labelled[0].suite]
        )
        suite = ", ".join(suites)
        if not (found := [run.id for run in labelled if run.suite in suites]):
            raise InputError(f"No run of {suite} has the label {label!r}. list_runs shows the labels.")
        run_ids += found

    def fits(one: PairResults) -> bool:
        return (
            wanted.get("model", one.model) == one.model and wanted.get("harness", one.harness) == one.harness
        )

    async def gather_without(run_ids_taken: Collection[str]) -> tuple[list[Results], list[Results]]:
        everyone = await gather(context, suite, run_ids, leaving_out=run_ids_taken)
        return everyone, [replace(one, entrants=list(filter(fits, one.entrants))) for one in everyone]

    gathered, narrowed = await gather_without(())
    is_overlapping = not run_ids and _pairs_of(narrowed) & _pairs_of(other)
    if taken := [run_id for results in other for run_id in results.runs if is_overlapping]:
        gathered, narrowed = await gather_without(taken)

    if not any(results.entrants for results in narrowed):
        known = some_of(name_of(one.pair) for results in gathered for one in results.entrants) or "nothing"
        where = some_of(results.suite for results in gathered)
        apart = f", apart from {some_of(taken, 3)}" if taken else ""
        raise InputError(
            f"No result in the suite {where} fits {text[:200]!r}{apart}. There are results for: {known}. "
            "For another suite's, give suite."
        )
    return [results for results in narrowed if results.entrants]


def _pairs_of(side: Sequence[Results]) -> set[Pair]:
    return {entrant.pair for results in side for entrant in results.entrants}


def _read_term(term: str, names: dict[str, list[str]]) -> tuple[str, str]:
    key, _, value = (part.strip() for part in term.rpartition("="))
    key = key.lower().removesuffix("_id")
    if key and key not in _KEYS:
        raise unknown("part of a side", key, _KEYS)

    run = _RUN.fullmatch(value)
    if key == "run" or (run and not key):
        return "run", run[1] if run else value

    kinds = [key] if key else list(names)
    for kind in kinds:
        if found := _fitting(value, names[kind]):
            if len(found) > 1:
                raise InputError(f"{value!r} fits more than one {kind}. Name one of: {some_of(found)}.")
            return kind, found[0]
    raise unknown(
        key or "run, model, harness or label", value, (name for kind in kinds for name in names[kind])
    )


def _fitting(given: str, names: Iterable[str]) -> list[str]:
    """The exact name, else the name in any case, else a model's name without its provider."""
    readings: list[Callable[[str], bool]] = [
        lambda name: name == given,
        lambda name: name.casefold() == given.casefold(),
        lambda name: name.casefold().endswith(f"/{given.casefold()}"),
    ]
    for fits in readings:
        if found := sorted(filter(fits, set(names))):
            return found
    return []


def match(baseline: list[PairResults], candidate: list[PairResults]) -> list[tuple[PairResults, PairResults]]:
    """Like is set against like: the same pair, else the same model, else the same harness. Raises InputError."""
    keys: list[Callable[[PairResults], Hashable]] = [
        lambda one: one.pair,
        lambda one: one.model,
        lambda one: one.harness,
        lambda one: None,
    ]
    for key in keys:
        before, after = ({key(one): one for one in side} for side in (baseline, candidate))
        is_unambiguous = (len(before), len(after)) == (len(baseline), len(candidate))
        if is_unambiguous and (shared := [(before[name], after[name]) for name in before if name in after]):
            return shared

    first, second = (some_of((name_of(one.pair) for one in side), 5) for side in (baseline, candidate))
    raise InputError(
        f"The baseline ({first}) and the candidate ({second}) cannot be matched pair by pair. "
        "Add 'model=...' or 'harness=...' to a side, as in 'run-3, harness=builtin'."
    )
