"""Which cells count for a model and a harness when several runs have some.

1. Results are pooled only if their conditions are equal.
2. Cells that were chosen because of an earlier result count only if their runs are named.
3. Every score counts, so a rerun cannot erase a low one. A score from another run replaces a gap.
4. Results that cover fewer tasks never displace fuller ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pawbench_mcp.server.analysis.conditions import Conditions, Variation, joined, variations, with_variation
from pawbench_mcp.server.analysis.selection import Side, run_number
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.configurations import Configuration, configuration_of, partial_configuration
from pawbench_mcp.store.history import is_reviewer
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Run
from pawbench_mcp.store.submissions import Submission
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.episode import Limits

Pair = tuple[str, str]
"""A model and a harness."""

_PROGRESS = {"cancelled": 0, "error": 1, "queued": 2, "running": 2, "needs_judge": 3, "scored": 4}


@dataclass(frozen=True)
class PairResults:
    """The results of one model in one harness under one set of conditions: its cells by task, or a submission."""

    conditions: Conditions
    cells: Mapping[str, Sequence[CellScore]] = field(default_factory=dict[str, Sequence[CellScore]])
    later_errors: Mapping[str, int] = field(default_factory=dict[str, int])
    """By task, the errors that came after its last score. They are not among `cells`, but a verdict allows for them."""
    outdated: frozenset[str] = frozenset()
    """The tasks of which it ran another version than the other pairs."""
    submission: Submission | None = None
    submission_run: str = ""
    variation: Variation = field(default_factory=Variation)

    @property
    def model(self) -> str:
        return self.conditions.model

    @property
    def harness(self) -> str:
        return self.conditions.harness

    @property
    def pair(self) -> Pair:
        return self.conditions.pair

    @property
    def configuration_id(self) -> str | None:
        configuration = self.conditions.configuration
        return None if configuration.is_partial else configuration.id

    @property
    def name(self) -> str:
        return with_variation(name_of(self.pair), str(self.variation))

    @property
    def axes(self) -> tuple[str, str]:
        """Its line and its column in a matrix of models and harnesses."""
        line = with_variation(self.model, joined(self.variation.model, self.variation.common))
        return line, with_variation(self.harness, self.variation.harness)

    @cached_property
    def all_cells(self) -> list[CellScore]:
        return [cell for repeats in self.cells.values() for cell in repeats]

    @cached_property
    def scored_tasks(self) -> set[str]:
        return {cell.task for cell in self.all_cells if cell.score is not None}

    @cached_property
    def run_ids(self) -> list[str]:
        """Oldest first."""
        if self.submission:
            return [self.submission_run]
        return sorted({cell.run_id for cell in self.all_cells}, key=run_number)

    @cached_property
    def is_unfinished(self) -> bool:
        return any(cell.status in UNDER_WAY for cell in self.all_cells)

    def is_on(self, side: Side) -> bool:
        return side.allows(*self.pair) and (
            not side.configuration or self.conditions.fits(side.configuration)
        )


def name_of(pair: Pair) -> str:
    return f"{pair[0]} on {pair[1]}"


def followed_feedback(cell: CellScore, run: Run) -> bool:
    """Tell whether a caller did this work after it had seen a grade on the task, or how the task is graded."""
    return bool(cell.is_retry or (cell.saw_grading and run.plan.traits.is_callers_work))


def is_chosen(cell: CellScore, run: Run) -> bool:
    """Tell whether a cell came about because of an earlier result. Such cells flatter their agent."""
    return bool(run.plan.chosen_from) or followed_feedback(cell, run)


@dataclass(frozen=True)
class Pooling:
    """Sorts the cells of some runs into each pair's results."""

    runs: Mapping[str, Run]
    configurations: Mapping[str, Configuration]
    judges: Mapping[str, str]
    """By run, the model that its plan names as the judge."""
    versions: Mapping[str, str]
    """The hash of each task's current version."""
    are_runs_named: bool

    def group_by_pair(self, cells: Sequence[CellScore]) -> tuple[list[PairResults], list[CellScore]]:
        """Return the results, and the cells that were left out as chosen. `cells` must be oldest first."""
        by_pair = defaultdict[Pair, list[CellScore]](list)
        for cell in cells:
            by_pair[cell.model, cell.harness].append(cell)

        pairs: list[PairResults] = []
        chosen: list[CellScore] = []
        for pair, pairs_cells in by_pair.items():
            for conditions, pooled in self._by_conditions(pair, pairs_cells):
                kept, left_out = self._without_chosen(pooled)
                chosen += left_out
                for judge, judges_cells in self._by_judge(kept).items():
                    pairs.append(self._count(replace(conditions, judge=judge), judges_cells))
        return pairs, chosen

    def _by_conditions(
        self, pair: Pair, cells: Sequence[CellScore]
    ) -> list[tuple[Conditions, list[CellScore]]]:
        """Divide one pair's cells by every condition but the judge."""
        batches = defaultdict[tuple[str, str | None], list[CellScore]](list)
        for cell in cells:
            batches[cell.run_id, cell.configuration_id].append(cell)

        # Gaps from before or after a run's settings changed belong with that run's results.
        graded = {key[0]: key for key, batch in batches.items() if any(map(_is_graded, batch))}
        for key in list(batches):
            if key[0] in graded and not any(map(_is_graded, batches[key])):
                batches[graded[key[0]]] += batches.pop(key)

        pooled: dict[str, tuple[Conditions, list[CellScore]]] = {}
        latest_sandbox = next((cell.sandbox for cell in reversed(cells) if cell.sandbox), "")
        recorded = [
            (run_id, self.configurations[key])
            for run_id, key in batches
            if key and key in self.configurations
        ]
        for (run_id, configuration_id), batch in batches.items():
            run = self.runs[run_id]
            configuration = self.configurations.get(configuration_id or "") or _unrecorded(
                run, pair, recorded
            )
            # An imported run's plan names the sandbox for its regrades, and not the one that it ran in.
            planned = "" if run.plan.is_imported else run.plan.sandbox or latest_sandbox
            sandbox = next((cell.sandbox for cell in batch if cell.sandbox), planned)
            choice = run.plan.harnesses.get(pair[1])
            conditions = Conditions(*pair, configuration, sandbox, choice.passed_variables if choice else ())
            pooled.setdefault(conditions.id, (conditions, []))[1].extend(batch)
        return _with_unstarted_joined(list(pooled.values()))

    def _without_chosen(self, cells: list[CellScore]) -> tuple[list[CellScore], list[CellScore]]:
        """Return the cells that count, and those that are left out. A chosen cell may still replace an error."""
        if self.are_runs_named:
            return cells, []
        doubtful = [
            cell
            for cell in cells
            if cell.is_retry or cell.saw_grading or self.runs[cell.run_id].plan.chosen_from
        ]
        if not doubtful:
            return cells, []

        kept: list[CellScore] = []
        left_out: list[CellScore] = []
        failed: set[str] = set()
        first_graded_in: dict[str, str] = {}
        for cell in cells:
            run = self.runs[cell.run_id]
            replaces_an_error = cell.task in failed and first_graded_in.get(cell.task, run.id) == run.id
            if followed_feedback(cell, run) or (run.plan.chosen_from and not replaces_an_error):
                left_out.append(cell)
                continue
            kept.append(cell)
            if cell.status == "error":
                failed.add(cell.task)
            elif _is_graded(cell):
                first_graded_in.setdefault(cell.task, run.id)
        return kept, left_out

    def _by_judge(self, cells: list[CellScore]) -> dict[str, list[CellScore]]:
        """Divide cells by their judge. Those that no judge scored measure the same thing under each, so go to all.

        A reviewer's verdict goes with the judge of its run, since it corrects that judge or stands in for it.
        """
        judged = [cell for cell in cells if cell.judge_model and cell.score is not None]
        if not judged:
            return {"": cells} if cells else {}

        judges_of_runs = {
            cell.run_id: cell.judge_model for cell in judged if not is_reviewer(cell.judge_model)
        }
        judge_of: dict[str, str] = {}
        for cell in judged:
            judge = cell.judge_model or ""
            if is_reviewer(judge):
                judge = judges_of_runs.get(cell.run_id) or self.judges[cell.run_id] or "a reviewer"
            judge_of[cell.cell_id] = judge

        by_judge: dict[str, list[CellScore]] = {}
        for judge in dict.fromkeys(judge_of.values()):
            by_judge[judge] = [cell for cell in cells if judge_of.get(cell.cell_id, judge) == judge]
        return by_judge

    def _count(self, conditions: Conditions, cells: Sequence[CellScore]) -> PairResults:
        by_task = defaultdict[str, list[CellScore]](list)
        for cell in cells:
            by_task[cell.task].append(cell)
        runs_with_scores = {cell.run_id for cell in cells if cell.score is not None}

        counted_cells: dict[str, Sequence[CellScore]] = {}
        later_errors: dict[str, int] = {}
        for task, repeats in by_task.items():
            if len(repeats) > 1:
                repeats = _of_one_version(repeats, self.versions.get(task))
                repeats, errors = _with_gaps_replaced(repeats)
                # A run that scored nothing had an outage, which cannot have hit some results more than others.
                if count := sum(cell.run_id in runs_with_scores for cell in errors):
                    later_errors[task] = count
            counted_cells[task] = repeats
        return PairResults(conditions, counted_cells, later_errors)


