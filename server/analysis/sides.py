"""The two sides of a comparison: reading how each is named, and matching the pairs of one with the other's."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from ...store.bulk_reads import load_pairs
from ...store.configurations import load_configured_runs
from ...store.records import Run
from ...store.runs import load_runs
from ...tasks.common.errors import InputError, some_of, unknown
from ..core.context import ServerContext
from .pairs import Pair, PairResults, name_of
from .results import Results, gather
from .scope import read_suites, suites_of_one_subset

Selector = dict[str, str]

_KEYS = ("run", "label", "model", "harness", "configuration")
_RUN = re.compile(r"(run-\d+)(\..+)?", re.IGNORECASE)
"""An attempt's id starts with its run's."""


async def read_side(
    context: ServerContext, text: str, suite: str, other: Sequence[Results] = ()
) -> list[Results]:
    """Load the results that one side of a comparison names, for each suite in which it has some.

    `text` is `run-3`, `model=a, harness=b`, `label=nightly`, `configuration=ID`, a mix of those, or a bare name.
    If it names no run and shares a pair with the `other` side, that side's runs are left out. Raises InputError.
    """
    runs = await load_runs(context.store)
    pairs = await load_pairs(context.store)
    names = {
        "model": [model for model, _ in pairs],
        "harness": [harness for _, harness in pairs],
        "label": [run.label for run in runs if run.label],
    }
    run_ids, wanted = _parse_side(text, names)
    if label := wanted.get("label"):
        labelled = [run for run in runs if run.label == label]
        suite, labelled_ids = await _within_suites(context, labelled, suite, f"the label {label!r}")
        run_ids += labelled_ids
    if "configuration" in wanted and not run_ids:
        suite, run_ids = await _runs_with_configuration(context, runs, wanted["configuration"], suite)

    gathered = await gather(context, suite, run_ids)
    selected = _select(gathered, wanted)
    excluded: list[str] = []
    if not run_ids and _pairs_of(selected) & _pairs_of(other):
        for results in other:
            excluded += results.runs
        gathered = await gather(context, suite, run_ids, leaving_out=excluded)
        selected = _select(gathered, wanted)

    if not selected:
        raise _no_results_error(text, gathered, excluded)
    return selected


def keys_in(side: str) -> set[str]:
    """Return the keys that a side gives, such as `run` or `label`. Of bare names, only a run's id is recognised."""
    keys: set[str] = set()
    for term in side.split(","):
        key, value = _split_term(term)
        if key:
            keys.add(key)
        elif _RUN.fullmatch(value):
            keys.add("run")
    return keys


def _split_term(term: str) -> tuple[str, str]:
    key, _, value = term.rpartition("=")
    return key.strip().lower().removesuffix("_id"), value.strip()


def _parse_side(text: str, names: dict[str, list[str]]) -> tuple[list[str], Selector]:
    """Return the run ids in the text, and the model, harness and label that it asks for."""
    run_ids: list[str] = []
    wanted: Selector = {}
    for term in filter(str.strip, text.split(",")):
        key, value = _read_term(term, names)
        if key == "run":
            run_ids.append(value)
        elif key in wanted and wanted[key] != value:
            raise InputError(f"{text[:200]!r} names more than one {key}. Name one on each side.")
        else:
            wanted[key] = value
    if not (run_ids or wanted):
        raise InputError("Name both sides, each as a run id or as 'model=..., harness=...'.")
    return run_ids, wanted


async def _runs_with_configuration(
    context: ServerContext, runs: Sequence[Run], configuration_id: str, suite_text: str
) -> tuple[str, list[str]]:
    run_ids = await load_configured_runs(context.store, configuration_id)
    if not run_ids:
        raise InputError(
            f"Unknown configuration {configuration_id[:50]!r}. Each row of get_leaderboard has a configuration_id."
        )
    configured = [run for run in runs if run.id in run_ids]
    return await _within_suites(context, configured, suite_text, "that configuration")


async def _within_suites(
    context: ServerContext, runs: Sequence[Run], suite_text: str, shared_trait: str
) -> tuple[str, list[str]]:
    """Return the suites to compare, separated by commas, and the ids of those of `runs` that belong to them."""
    suites = await read_suites(context, suite_text, runs)
    if not suites:
        suites = await suites_of_one_subset(context, runs) or [runs[0].suite]

    suite_text = ", ".join(suites)
    run_ids = [run.id for run in runs if run.suite in suites]
    if not run_ids:
        raise InputError(
            f"No run of {suite_text} has {shared_trait}. list_runs shows the runs and their labels."
        )
    return suite_text, run_ids


