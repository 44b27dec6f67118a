"""Loading a suite's results, viewing them on a slice, and writing the call that would fill their gaps.

`load_results` reads the selected runs' cells, and groups them by pair. A `View` narrows those pairs to one slice of
one subset, and sums up each. Scores are never averaged across suites or subsets.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from anyio import to_thread

from pawbench_mcp.server.analysis.pairs import PairResults, group_by_pair, pairs_on_tasks, published_pairs
from pawbench_mcp.server.analysis.scores import Summary, summarise
from pawbench_mcp.server.analysis.selection import Selection, Side, SuiteRuns, run_number, select_runs
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, suite_names
from pawbench_mcp.store.cells import CellScore, load_scores
from pawbench_mcp.store.configurations import load_configurations
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Run
from pawbench_mcp.store.submissions import load_submissions
from pawbench_mcp.store.suites import load_labels, load_task
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.slices import (
    ALL_DIMENSIONS,
    DIMENSIONS,
    Slice,
    count_slices,
    fold,
    labels_of,
    read_slice,
    values_of,
    with_subsets_named,
)

MAX_TASKS_NAMED = 30


@dataclass(frozen=True)
class Catalogue:
    """A suite's tasks, and the slices that they form. It remembers its answers, as a report asks for each often."""

    labels: Mapping[str, Labels]
    versions: Mapping[str, str]
    """The hash of each task's current version, or of the version that was run if the suite no longer has it."""
    instruments: Mapping[str, str]
    """What grades each task."""
    published: Mapping[str, Sequence[str]]
    """The values that submissions give a mean for, by dimension. They can be sliced without their suite."""
    _tasks: dict[Slice, list[str]] = field(default_factory=dict[Slice, list[str]])
    _splits: dict[tuple[Slice, str], dict[str, Slice]] = field(
        default_factory=dict[tuple[Slice, str], dict[str, Slice]]
    )

    @cached_property
    def vocabulary(self) -> dict[str, list[str]]:
        vocabulary: dict[str, list[str]] = {}
        for dimension, counts in count_slices(self.labels.values()).items():
            vocabulary[dimension] = _distinct([*self.published[dimension], *counts])
        return vocabulary

    def tasks_in(self, chosen: Slice) -> list[str]:
        if chosen not in self._tasks:
            self._tasks[chosen] = [task for task, labels in self.labels.items() if chosen.holds(labels)]
        return self._tasks[chosen]

    def split(self, chosen: Slice, dimension: str) -> dict[str, Slice]:
        """Narrow a slice to each value of a dimension that a task or a submission has. Returns the slices by value.

        Scenarios are split at their top level only.
        """
        if (chosen, dimension) in self._splits:
            return self._splits[chosen, dimension]

        values = set(self.published[dimension])
        for task in self.tasks_in(chosen):
            values.update(values_of(self.labels[task], dimension))
        present = set(map(fold, values))

        # Where a task has only one value, the slice's own terms on the dimension select values and are then replaced.
        is_single_valued = dimension not in ("capability", "scenario", "tag")
        kept_terms: list[tuple[str, tuple[str, ...]]] = []
        for name, allowed in chosen.terms:
            if is_single_valued and name == dimension:
                present.intersection_update(map(fold, allowed))
            else:
                kept_terms.append((name, allowed))

        slices = self._splits[chosen, dimension] = dict[str, Slice]()
        for value in sorted(self.vocabulary[dimension] if present else ()):
            if fold(value) in present and not (dimension == "scenario" and "/" in value):
                slices[value] = Slice(terms=tuple(dict.fromkeys([*kept_terms, (dimension, (value,))])))
        return slices

    def standard_slices(self, chosen: Slice) -> list[Slice]:
        """List the slices that comparisons and reports cover. Categories and tags are too many and too small."""
        slices: list[Slice] = []
        for dimension in DIMENSIONS:
            if dimension not in ("category", "subset", "tag"):
                slices += self.split(chosen, dimension).values()
        return slices