def _is_graded(cell: CellScore) -> bool:
    return cell.score is not None or cell.status == "needs_judge"


def _with_unstarted_joined(
    pooled: list[tuple[Conditions, list[CellScore]]],
) -> list[tuple[Conditions, list[CellScore]]]:
    """A cell has no installation until its agent has run. A run of only such gaps joins the latest one that fits."""
    installed = [entry for entry in pooled if entry[0].installation]
    installed.sort(key=lambda entry: max(run_number(cell.run_id) for cell in entry[1]))
    latest = {conditions.without_installation().id: cells for conditions, cells in installed}

    joined_up: list[tuple[Conditions, list[CellScore]]] = []
    for conditions, cells in pooled:
        if conditions.id in latest:
            started = {cell.run_id for cell in cells if _is_graded(cell)}
            latest[conditions.id].extend(cell for cell in cells if cell.run_id not in started)
            latest[conditions.id].sort(key=lambda cell: run_number(cell.run_id))
            cells[:] = [cell for cell in cells if cell.run_id in started]
        if cells:
            joined_up.append((conditions, cells))
    return joined_up


def _unrecorded(run: Run, pair: Pair, recorded: Sequence[tuple[str, Configuration]]) -> Configuration:
    """Choose the configuration of cells that have none recorded.

    If their run was resumed, it is that of its later cells. A baseline or an attempt has the one that its plan gives
    today, if other cells have that. Of a model's cells, only the harness is known.
    """
    model, harness = pair
    calls_a_model = run.plan.traits.runs_harnesses and model != NO_MODEL
    for run_id, configuration in recorded:
        if run_id == run.id:
            return configuration
        if not calls_a_model and configuration == configuration_of(run.plan, harness, None, Limits()):
            return configuration
    return partial_configuration(run.plan, harness)


