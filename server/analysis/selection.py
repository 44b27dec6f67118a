"""What a caller asks to analyse: a selection of runs, and the sides of a comparison. Text is parsed here, once."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import STARTER_NOTE, default_suite_name, suite_names
from pawbench_mcp.store.cells import load_pairs
from pawbench_mcp.store.configurations import load_configured_runs
from pawbench_mcp.store.records import Plan, Run
from pawbench_mcp.store.runs import load_run, load_runs, load_task_hashes
from pawbench_mcp.store.suites import load_labels
from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.model.task import Labels
from pawbench_mcp.tasks.slices import Slice, by_subset, count_slices, read_slice, with_subsets_named
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

_KEYS = ("run", "label", "model", "harness", "configuration")
_RUN = re.compile(r"(run-\d+)(\..+)?", re.IGNORECASE)
"""An attempt's id starts with its run's."""
_TERM = re.compile(
    r"""\s* (?: (?P<key>\w+) \s* = \s* )?
        (?: (?P<double>"(?:[^"\\]|\\["\\])*") \s* | '(?P<single>[^']*)' \s* | (?P<plain>[^,]*) ) (?: , | \Z )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Selection:
    """The named runs, or else all the runs of some suites."""

    suite: str = ""
    """Names with commas between them. If it is empty, the runs decide, or else the default."""
    run_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Side:
    """Some of the results, such as one side of a comparison. An empty field allows any value."""

    run_ids: tuple[str, ...] = ()
    label: str = ""
    model: str = ""
    harness: str = ""
    configuration: str = ""

    @property
    def names_runs(self) -> bool:
        return bool(self.run_ids or self.label)

    def allows(self, model: str, harness: str) -> bool:
        return self.model in ("", model) and self.harness in ("", harness)

    def __str__(self) -> str:
        """Write the side as `read_side` reads it."""
        terms = list(self.run_ids)
        for key in ("label", "model", "harness", "configuration"):
            value: str = getattr(self, key)
            if "," in value or value != value.strip() or value.startswith(("'", '"')):
                value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
            if value:
                terms.append(f"{key}={value}")
        return ", ".join(terms)


@dataclass(frozen=True)
class SuiteRuns:
    suite: str
    runs: dict[str, Run]
    are_named: bool
    notes: list[str] = field(default_factory=list[str])


def run_ids_in(*texts: str) -> tuple[str, ...]:
    """Read run ids with commas between them."""
    run_ids = [run_id.strip().lower() for run_id in ",".join(texts).split(",")]
    return tuple(dict.fromkeys(filter(None, run_ids)))


def run_number(run_id: str) -> int:
    """A later run has a higher number."""
    return int(run_id.removeprefix("run-"))


async def select_runs(context: ServerContext, selection: Selection) -> list[SuiteRuns]:
    """Find the selected runs of each suite. There is at least one suite. Raises InputError."""
    if selection.run_ids:
        runs = [await load_run(context.store, run_id) for run_id in selection.run_ids]
        for run in runs:
            run.require_scores()
        suites = sorted({run.suite for run in runs})
        asked = await _read_suites(context, selection.suite, runs)
        if asked and not set(suites) <= set(asked):
            raise InputError(
                f"That mixes the suites {some_of(sorted({*suites, *asked}))}, which do not share their tasks. "
                "Name runs of the same suite."
            )
        return _by_suite(suites, runs, are_named=True)

    runs = [run for run in await load_runs(context.store) if run.plan.traits.is_ranked]
    if suites := await _read_suites(context, selection.suite, runs):
        return _by_suite(suites, runs, are_named=False)

    with_results = list(dict.fromkeys(run.suite for run in runs))
    default = await default_suite_name(context)
    suites = await _suites_of_one_subset(context, runs)
    if not suites:
        suites = [runs[0].suite if runs and default not in with_results else default]

    selected = _by_suite(suites, runs, are_named=False)
    if suites == [default] == ["starter"]:
        selected[0].notes.append(STARTER_NOTE)
    if others := [name for name in with_results if name not in suites]:
        selected[0].notes.append(f"Other suites have results too: {some_of(others, 5)}.")
    return selected