@dataclass(frozen=True)
class Results:
    """One suite's selected runs, with each pair's results on all tasks."""

    suite: str
    runs: Mapping[str, Run]
    are_runs_named: bool
    catalogue: Catalogue
    pairs: Sequence[PairResults]
    chosen_cells: Sequence[CellScore]
    """The cells that were left out, because they came about through an earlier result."""
    notes: Sequence[str]

    @property
    def cells(self) -> list[CellScore]:
        """Every cell that counts for any pair, once."""
        return list({cell.cell_id: cell for pair in self.pairs for cell in pair.all_cells}.values())

    @property
    def suite_version(self) -> str:
        """The suite's version, or several with commas if the suite changed between the runs."""
        return ", ".join(sorted({run.plan.suite_version for run in self.runs.values()} - {""}))

    def chosen_cells_of(self, side: Side) -> list[CellScore]:
        return [cell for cell in self.chosen_cells if side.allows(cell.model, cell.harness)]

    def views(self, chosen: Slice, side: Side | None = None) -> list["View"]:
        """Return a view of each subset in a slice that has results. Without any, there is one empty view."""
        side = side or Side()
        subsets = self.catalogue.split(chosen, "subset")
        if len(subsets) < 2:
            return [View(self, next(iter(subsets), ""), chosen, side)]
        views = [View(self, subset, narrowed, side) for subset, narrowed in subsets.items()]
        return [view for view in views if view.pairs] or [View(self, "", chosen, side)]


@dataclass(frozen=True)
class View:
    """Results whose scores may be set beside each other: those of one suite and one subset, on one slice."""

    results: Results
    subset: str
    slice: Slice
    side: Side = field(default_factory=Side)

    def on(self, chosen: Slice) -> "View":
        return self if chosen == self.slice else replace(self, slice=chosen)

    def of(self, side: Side) -> "View":
        return replace(self, side=side)

    @property
    def pairs(self) -> list[PairResults]:
        """The results of each pair that was asked to run any of the slice's tasks."""
        return self._pairs_and_notes[0]

    @property
    def notes(self) -> list[str]:
        """What was left out, and why."""
        in_slice = set(self.slice_tasks)
        chosen = [cell for cell in self.results.chosen_cells_of(self.side) if cell.task in in_slice]
        notes = list(self._pairs_and_notes[1])
        if run_ids := sorted({cell.run_id for cell in chosen}, key=run_number):
            notes.append(
                f"Left out, as an earlier result or the grading was known: {counted(len(chosen), 'cell')} of "
                f"{some_of(run_ids, 5)}. Name those runs to see them."
            )
        return notes

    @property
    def slice_tasks(self) -> list[str]:
        return self.results.catalogue.tasks_in(self.slice)

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks in view: those of the slice that any listed pair was asked to run."""
        asked: set[str] = set()
        for pair in self.pairs:
            if pair.submission:
                return self.slice_tasks
            asked.update(pair.cells)
        return [task for task in self.slice_tasks if task in asked]

    @cached_property
    def summaries(self) -> list[tuple[PairResults, Summary]]:
        return [(pair, summarise(pair, self.tasks, self.slice)) for pair in self.pairs]

    @property
    def instrument(self) -> str:
        return some_of(sorted({self.results.catalogue.instruments[task] for task in self.slice_tasks}), 3)

    @cached_property
    def _pairs_and_notes(self) -> tuple[list[PairResults], list[str]]:
        # A pair's submission for this subset comes before its submission for the whole suite.
        measured: list[PairResults] = []
        published: dict[tuple[str, str], PairResults] = {}
        for pair in self.results.pairs:
            if not pair.is_on(self.side):
                continue
            if not pair.submission:
                measured.append(pair)
            elif not pair.submission.subset:
                published.setdefault(pair.pair, pair)
            elif fold(pair.submission.subset) == fold(self.subset):
                published[pair.pair] = pair

        return pairs_on_tasks(
            [*measured, *published.values()],
            self.slice_tasks,
            self.results.catalogue.versions,
            keep_all=self.results.are_runs_named,
        )


async def load_results(
    context: ServerContext, selection: Selection, *, leaving_out: Collection[str] = ()
) -> list[Results]:
    """Load the results of each selected suite, which is at least one. Raises InputError."""
    loaded: list[Results] = []
    for selected in await select_runs(context, selection):
        runs = {run_id: run for run_id, run in selected.runs.items() if run_id not in leaving_out}
        has_tasks = selected.suite in await suite_names(context) or not runs
        tasks = (await find_suite(context, selected.suite)).tasks if has_tasks else ()
        loaded.append(await _load(context, replace(selected, runs=runs), tasks))
    return loaded


async def load_run_results(context: ServerContext, run: Run) -> Results:
    """Load one run's results, without the rest of its suite."""
    return await _load(context, SuiteRuns(run.suite, {run.id: run}, are_named=True), ())