def _of_one_version(repeats: list[CellScore], current: str | None) -> list[CellScore]:
    if len({cell.task_hash for cell in repeats}) == 1:
        return repeats
    version = _version_that_counts(repeats, current)
    return [cell for cell in repeats if cell.task_hash == version]


def _version_that_counts(cells: Iterable[CellScore], current: str | None) -> str:
    """Choose among the versions of a task that have a score: the current one, or else the latest to be run."""
    best = max(
        cells, key=lambda cell: (cell.score is not None, cell.task_hash == current, run_number(cell.run_id))
    )
    return best.task_hash


def _with_gaps_replaced(repeats: list[CellScore]) -> tuple[list[CellScore], list[CellScore]]:
    """Let each score replace a gap of another run. Also returns the dropped errors that no later score made up for."""
    gaps = [cell for cell in repeats if cell.score is None]
    if not gaps:
        return repeats, []

    scored = [cell for cell in repeats if cell.score is not None]
    sizes = defaultdict[str, int](int)
    for cell in repeats:
        sizes[cell.run_id] += 1
    wanted = max(sizes[cell.run_id] for cell in scored or repeats)
    gaps.sort(key=lambda cell: (_PROGRESS[cell.status], run_number(cell.run_id)), reverse=True)
    room = max(0, wanted - len(scored))

    last_scored = max((run_number(cell.run_id) for cell in scored), default=None)
    errors: list[CellScore] = []
    for cell in gaps[room:]:
        if cell.status == "error" and last_scored and run_number(cell.run_id) >= last_scored:
            errors.append(cell)
    return scored + gaps[:room], errors


