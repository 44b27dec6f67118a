"""The results that a question is about: one suite, some of its runs, and the tasks that they answer for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anyio import to_thread

from ...store.exchange.imports import load_submissions
from ...store.exchange.submission import Submission
from ...store.marks import load_marks
from ...store.records import Run
from ...store.runs import load_run, load_runs
from ...store.suites import load_labels
from ...tasks.errors import InputError, some_of
from ...tasks.model import Labels, Task
from ...tasks.slices import DIMENSIONS, Slice, count_slices, fold, values_of
from ..bench import Bench
from ..suites import STARTER_NOTE, default_suite_name, find_suite, suite_names
from .entrants import Entrant, enter


@dataclass(frozen=True)
class Results:
    suite: str
    runs: dict[str, Run]
    labels: dict[str, Labels]
    """By task. Each of these tasks counts, whether or not a pair has run it."""
    versions: dict[str, str]
    entrants: list[Entrant]
    vocabulary: dict[str, list[str]]
    notes: list[str]

    def tasks_in(self, chosen: Slice) -> list[str]:
        return [task for task, labels in self.labels.items() if chosen.holds(labels)]

    def subsets_of(self, tasks: Iterable[str]) -> list[str]:
        return sorted({self.labels[task].subset for task in tasks} - {""})

    def require_one_subset(self, tasks: Iterable[str]) -> None:
        if len(subsets := self.subsets_of(tasks)) > 1:
            raise InputError(
                f"These tasks span the subsets {some_of(subsets)}, which are never averaged together. "
                f"Choose one, as with the slice 'subset={subsets[0]}'."
            )

    def split(self, chosen: Slice, dimension: str) -> dict[str, Slice]:
        """The parts of a slice that some result speaks for, by value. A scenario is split at its top level."""
        values = {
            fold(value) for task in self.tasks_in(chosen) for value in values_of(self.labels[task], dimension)
        }
        for entrant in self.entrants:
            values.update(map(fold, entrant.submission.means(dimension) if entrant.submission else ()))

        wanted = [{fold(value) for value in term} for name, term in chosen.terms if name == dimension]
        is_exclusive = dimension not in ("capability", "scenario")
        others = tuple(term for term in chosen.terms if term[0] != dimension or not is_exclusive)
        return {
            value: Slice(terms=tuple(dict.fromkeys([*others, (dimension, (value,))])))
            for value in sorted(self.vocabulary[dimension])
            if fold(value) in values
            and not (dimension == "scenario" and "/" in value)
            and not (is_exclusive and any(fold(value) not in term for term in wanted))
        }

    def standard_slices(self, chosen: Slice) -> list[Slice]:
        """Those that comparisons and reports go through. Categories are too many and too small."""
        dimensions = [name for name in DIMENSIONS if name not in ("category", "subset")]
        return [part for dimension in dimensions for part in self.split(chosen, dimension).values()]


async def gather(
    bench: Bench, suite_name: str, run_ids: Sequence[str], *, over_whole_suite: bool = False
) -> Results:
    """Named runs answer for the tasks that they hold, as those were then. Otherwise it is the suite as it is now."""
    suite, runs, notes = await _choose_runs(bench, suite_name.strip().lower(), run_ids)
    marks = await load_marks(bench.store, runs)
    submissions = await load_submissions(bench.store, runs)

    is_added = suite in await suite_names(bench)
    tasks: Sequence[Task] = (await find_suite(bench, suite)).tasks if is_added or not runs else ()
    current = await to_thread.run_sync(lambda: {task.id: task.hash for task in tasks})
    held = {mark.task: mark.task_hash for mark in marks} if run_ids else {}
    versions = held if held and not (over_whole_suite or submissions) else current | held
    if len(versions) < len(current):
        notes.append(
            f"These runs hold {len(versions)} of the suite's {len(current)} tasks, and only those count."
        )

    by_hash = await load_labels(bench.store, versions.values())
    labels = {task: by_hash[version] for task, version in versions.items()}
    entrants, left_out = await to_thread.run_sync(enter, runs, marks, submissions, versions)
    labelled = [*(task.labels for task in tasks), *labels.values()]
    vocabulary = await to_thread.run_sync(_vocabulary, labelled, submissions.values())
    return Results(suite, runs, labels, versions, entrants, vocabulary, notes + left_out)


async def _choose_runs(
    bench: Bench, suite: str, run_ids: Sequence[str]
) -> tuple[str, dict[str, Run], list[str]]:
    if run_ids:
        named = [await load_run(bench.store, run_id) for run_id in run_ids]
        suites = sorted({run.suite for run in named} | ({suite} - {""}))
        if len(suites) > 1:
            raise InputError(
                f"That mixes the suites {some_of(suites)}, which are never averaged together. Ask for one at a time."
            )
        return suites[0], {run.id: run for run in named}, []

    runs = [run for run in await load_runs(bench.store) if run.plan.kind != "output"]
    notes: list[str] = []
    if not suite:
        with_results = list(dict.fromkeys(run.suite for run in runs))
        suite = await default_suite_name(bench)
        suite = suite if suite in with_results or not runs else with_results[0]
        notes += [STARTER_NOTE] if suite == "starter" else []
        if others := [name for name in with_results if name != suite]:
            notes.append(f"Other suites have results too: {some_of(others, 5)}.")
    return suite, {run.id: run for run in runs if run.suite == suite}, notes


def _vocabulary(labelled: Iterable[Labels], submissions: Iterable[Submission]) -> dict[str, list[str]]:
    """A submission names its own slices, so it can be read before its suite has been added."""
    vocabulary: dict[str, list[str]] = {}
    for dimension, counts in count_slices(labelled).items():
        published = dict.fromkeys(value for one in submissions for value in one.means(dimension))
        vocabulary[dimension] = list({fold(value): value for value in [*published, *counts]}.values())
    return vocabulary
