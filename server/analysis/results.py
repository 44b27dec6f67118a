"""The results that a question is about: for each suite, some of its runs, and the tasks that they answer for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from anyio import to_thread

from ...store.bulk_reads import load_scores
from ...store.exchange.imports import load_submissions
from ...store.exchange.submission import Submission
from ...store.records import Run
from ...store.suites import load_labels, load_task
from ...tasks.common.errors import some_of
from ...tasks.model import Labels, Task
from ...tasks.slices import DIMENSIONS, Slice, count_slices, fold, values_of
from ..core.context import ServerContext
from ..core.suites import find_suite, suite_names
from .pairs import PairResults, enter
from .scope import Scope, choose_scopes
from .subsets import with_subsets_named


@dataclass(frozen=True)
class Results:
    suite: str
    runs: dict[str, Run]
    labels: dict[str, Labels]
    """By task. Each of these tasks counts, whether or not a pair has run it."""
    versions: dict[str, str]
    instruments: dict[str, str]
    """What grades each task."""
    entrants: list[PairResults]
    vocabulary: dict[str, list[str]]
    notes: list[str]

    def tasks_in(self, chosen: Slice) -> list[str]:
        return [task for task, labels in self.labels.items() if chosen.holds(labels)]

    @property
    def suite_version(self) -> str:
        """Several, if the suite changed between the runs."""
        return ", ".join(sorted({run.plan.suite_version for run in self.runs.values()} - {""}))

    def parts(self, chosen: Slice) -> list["Part"]:
        """One for each subset that the slice touches, or else one for all of it."""
        slices = self.split(chosen, "subset")
        parts = [
            Part(self._speaking_for(subset), subset, part if len(slices) > 1 else chosen)
            for subset, part in slices.items()
        ]
        return parts or [Part(self, "", chosen)]

    def _speaking_for(self, subset: str) -> "Results":
        """Without submissions for other subsets, which leaves each pair one entrant."""

        def subset_of(entrant: PairResults) -> str:
            return fold(entrant.submission.subset or "") if entrant.submission else ""

        own = {one.pair: one for one in self.entrants if subset_of(one) == fold(subset)}
        general = {one.pair: one for one in self.entrants if not subset_of(one)}
        return replace(self, entrants=list((general | own).values()))

    def split(self, chosen: Slice, dimension: str) -> dict[str, Slice]:
        """The parts of a slice that some result speaks for, by value. A scenario is split at its top level."""
        values = {
            fold(value) for task in self.tasks_in(chosen) for value in values_of(self.labels[task], dimension)
        }
        for entrant in self.entrants:
            values.update(map(fold, entrant.submission.means(dimension) if entrant.submission else ()))

        wanted = [{fold(value) for value in term} for name, term in chosen.terms if name == dimension]
        is_exclusive = dimension not in ("capability", "scenario", "tag")
        others = tuple(term for term in chosen.terms if term[0] != dimension or not is_exclusive)
        return {
            value: Slice(terms=tuple(dict.fromkeys([*others, (dimension, (value,))])))
            for value in sorted(self.vocabulary[dimension])
            if fold(value) in values
            and not (dimension == "scenario" and "/" in value)
            and not (is_exclusive and any(fold(value) not in term for term in wanted))
        }

    def standard_slices(self, chosen: Slice) -> list[Slice]:
        """Those that comparisons and reports go through. Categories and tags are too many and too small."""
        dimensions = [name for name in DIMENSIONS if name not in ("category", "subset", "tag")]
        return [part for dimension in dimensions for part in self.split(chosen, dimension).values()]


@dataclass(frozen=True)
class Part:
    """Tasks that may be averaged together: they are of one suite and one subset."""

    results: Results
    subset: str
    slice: Slice

    @property
    def tasks(self) -> list[str]:
        return self.results.tasks_in(self.slice)

    @property
    def instrument(self) -> str:
        return some_of(sorted({self.results.instruments[task] for task in self.tasks}), 3)


async def gather(
    context: ServerContext,
    suite_text: str,
    run_ids: Sequence[str],
    *,
    over_whole_suite: bool = False,
    leaving_out: Collection[str] = (),
) -> list[Results]:
    """For each suite that is meant, and at least one. Raises InputError.

    Named runs answer for the tasks that they hold, as those were then. Otherwise it is the suite as it is now.
    """
    scopes = [
        replace(scope, runs={name: run for name, run in scope.runs.items() if name not in leaving_out})
        for scope in await choose_scopes(context, suite_text, run_ids)
    ]
    return [await _gather(context, scope, bool(run_ids), over_whole_suite) for scope in scopes]


def vocabulary_of(gathered: Sequence[Results]) -> dict[str, list[str]]:
    return {
        dimension: list(
            {fold(value): value for one in gathered for value in one.vocabulary[dimension]}.values()
        )
        for dimension in DIMENSIONS
    }


async def _gather(
    context: ServerContext, scope: Scope, are_runs_named: bool, over_whole_suite: bool
) -> Results:
    suite, runs, notes = scope.suite, scope.runs, list(scope.notes)
    marks = await load_scores(context.store, runs)
    submissions = await load_submissions(context.store, runs)

    is_added = suite in await suite_names(context)
    tasks: Sequence[Task] = (await find_suite(context, suite)).tasks if is_added or not runs else ()
    current = await to_thread.run_sync(lambda: {task.id: task.hash for task in tasks})
    held = {mark.task: mark.task_hash for mark in marks} if are_runs_named else {}
    versions = held if held and not (over_whole_suite or submissions) else current | held
    if len(versions) < len(current):
        notes.append(
            f"These runs hold {len(versions)} of the suite's {len(current)} tasks, and only those count."
        )

    by_hash = await load_labels(context.store, versions.values())
    labels = with_subsets_named({task: by_hash[version] for task, version in versions.items()})
    instruments = {task.id: task.instrument for task in tasks}
    for task, version in versions.items() - current.items():
        instruments[task] = (await load_task(context.store, version)).instrument

    entrants, left_out = await to_thread.run_sync(enter, runs, marks, submissions, versions)
    labelled = [*(task.labels for task in tasks), *labels.values()]
    vocabulary = await to_thread.run_sync(_vocabulary, labelled, submissions.values())
    return Results(suite, runs, labels, versions, instruments, entrants, vocabulary, notes + left_out)


def _vocabulary(labelled: Iterable[Labels], submissions: Iterable[Submission]) -> dict[str, list[str]]:
    """A submission names its own slices, so it can be read before its suite has been added."""
    vocabulary: dict[str, list[str]] = {}
    for dimension, counts in count_slices(labelled).items():
        published = dict.fromkeys(value for one in submissions for value in one.means(dimension))
        vocabulary[dimension] = list({fold(value): value for value in [*published, *counts]}.values())
    return vocabulary