def published_pairs(submissions: Mapping[str, Submission]) -> tuple[list[PairResults], list[str]]:
    """Keep each pair's latest submission for each subset. Also returns a note on the others."""
    latest: dict[tuple[Pair, str | None], PairResults] = {}
    superseded: list[str] = []
    by_date = sorted(submissions.items(), key=lambda item: item[1].updated or "")
    for run_id, submission in reversed(by_date):
        model, harness = pair = submission.model, submission.harness.lower()
        if (pair, submission.subset) in latest:
            superseded.append(run_id)
            continue
        conditions = Conditions(
            model, harness, Configuration(harness=harness, is_partial=True), is_published=True
        )
        latest[pair, submission.subset] = PairResults(
            conditions, submission=submission, submission_run=run_id
        )

    notes = [f"Left out, as the pair has a later submission: {some_of(superseded, 5)}."] if superseded else []
    return list(latest.values()), notes


def pairs_on_tasks(
    pairs: Sequence[PairResults], tasks: Sequence[str], versions: Mapping[str, str], *, keep_all: bool
) -> tuple[list[PairResults], list[str]]:
    """Narrow results to some tasks, and name what sets each apart there. Also returns notes on those left out.

    Unless `keep_all`, results give way to those of the same pair that make them needless.
    """
    by_pair = defaultdict[Pair, list[PairResults]](list)
    for results in pairs:
        cells = {task: results.cells[task] for task in tasks if task in results.cells}
        if cells:
            by_pair[results.pair].append(replace(results, cells=cells))

    kept: list[PairResults] = []
    left_out = defaultdict[str, list[str]](list)
    for pair, candidates in by_pair.items():
        candidates = _with_judges_that_took_part(candidates)
        for results in candidates:
            reason = "" if keep_all else _why_needless(results, candidates)
            if reason:
                left_out[reason] += [f"{run_id} ({name_of(pair)})" for run_id in results.run_ids]
            else:
                kept.append(results)

    kept = _with_outdated_tasks(kept, versions) + [results for results in pairs if results.submission]
    labels = variations([results.conditions for results in kept])
    named = [replace(results, variation=label) for results, label in zip(kept, labels, strict=True)]
    return named, [f"Left out, as {reason}: {some_of(names, 5)}." for reason, names in left_out.items()]


def _with_judges_that_took_part(candidates: Sequence[PairResults]) -> list[PairResults]:
    """Results that differ only in a judge that scored none of these tasks are the same results."""
    judged: list[PairResults] = []
    unjudged: dict[str, PairResults] = {}
    for results in candidates:
        if results.conditions.judge and any(
            cell.judge_model and cell.score is not None for cell in results.all_cells
        ):
            judged.append(results)
        else:
            conditions = (
                replace(results.conditions, judge="") if results.conditions.judge else results.conditions
            )
            unjudged.setdefault(conditions.id, replace(results, conditions=conditions))

    for results in judged:
        unjudged.pop(results.conditions.id.rpartition("-")[0], None)
    return [*judged, *unjudged.values()]


def _why_needless(results: PairResults, candidates: Sequence[PairResults]) -> str:
    version = results.conditions.configuration.harness_version
    for other in candidates:
        if other is results or results.is_unfinished or not any(map(_is_graded, other.all_cells)):
            continue
        if not any(map(_is_graded, results.all_cells)):
            return "nothing was scored with their settings"

        is_later = run_number(other.run_ids[-1]) > run_number(results.run_ids[-1]) and not other.is_unfinished
        covers_it = other.scored_tasks >= results.scored_tasks and other.cells.keys() >= results.cells.keys()
        if is_later and covers_it and other.conditions.configuration.harness_version != version:
            return "the harness has since run those tasks in another version"
    return ""


def _with_outdated_tasks(pairs: Sequence[PairResults], versions: Mapping[str, str]) -> list[PairResults]:
    """Where pairs ran different versions of a task, mark those whose version is not the one that counts."""
    changed: set[str] = set()
    for results in pairs:
        changed.update(
            task for task, repeats in results.cells.items() if repeats[0].task_hash != versions.get(task)
        )

    counting: dict[str, str] = {}
    for task in changed:
        cells = [cell for results in pairs for cell in results.cells.get(task, ())]
        counting[task] = _version_that_counts(cells, versions.get(task))

    marked: list[PairResults] = []
    for results in pairs:
        ran = changed.intersection(results.cells)
        outdated = frozenset(task for task in ran if results.cells[task][0].task_hash != counting[task])
        marked.append(replace(results, outdated=outdated) if outdated else results)
    return marked