async def find_baseline_run(context: ServerContext, run: Run) -> Run | None:
    """Find the latest earlier run of the same model on these tasks, in one harness, if the two can get a verdict."""

    def is_plain(plan: Plan) -> bool:
        return (
            plan.kind == "run" and len(plan.harnesses) == 1 and not (plan.chosen_from or plan.fills_gaps_of)
        )

    for earlier in await load_runs(context.store) if is_plain(run.plan) else ():
        has_the_tasks = earlier.suite == run.suite and earlier.plan.slice in (run.plan.slice, str(Slice()))
        is_over = earlier.status == "finished" and run_number(earlier.id) < run_number(run.id)
        if has_the_tasks and is_over and is_plain(earlier.plan) and earlier.plan.models == run.plan.models:
            return earlier
    return None


async def labels_in_slice(
    context: ServerContext, task_hashes: Iterable[str], slice_text: str
) -> tuple[Slice, dict[str, Labels]]:
    """Read a slice against some tasks. Returns it, and the labels of the tasks in it by hash. Raises InputError."""
    labels = with_subsets_named(await load_labels(context.store, task_hashes))
    chosen = read_slice(slice_text, count_slices(labels.values()))
    return chosen, {version: labelled for version, labelled in labels.items() if chosen.holds(labelled)}


async def selection_of(context: ServerContext, side: Side, suite: str) -> Selection:
    """Select the runs in which to look for a side's results. Raises InputError."""
    runs = await load_runs(context.store)
    if side.label:
        matching, trait = [run for run in runs if run.label == side.label], f"the label {side.label!r}"
    elif side.configuration and not side.run_ids:
        run_ids = await load_configured_runs(context.store, side.configuration.partition("-")[0])
        matching, trait = [run for run in runs if run.id in run_ids], "that configuration"
    else:
        matching, trait = [], ""
    if not matching:
        return Selection(suite, side.run_ids)

    suites = await _read_suites(context, suite, matching)
    if not suites:
        suites = await _suites_of_one_subset(context, matching) or [matching[0].suite]
    suite = ", ".join(suites)
    matching = [run for run in matching if run.suite in suites]
    if not matching:
        raise InputError(f"No run of {suite} has {trait}. list_runs shows the runs and their labels.")

    # A configuration stands for its row of the leaderboard. A fork has no row, so its runs must be named.
    if not side.label and any(run.plan.traits.is_ranked for run in matching):
        return Selection(suite)
    return Selection(suite, (*side.run_ids, *(run.id for run in matching)))


async def read_side(context: ServerContext, text: str) -> Side:
    """Read `run-3`, `model=a, harness=b`, `label="low, v2"`, a bare name, or a mix of those. Raises InputError."""
    names = await _stored_names(context)
    side = Side()
    for term in _TERM.finditer(text):
        key, value = _read_term(term, names)
        if key == "run":
            side = replace(side, run_ids=(*side.run_ids, value))
        elif key and getattr(side, key) not in ("", value):
            raise InputError(f"{text[:200]!r} names more than one {key}. Name one on each side.")
        elif key:
            side = replace(side, **{key: value})
    if side == Side():
        raise InputError("Name both sides, each as a run id or as 'model=..., harness=...'.")
    return side


async def read_pair_filter(context: ServerContext, model: str, harness: str) -> Side:
    """Find the model and the harness that these words mean. Either may be empty. Raises InputError."""
    if not (model or harness):
        return Side()
    names = await _stored_names(context)
    return Side(
        model=model and find_name("model", model, names["model"]),
        harness=harness and find_name("harness", harness, names["harness"]),
    )


