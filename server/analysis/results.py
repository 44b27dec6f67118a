"""Loading the results to analyse: for each suite, the chosen runs and the tasks that they are scored on."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from anyio import to_thread

from ...store.bulk_reads import CellScore, load_scores
from ...store.configurations import load_configurations
from ...store.exchange.imports import load_submissions
from ...store.exchange.submission import Submission
from ...store.records import Run
from ...store.suites import load_labels, load_task
from ...tasks.common.errors import some_of
from ...tasks.model import Labels, Task
from ...tasks.slices import ALL_DIMENSIONS, DIMENSIONS, Slice, count_slices, fold, labels_of, values_of
from ..core.context import ServerContext
from ..core.suites import find_suite, suite_names
from .differences import Variation
from .pairs import Pair, PairResults, enter
from .scope import Scope, choose_scopes
from .subsets import with_subsets_named


@dataclass(frozen=True)
class Results:
    """One suite's runs, tasks and pairs, loaded for analysis."""

    suite: str
    runs: dict[str, Run]
    labels: dict[str, Labels]
    """Each task's labels. Every task listed here counts, whether or not a pair has run it."""
    versions: dict[str, str]
    instruments: dict[str, str]
    """What grades each task."""
    entrants: list[PairResults]
    vocabulary: dict[str, list[str]]
    notes: list[str]

    def tasks_in(self, chosen: Slice) -> list[str]:
        return [task for task, labels in self.labels.items() if chosen.holds(labels)]

    def cell_scores(self) -> Iterator[CellScore]:
        """Yield every cell that counts, for all pairs and tasks."""
        for pair in self.entrants:
            for repeats in pair.cells.values():
                yield from repeats

    @property
    def suite_version(self) -> str:
        """The suite's version, or several with commas if the suite changed between the runs."""
        return ", ".join(sorted({run.plan.suite_version for run in self.runs.values()} - {""}))

    def parts(self, chosen: Slice) -> list["Part"]:
        """Divide a slice into one part for each subset in it. Without subsets, the whole slice is one part."""
        slices = self.split(chosen, "subset")
        if not slices:
            return [Part(self, "", chosen)]
        if len(slices) == 1:
            [subset] = slices
            return [Part(self._for_subset(subset), subset, chosen)]
        return [Part(self._for_subset(subset), subset, narrowed) for subset, narrowed in slices.items()]

    def _for_subset(self, subset: str) -> "Results":
        """Keep one result for each pair: its submission for this subset, or else its results for the whole suite."""
        for_suite: dict[tuple[Pair, Variation], PairResults] = {}
        for_subset: dict[tuple[Pair, Variation], PairResults] = {}
        for results in self.entrants:
            stated = fold(results.submission.subset or "") if results.submission else ""
            if stated == fold(subset):
                for_subset[results.pair, results.variation] = results
            if not stated:
                for_suite[results.pair, results.variation] = results
        return replace(self, entrants=list((for_suite | for_subset).values()))

    def split(self, chosen: Slice, dimension: str) -> dict[str, Slice]:
        """Narrow a slice to each value of a dimension that a task or a submission has. Returns the slices by value.

        Scenarios are split at their top level only.
        """
        values = self._values_present(chosen, dimension)

        # Where a task has only one value, the slice's own terms on the dimension select values and are then replaced.
        is_single_valued = dimension not in ("capability", "scenario", "tag")
        kept_terms: list[tuple[str, tuple[str, ...]]] = []
        for name, allowed in chosen.terms:
            if is_single_valued and name == dimension:
                values.intersection_update(map(fold, allowed))
            else:
                kept_terms.append((name, allowed))

        slices: dict[str, Slice] = {}
        for value in sorted(self.vocabulary[dimension]):
            is_nested_scenario = dimension == "scenario" and "/" in value
            if fold(value) in values and not is_nested_scenario:
                terms = dict.fromkeys([*kept_terms, (dimension, (value,))])
                slices[value] = Slice(terms=tuple(terms))
        return slices

    def _values_present(self, chosen: Slice, dimension: str) -> set[str]:
        """Return the dimension's values, folded, that occur in the slice's tasks or in any submission."""
        values: set[str] = set()
        for task in self.tasks_in(chosen):
            values.update(map(fold, values_of(self.labels[task], dimension)))
        for pair in self.entrants:
            if pair.submission:
                values.update(map(fold, pair.submission.means(dimension)))
        return values

    def standard_slices(self, chosen: Slice) -> list[Slice]:
        """List the slices that comparisons and reports cover. Categories and tags are too many and too small."""
        slices: list[Slice] = []
        for dimension in DIMENSIONS:
            if dimension not in ("category", "subset", "tag"):
                slices += self.split(chosen, dimension).values()
        return slices