def _select(gathered: Sequence[Results], wanted: Selector) -> list[Results]:
    """Keep the pairs with the wanted model and harness, and drop the suites that have no such pair."""
    selected: list[Results] = []
    for results in gathered:
        pairs = results.entrants
        if "model" in wanted:
            pairs = [pair for pair in pairs if pair.model == wanted["model"]]
        if "harness" in wanted:
            pairs = [pair for pair in pairs if pair.harness == wanted["harness"]]
        if "configuration" in wanted:
            pairs = [pair for pair in pairs if pair.configuration_id == wanted["configuration"]]
        if pairs:
            selected.append(replace(results, entrants=pairs))
    return selected


def _no_results_error(text: str, gathered: Sequence[Results], excluded: Sequence[str]) -> InputError:
    known: list[str] = []
    for results in gathered:
        known += [name_of(pair.pair) for pair in results.entrants]
    suites = some_of(results.suite for results in gathered)
    apart = f", apart from {some_of(excluded, 3)}" if excluded else ""
    return InputError(
        f"No result in the suite {suites} fits {text[:200]!r}{apart}. "
        f"There are results for: {some_of(known) or 'nothing'}. To use another suite, give suite."
    )


def _pairs_of(side: Sequence[Results]) -> set[Pair]:
    pairs: set[Pair] = set()
    for results in side:
        pairs.update(pair.pair for pair in results.entrants)
    return pairs


def _read_term(term: str, names: dict[str, list[str]]) -> tuple[str, str]:
    """Parse `key=value` or a bare name. Returns the key and the value as the store spells it."""
    key, value = _split_term(term)
    if key and key not in _KEYS:
        raise unknown("part of a side", key, _KEYS)

    if key == "configuration":
        return key, value.lower()

    run = _RUN.fullmatch(value)
    if key == "run" or (run and not key):
        return "run", run[1] if run else value

    if key:
        return key, find_name(key, value, names[key])

    for kind, known in names.items():
        if _fitting(value, known):
            return kind, find_name(kind, value, known)
    raise unknown("run, model, harness or label", value, chain.from_iterable(names.values()))


def find_name(kind: str, given: str, names: Iterable[str]) -> str:
    """Return the one model, harness or label that the given text means. Raises InputError."""
    known = list(names)
    found = _fitting(given.strip(), known)
    if not found:
        raise unknown(kind, given, known)
    if len(found) > 1:
        raise InputError(f"{given!r} fits more than one {kind}. Name one of: {some_of(found)}.")
    return found[0]


def _fitting(given: str, names: Iterable[str]) -> list[str]:
    """Find the names that match: exactly, or else ignoring case, or else ignoring a model's provider."""
    readings: list[Callable[[str], bool]] = [
        lambda name: name == given,
        lambda name: name.casefold() == given.casefold(),
        lambda name: name.casefold().endswith(f"/{given.casefold()}"),
    ]
    for fits in readings:
        if found := sorted(filter(fits, set(names))):
            return found
    return []


def latest_configurations(side: Results) -> tuple[list[PairResults], list[PairResults]]:
    """Choose the configuration of each pair that a side stands for. Also returns the results that are left out.

    It is that of the pair's latest finished run, or of its latest run if none has finished.
    """

    def recency(results: PairResults) -> tuple[bool, int, str]:
        runs = [side.runs[run_id] for run_id in results.run_ids]
        return max(((run.status == "finished", len(run.id), run.id) for run in runs), default=(False, 0, ""))

    chosen: dict[Pair, PairResults] = {}
    for results in side.entrants:
        if results.pair not in chosen or recency(results) >= recency(chosen[results.pair]):
            chosen[results.pair] = results
    left_out = [results for results in side.entrants if results is not chosen[results.pair]]
    return list(chosen.values()), left_out


def match(baseline: list[PairResults], candidate: list[PairResults]) -> list[tuple[PairResults, PairResults]]:
    """Match baseline pairs with candidate pairs. Raises InputError if that cannot be done unambiguously.

    It tries the same model and harness, then the same model, then the same harness. If each side has only one pair,
    those two always match.
    """
    keys: list[Callable[[PairResults], Hashable]] = [
        lambda results: results.pair,
        lambda results: results.model,
        lambda results: results.harness,
        lambda _: None,
    ]
    for key in keys:
        before = {key(results): results for results in baseline}
        after = {key(results): results for results in candidate}
        is_unambiguous = len(before) == len(baseline) and len(after) == len(candidate)
        shared = [(before[name], after[name]) for name in before if name in after]
        if is_unambiguous and shared:
            return shared

    first = some_of([name_of(results.pair) for results in baseline], 5)
    second = some_of([name_of(results.pair) for results in candidate], 5)
    raise InputError(
        f"The baseline ({first}) and the candidate ({second}) cannot be matched pair by pair. "
        "Add 'model=...' or 'harness=...' to a side, as in 'run-3, harness=builtin'."
    )