def find_name(kind: str, given: str, names: Iterable[str]) -> str:
    """Return the one model, harness or label that the given text means. Raises InputError."""
    known = list(names)
    found = _fitting(given, known) or _fitting(given.strip(), known)
    if not found:
        raise unknown(kind, given, known)
    if len(found) > 1:
        raise InputError(f"{given!r} fits more than one {kind}. Name one of: {some_of(found)}.")
    return found[0]


def _by_suite(suites: Sequence[str], runs: Sequence[Run], *, are_named: bool) -> list[SuiteRuns]:
    return [
        SuiteRuns(suite, {run.id: run for run in runs if run.suite == suite}, are_named) for suite in suites
    ]


async def _read_suites(context: ServerContext, text: str, runs: Sequence[Run]) -> list[str]:
    """Read suite names. One that is no suite, such as `workbuddy`, stands for every `workbuddy-...` among the runs."""
    with_results = sorted({run.suite for run in runs})
    known = {*with_results, *await suite_names(context), *KNOWN_SOURCES}

    suites: list[str] = []
    for item in text.lower().split(","):
        name = item.strip()
        family = [suite for suite in with_results if suite.startswith(f"{name}-")]
        if family and name not in known:
            suites += family
        elif name:
            suites.append(name)
    return list(dict.fromkeys(suites))


async def _suites_of_one_subset(context: ServerContext, runs: Sequence[Run]) -> list[str]:
    """List the suites that consist of one subset, if the newest run's suite is one of them.

    Some benchmarks come as one suite for each subset, and those are shown together. `runs` must be newest first.
    """

    async def is_one_subset(run: Run) -> bool:
        hashes = await load_task_hashes(context.store, run.id, with_suite=True)
        return len(by_subset(await load_labels(context.store, hashes))) == 1

    if not runs or not await is_one_subset(runs[0]):
        return []
    newest = {run.suite: run for run in reversed(runs)}
    return sorted([suite for suite, run in newest.items() if await is_one_subset(run)])


async def _stored_names(context: ServerContext) -> dict[str, list[str]]:
    pairs = await load_pairs(context.store)
    return {
        "model": [model for model, _ in pairs],
        "harness": [harness for _, harness in pairs],
        "label": [run.label for run in await load_runs(context.store) if run.label],
    }


def _read_term(term: re.Match[str], names: dict[str, list[str]]) -> tuple[str, str]:
    """Return a term's key, and its value as the store spells it. Both are empty for an empty term."""
    key = (term["key"] or "").lower().removesuffix("_id")
    if term["double"]:
        value = json.loads(term["double"], strict=False)
    else:
        value = term["single"] or (term["plain"] or "").strip()

    if key and key not in _KEYS:
        value = term[0].strip(", ")  # A bare name may hold an equals sign.
        if not _fitting(value, chain.from_iterable(names.values())):
            raise unknown("part of a side", key, _KEYS)
        key = ""

    run = _RUN.fullmatch(value)
    if key == "run" or (run and not key):
        return "run", (run[1] if run else value).lower()
    if key == "configuration":
        return key, value.lower()
    if key:
        if any(name.startswith(f"{value},") for name in names[key]) and not _fitting(value, names[key]):
            raise InputError(f'Unknown {key} {value[:200]!r}. Quote a name that has a comma: {key}="a, b".')
        return key, find_name(key, value, names[key])
    if not value:
        return "", ""

    for kind, known in names.items():
        if _fitting(value, known):
            return kind, find_name(kind, value, known)
    raise unknown("run, model, harness or label", value, chain.from_iterable(names.values()))


def _fitting(given: str, names: Iterable[str]) -> list[str]:
    """Find the names that match: exactly, or else ignoring case, or else ignoring a model's provider."""
    distinct, folded = sorted(set(names)), given.casefold()
    if given in distinct:
        return [given]
    in_any_case = [name for name in distinct if name.casefold() == folded]
    return in_any_case or [name for name in distinct if name.casefold().endswith(f"/{folded}")]