@dataclass(frozen=True)
class Part:
    """Tasks whose scores may be averaged together, because they belong to one suite and one subset."""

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
    """Load the results of each suite that the arguments select, which is at least one. Raises InputError.

    With `run_ids`, only the tasks in those runs count, in the versions that were run, and `over_whole_suite` adds
    the suite's other tasks. Without `run_ids`, the suite's current tasks count. Runs in `leaving_out` are ignored.
    """
    gathered: list[Results] = []
    for scope in await choose_scopes(context, suite_text, run_ids):
        runs = {run_id: run for run_id, run in scope.runs.items() if run_id not in leaving_out}
        gathered.append(await _gather(context, replace(scope, runs=runs), bool(run_ids), over_whole_suite))
    return gathered


def vocabulary_of(gathered: Sequence[Results]) -> dict[str, list[str]]:
    """Merge the values that each dimension has in several suites."""
    vocabulary: dict[str, list[str]] = {}
    for dimension in ALL_DIMENSIONS:
        values: list[str] = []
        for results in gathered:
            values += results.vocabulary[dimension]
        vocabulary[dimension] = _distinct(values)
    return vocabulary


async def _gather(
    context: ServerContext, scope: Scope, are_runs_named: bool, over_whole_suite: bool
) -> Results:
    suite, runs, notes = scope.suite, scope.runs, list(scope.notes)
    cell_scores = await load_scores(context.store, runs)
    submissions = await load_submissions(context.store, runs)

    is_added = suite in await suite_names(context)
    tasks: Sequence[Task] = (await find_suite(context, suite)).tasks if is_added or not runs else ()
    current = await to_thread.run_sync(lambda: {task.id: task.hash for task in tasks})
    versions = current
    if are_runs_named and cell_scores:
        versions = {cell.task: cell.task_hash for cell in cell_scores}
        if over_whole_suite or submissions:
            versions = current | versions
    if len(versions) < len(current):
        notes.append(
            f"These runs hold {len(versions)} of the suite's {len(current)} tasks, and only those count."
        )

    by_hash = await load_labels(context.store, versions.values())
    labels = with_subsets_named({task: by_hash[version] for task, version in versions.items()})
    instruments = {task.id: task.instrument for task in tasks}
    for task, version in versions.items() - current.items():
        instruments[task] = (await load_task(context.store, version)).instrument

    configurations = await load_configurations(context.store, (cell.configuration_id for cell in cell_scores))
    pairs, left_out = await to_thread.run_sync(
        enter, runs, cell_scores, submissions, versions, configurations, are_runs_named
    )
    labelled = [*map(labels_of, tasks), *labels.values()]
    vocabulary = await to_thread.run_sync(_vocabulary, labelled, submissions.values())
    return Results(suite, runs, labels, versions, instruments, pairs, vocabulary, notes + left_out)


def _vocabulary(labelled: Iterable[Labels], submissions: Iterable[Submission]) -> dict[str, list[str]]:
    """List each dimension's values. Those of submissions are included, so they can be sliced without their suite."""
    vocabulary: dict[str, list[str]] = {}
    for dimension, counts in count_slices(labelled).items():
        published: dict[str, float] = {}
        for submission in submissions:
            published |= submission.means(dimension)
        vocabulary[dimension] = _distinct([*published, *counts])
    return vocabulary


def _distinct(values: Iterable[str]) -> list[str]:
    """Merge the spellings that a slice treats as the same value, keeping the last spelling."""
    return list({fold(value): value for value in values}.values())