def read_slice_of(loaded: Iterable[Results], text: str) -> Slice:
    """Read a slice against the values that any of these suites has. Raises InputError."""
    vocabulary: dict[str, list[str]] = {dimension: [] for dimension in ALL_DIMENSIONS}
    for results in loaded if text else ():
        for dimension, values in results.catalogue.vocabulary.items():
            vocabulary[dimension] = _distinct([*vocabulary[dimension], *values])
    return read_slice(text, vocabulary)


def whole_views(loaded: Iterable[Results]) -> list[View]:
    """Return a view of all the tasks of each suite and subset."""
    return [view for results in loaded for view in results.views(Slice())]


def how_to_fill(cells: Iterable[CellScore], runs: Mapping[str, Run]) -> str:
    """Say how to get a score for the gaps among these cells, or return "" if there is none."""
    runs_by_status = {cell.status: runs[cell.run_id] for cell in cells if cell.score is None}
    for status in (*UNDER_WAY, "cancelled"):
        run = runs_by_status.get(status)
        if run and run.status in UNDER_WAY:
            return f"get_run(run_id='{run.id}', wait_seconds=45) waits for the rest."
        if run and run.plan.traits.runs_harnesses:
            return f"resume_run(run_id='{run.id}') runs the rest."

    if run := runs_by_status.get("needs_judge"):
        return f"regrade_run(run_id='{run.id}', only_ungraded=true) with a judge scores the rest."
    for run in runs_by_status.values():
        if run.plan.traits.runs_harnesses:
            return f"start_run(like='{run.id}', only='errored') reruns the errors."
        if run.plan.traits.is_callers_work:
            return "start_attempt tries those tasks again."
        return f"{run.id} was imported, so its gaps must be run again where it was made."
    return ""


def how_to_complete(pair: PairResults, view: View) -> str:
    """Say how to get a score for a pair that covers too few of the tasks in view."""
    runs = view.results.runs
    if any(pair.pair in decided.dropped for decided in runs[pair.run_ids[-1]].plan.rounds):
        return f"The race in {pair.run_ids[-1]} dropped it, so it needs no more cells. get_study gives the next step."
    missing = [task for task in view.tasks if task not in pair.cells or task in pair.outdated]
    gaps = [cell for cell in pair.all_cells if cell.task not in pair.scored_tasks]
    if len(gaps) >= len(missing) or pair.is_unfinished:
        return how_to_fill(gaps, runs)

    advice: list[str] = []
    if runs[pair.run_ids[-1]].plan.traits.runs_harnesses:
        advice.append(f"{start_run_call(pair, view, missing, runs)} completes it.")
    if gaps:
        advice.append(how_to_fill(gaps, runs))
    if own_slice := slice_of(view, pair.cells.keys() - pair.outdated):
        scope = f"run_ids={list(runs)}" if view.results.are_runs_named else f"suite={view.results.suite!r}"
        advice.append(f"get_leaderboard({scope}, slice={own_slice!r}) scores it on its tasks alone.")
    else:
        advice.append(
            f"get_leaderboard(run_ids={pair.run_ids[-MAX_TASKS_NAMED:]}) scores it on its tasks alone."
        )
    return " ".join(advice)


