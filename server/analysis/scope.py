"""Choosing which suites and runs to analyse."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...store.records import Run
from ...store.runs import load_run, load_runs, load_task_hashes
from ...store.suites import load_labels
from ...tasks.common.errors import InputError, some_of
from ...tasks.model import Labels
from ...tasks.slices import Slice, count_slices, read_slice
from ...tasks.sources import KNOWN_SOURCES
from ..core.context import ServerContext
from ..core.suites import STARTER_NOTE, default_suite_name, suite_names
from .subsets import by_subset, with_subsets_named


@dataclass(frozen=True)
class Scope:
    suite: str
    runs: dict[str, Run]
    notes: list[str] = field(default_factory=list[str])


async def choose_scopes(context: ServerContext, suite_text: str, run_ids: Sequence[str]) -> list[Scope]:
    """Choose the runs to analyse, as one scope for each suite. There is at least one. Raises InputError."""
    if run_ids:
        runs = [await load_run(context.store, run_id) for run_id in run_ids]
        suites = sorted({run.suite for run in runs})
        asked = await read_suites(context, suite_text, runs)
        if asked and not set(suites) <= set(asked):
            raise InputError(
                f"That mixes the suites {some_of(sorted({*suites, *asked}))}, which do not share their tasks. "
                "Name runs of the same suite."
            )
        return [_scope(suite, runs) for suite in suites]

    runs = [run for run in await load_runs(context.store) if run.plan.traits.is_ranked]
    if suites := await read_suites(context, suite_text, runs):
        return [_scope(suite, runs) for suite in suites]
    return await _default_scopes(context, runs)


async def choose_tasks(
    context: ServerContext, task_hashes: Iterable[str], slice_text: str
) -> tuple[Slice, dict[str, Labels]]:
    """Read a slice against some tasks. Returns it, and the labels of the tasks in it by hash. Raises InputError."""
    labels = with_subsets_named(await load_labels(context.store, task_hashes))
    chosen = read_slice(slice_text, count_slices(labels.values()))
    return chosen, {version: labelled for version, labelled in labels.items() if chosen.holds(labelled)}


async def _default_scopes(context: ServerContext, runs: Sequence[Run]) -> list[Scope]:
    """Choose the suites when the caller names neither a suite nor a run. `runs` must be newest first."""
    with_results = list(dict.fromkeys(run.suite for run in runs))
    default = await default_suite_name(context)
    lacks_pawbench = default == "starter"
    if runs and default not in with_results:
        default = runs[0].suite

    suites = await suites_of_one_subset(context, runs) or [default]

    scopes = [_scope(suite, runs) for suite in suites]
    if suites == ["starter"] and lacks_pawbench:
        scopes[0].notes.append(STARTER_NOTE)
    if others := [name for name in with_results if name not in suites]:
        scopes[0].notes.append(f"Other suites have results too: {some_of(others, 5)}.")
    return scopes


async def read_suites(context: ServerContext, text: str, runs: Sequence[Run]) -> list[str]:
    """Parse suite names separated by commas.

    A name that is not a suite, such as `workbuddy`, expands to every `workbuddy-...` suite among the runs.
    """
    with_results = sorted({run.suite for run in runs})
    known = {*with_results, *await suite_names(context), *KNOWN_SOURCES}

    suites: list[str] = []
    for item in text.lower().split(","):
        name = item.strip()
        if not name:
            continue
        family = [suite for suite in with_results if suite.startswith(f"{name}-")]
        if family and name not in known:
            suites += family
        else:
            suites.append(name)
    return list(dict.fromkeys(suites))


async def suites_of_one_subset(context: ServerContext, runs: Sequence[Run]) -> list[str]:
    """List the suites that consist of one subset, if the newest run's suite is one of them.

    Some benchmarks come as one suite for each subset, and those are shown together. `runs` must be newest first.
    """
    newest = {run.suite: run for run in reversed(runs)}
    if not runs or not await _is_one_subset(context, runs[0]):
        return []
    return sorted([suite for suite, run in newest.items() if await _is_one_subset(context, run)])


async def _is_one_subset(context: ServerContext, run: Run) -> bool:
    hashes = await load_task_hashes(context.store, run.id, with_suite=True)
    return len(by_subset(await load_labels(context.store, hashes))) == 1


def _scope(suite: str, runs: Sequence[Run]) -> Scope:
    return Scope(suite, {run.id: run for run in runs if run.suite == suite})