def start_run_call(pair: PairResults, view: View, tasks: Collection[str], runs: Mapping[str, Run]) -> str:
    """Write the call that runs a pair on some tasks of a view, or on all if they are too many to name.

    `runs` has the pair's runs, which may be on another side than the view's.
    """
    arguments: dict[str, object] = {"suite": view.results.suite}
    chosen = slice_of(view, tasks) or str(view.slice)
    if chosen != str(Slice()):
        arguments["slice"] = chosen
    if pair.model != NO_MODEL:
        arguments["models"] = [pair.model]
    arguments["harnesses"] = [pair.harness]

    # Without these settings, the new cells would have other conditions, and would not join the pair's row.
    plan = runs[pair.run_ids[-1]].plan
    if plan.traits.runs_harnesses:
        arguments |= plan.settings_as_arguments()
    return f"start_run({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


def slice_of(view: View, tasks: Collection[str]) -> str:
    """Write a slice that has just these tasks, or return "" if none is short enough."""
    catalogue, wanted = view.results.catalogue, set(tasks)
    candidates = [
        view.slice,
        *catalogue.standard_slices(view.slice),
        *catalogue.split(view.slice, "split").values(),
    ]
    for chosen in candidates:
        if wanted == set(catalogue.tasks_in(chosen)):
            return str(chosen)
    if 0 < len(wanted) <= MAX_TASKS_NAMED:
        return str(Slice(terms=(("task", tuple(sorted(wanted))),)))
    return ""


async def _load(context: ServerContext, selected: SuiteRuns, tasks: Sequence[Task]) -> Results:
    store, runs = context.store, selected.runs
    cells = await load_scores(store, runs)
    submissions = await load_submissions(store, runs)

    versions = await to_thread.run_sync(lambda: {task.id: task.hash for task in tasks})
    labels: dict[str, Labels] = {task.id: labels_of(task) for task in tasks}
    instruments = {task.id: task.instrument for task in tasks}
    # Named runs keep the labels that their tasks had, and any task that has since been removed.
    if selected.are_named:
        as_run = {cell.task: cell.task_hash for cell in cells}
        changed = dict(as_run.items() - versions.items())
        by_hash = await load_labels(store, changed.values())
        for task, version in as_run.items():
            if task in changed:
                labels[task] = by_hash[version]
            if tasks and task not in instruments:
                instruments[task] = (await load_task(store, version)).instrument
        instruments, versions = dict.fromkeys(as_run, "") | instruments, as_run | versions

    published: dict[str, list[str]] = {dimension: [] for dimension in ALL_DIMENSIONS}
    for dimension, submission in product(ALL_DIMENSIONS, submissions.values()):
        published[dimension] += submission.means(dimension)

    judges = {run.id: run.plan.judge for run in runs.values()}
    if any(judges.values()):
        aliases = context.settings.models
        judges = {run_id: aliases[name].model if name in aliases else name for run_id, name in judges.items()}
    configurations = await load_configurations(store, (cell.configuration_id for cell in cells))
    measured, chosen_cells = await to_thread.run_sync(
        group_by_pair, cells, runs, configurations, judges, versions, selected.are_named
    )
    submitted, notes = published_pairs(submissions)

    return Results(
        suite=selected.suite,
        runs=runs,
        are_runs_named=selected.are_named,
        catalogue=Catalogue(with_subsets_named(labels), versions, instruments, published),
        pairs=[*measured, *submitted],
        chosen_cells=chosen_cells,
        notes=selected.notes + notes,
    )


def _distinct(values: Iterable[str]) -> list[str]:
    """Merge the spellings that a slice treats as the same value, keeping the last spelling."""
    return list({fold(value): value for value in values}.values())
