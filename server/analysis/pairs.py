"""Grouping cells by model and harness, and choosing those that count when several runs have some.

1. Results are pooled only if their conditions are equal.
2. Cells that were chosen because of an earlier result count only if their runs are named.
3. Every score counts, so a rerun cannot erase a low one. A score from another run replaces a gap.
4. Results that cover fewer tasks never displace fuller ones.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pawbench_mcp.grading.judge import PROMPT_VERSION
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
        if not side.allows(*self.pair):
            return False
        return not side.configuration or self.conditions.fits(side.configuration)

    def on_tasks(self, tasks: Iterable[str]) -> "PairResults":
        return replace(self, cells={task: self.cells[task] for task in tasks if task in self.cells})


def name_of(pair: Pair) -> str:
    return f"{pair[0]} on {pair[1]}"


def followed_feedback(cell: CellScore, run: Run) -> bool:
    """Tell whether a caller did this work after it had seen a grade on the task, or how the task is graded."""
    return bool(cell.is_retry or (cell.saw_grading and run.plan.traits.is_callers_work))


def is_chosen(cell: CellScore, run: Run) -> bool:
    """Tell whether a cell came about because of an earlier result. Such cells flatter their agent."""
    return bool(run.plan.chosen_from) or followed_feedback(cell, run)


def changed_tasks(pairs: Iterable[PairResults], versions: Mapping[str, str]) -> set[str]:
    """Find the tasks that some pair ran in another version than the current one."""
    changed: set[str] = set()
    for results in pairs:
        for task, repeats in results.cells.items():
            if repeats[0].task_hash != versions.get(task):
                changed.add(task)
    return changed


def group_by_pair(
    cells: Sequence[CellScore],
    runs: Mapping[str, Run],
    configurations: Mapping[str, Configuration],
    judges: Mapping[str, str],
    versions: Mapping[str, str],
    keep_chosen: bool,
) -> tuple[list[PairResults], list[CellScore]]:
    """Sort cells, oldest first, into each pair's results. Also returns the cells that were left out as chosen.

    `judges` has the model that each run's plan names as its judge, and `versions` each task's current hash.
    """
    by_pair = defaultdict[Pair, list[CellScore]](list)
    for cell in cells:
        by_pair[cell.model, cell.harness].append(cell)

    pairs: list[PairResults] = []
    chosen: list[CellScore] = []
    for pair, pairs_cells in by_pair.items():
        for conditions, pooled in _by_conditions(pair, pairs_cells, runs, configurations):
            kept, left_out = (pooled, []) if keep_chosen else _without_chosen(pooled, runs)
            chosen += left_out
            for judge, judges_cells in _by_judge(kept, judges).items():
                pairs.append(_by_task(replace(conditions, judge=judge), judges_cells, versions))
    return pairs, chosen


def published_pairs(submissions: Mapping[str, Submission]) -> tuple[list[PairResults], list[str]]:
    """Keep each pair's latest submission for each subset. Also returns a note on the others."""
    latest: dict[tuple[str, str, str | None], PairResults] = {}
    superseded: list[str] = []
    by_date = sorted(submissions.items(), key=lambda item: item[1].updated or "")
    for run_id, submission in reversed(by_date):
        harness = submission.harness.lower()
        key = submission.model, harness, submission.subset
        if key in latest:
            superseded.append(run_id)
            continue
        configuration = Configuration(harness=harness, is_partial=True)
        conditions = Conditions(submission.model, harness, configuration, is_published=True)
        latest[key] = PairResults(conditions, submission=submission, submission_run=run_id)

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
        narrowed = results.on_tasks(tasks)
        if narrowed.cells:
            by_pair[results.pair].append(narrowed)

    kept: list[PairResults] = []
    left_out = defaultdict[str, list[str]](list)
    for pair, candidates in by_pair.items():
        candidates = _with_judges_that_took_part(candidates)
        for results in candidates:
            reason = "" if keep_all else _why_superseded(results, candidates)
            if reason:
                left_out[reason] += [f"{run_id} ({name_of(pair)})" for run_id in results.run_ids]
            else:
                kept.append(results)

    kept = _with_outdated_tasks(kept, versions) + [results for results in pairs if results.submission]
    labels = variations([results.conditions for results in kept])
    named = [replace(results, variation=label) for results, label in zip(kept, labels, strict=True)]
    return named, [f"Left out, as {reason}: {some_of(names, 5)}." for reason, names in left_out.items()]


def _by_conditions(
    pair: Pair,
    cells: Sequence[CellScore],
    runs: Mapping[str, Run],
    configurations: Mapping[str, Configuration],
) -> list[tuple[Conditions, list[CellScore]]]:
    """Divide one pair's cells by every condition but the judge."""
    batches = defaultdict[tuple[str, str], list[CellScore]](list)
    for cell in cells:
        batches[cell.run_id, cell.configuration_id or ""].append(cell)

    # Gaps from before or after a run's settings changed belong with that run's results.
    graded = {key[0]: key for key, batch in batches.items() if any(map(_is_graded, batch))}
    for key in list(batches):
        if key[0] in graded and not any(map(_is_graded, batches[key])):
            batches[graded[key[0]]] += batches.pop(key)

    pooled: dict[str, tuple[Conditions, list[CellScore]]] = {}
    latest_sandbox = next((cell.sandbox for cell in reversed(cells) if cell.sandbox), "")
    recorded = [(run_id, configurations[key]) for run_id, key in batches if key in configurations]
    for (run_id, configuration_id), batch in batches.items():
        run = runs[run_id]
        configuration = configurations.get(configuration_id) or _infer_configuration(run, pair, recorded)
        # An imported run's plan names the sandbox for its regrades, and not the one that it ran in.
        planned = "" if run.plan.is_imported else run.plan.sandbox or latest_sandbox
        sandbox = next((cell.sandbox for cell in batch if cell.sandbox), planned)
        choice = run.plan.harnesses.get(pair[1])
        conditions = Conditions(*pair, configuration, sandbox, choice.passed_variables if choice else ())
        pooled.setdefault(conditions.id, (conditions, []))[1].extend(batch)
    return _with_unstarted_joined(list(pooled.values()))


def _infer_configuration(
    run: Run, pair: Pair, recorded: Sequence[tuple[str, Configuration]]
) -> Configuration:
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


def _with_unstarted_joined(
    pooled: list[tuple[Conditions, list[CellScore]]],
) -> list[tuple[Conditions, list[CellScore]]]:
    """A cell has no installation until its agent has run. A run of only such gaps joins the latest one that fits."""
    installed = [(conditions, cells) for conditions, cells in pooled if conditions.installation]
    installed.sort(key=lambda entry: max(map(_run_number_of, entry[1])))
    latest: dict[str, list[CellScore]] = {}
    for conditions, cells in installed:
        latest[replace(conditions, configuration=conditions.configuration.with_packages({})).id] = cells

    joined_up: list[tuple[Conditions, list[CellScore]]] = []
    for conditions, cells in pooled:
        if conditions.id in latest:
            started = {cell.run_id for cell in cells if _is_graded(cell)}
            latest[conditions.id].extend(cell for cell in cells if cell.run_id not in started)
            latest[conditions.id].sort(key=_run_number_of)
            cells[:] = [cell for cell in cells if cell.run_id in started]
        if cells:
            joined_up.append((conditions, cells))
    return joined_up


def _without_chosen(
    cells: list[CellScore], runs: Mapping[str, Run]
) -> tuple[list[CellScore], list[CellScore]]:
    """Return the cells that count, and those that are left out. A chosen cell may still replace an error."""
    if not any(cell.is_retry or cell.saw_grading or runs[cell.run_id].plan.chosen_from for cell in cells):
        return cells, []

    kept: list[CellScore] = []
    left_out: list[CellScore] = []
    failed: set[str] = set()
    first_graded_in: dict[str, str] = {}
    for cell in cells:
        run = runs[cell.run_id]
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


def _by_judge(cells: list[CellScore], planned_judges: Mapping[str, str]) -> dict[str, list[CellScore]]:
    """Divide cells by their judge. Those that no judge scored measure the same thing under each, so go to all.

    A reviewer's verdict goes with the judge of its run, since it corrects that judge or stands in for it.
    """
    judged = _judged(cells)
    if not judged:
        return {"": cells} if cells else {}

    judges_of_runs = {cell.run_id: _judge_of(cell) for cell in judged if not is_reviewer(cell.judge_model)}
    judge_of: dict[str, str] = {}
    for cell in judged:
        judge = _judge_of(cell)
        if is_reviewer(judge):
            judge = judges_of_runs.get(cell.run_id) or planned_judges[cell.run_id] or "a reviewer"
        judge_of[cell.cell_id] = judge

    by_judge: dict[str, list[CellScore]] = {}
    for judge in dict.fromkeys(judge_of.values()):
        by_judge[judge] = [cell for cell in cells if judge_of.get(cell.cell_id, judge) == judge]
    return by_judge


def _judge_of(cell: CellScore) -> str:
    """A model that had another prompt is another judge."""
    if cell.judge_prompt_version in (None, PROMPT_VERSION):
        return cell.judge_model or ""
    return f"{cell.judge_model} with prompt {cell.judge_prompt_version}"


def _by_task(conditions: Conditions, cells: Sequence[CellScore], versions: Mapping[str, str]) -> PairResults:
    """Keep each task's cells of one version, without the gaps that a score has replaced."""
    by_task = defaultdict[str, list[CellScore]](list)
    for cell in cells:
        by_task[cell.task].append(cell)
    runs_with_scores = {cell.run_id for cell in cells if cell.score is not None}

    later_errors: dict[str, int] = {}
    for task, repeats in by_task.items():
        if len(repeats) == 1:
            continue
        if len({cell.task_hash for cell in repeats}) > 1:
            version = _version_that_counts(repeats, versions.get(task))
            repeats = [cell for cell in repeats if cell.task_hash == version]
        by_task[task], errors = _with_gaps_replaced(repeats)
        # A run that scored nothing had an outage, which cannot have hit some results more than others.
        if count := sum(cell.run_id in runs_with_scores for cell in errors):
            later_errors[task] = count
    return PairResults(conditions, dict(by_task), later_errors)


def _version_that_counts(cells: Iterable[CellScore], current: str | None) -> str:
    """Choose among the versions of a task that have a score: the current one, or else the latest to be run."""
    best = max(
        cells, key=lambda cell: (cell.score is not None, cell.task_hash == current, _run_number_of(cell))
    )
    return best.task_hash


def _with_gaps_replaced(repeats: list[CellScore]) -> tuple[list[CellScore], list[CellScore]]:
    """Let each score replace a gap of another run. Also returns the dropped errors that no later score made up for."""
    gaps = [cell for cell in repeats if cell.score is None]
    if not gaps:
        return repeats, []

    scored = [cell for cell in repeats if cell.score is not None]
    sizes = Counter(cell.run_id for cell in repeats)
    wanted = max(sizes[cell.run_id] for cell in scored or repeats)
    gaps.sort(key=lambda cell: (_PROGRESS[cell.status], _run_number_of(cell)), reverse=True)
    room = max(0, wanted - len(scored))

    last_scored = max(map(_run_number_of, scored), default=math.inf)
    errors = [cell for cell in gaps[room:] if cell.status == "error" and _run_number_of(cell) >= last_scored]
    return scored + gaps[:room], errors


def _with_judges_that_took_part(candidates: Sequence[PairResults]) -> list[PairResults]:
    """Results that differ only in a judge that scored none of these tasks are the same results."""
    judged: list[PairResults] = []
    unjudged: dict[str, PairResults] = {}
    for results in candidates:
        conditions = results.conditions
        if not conditions.judge:
            unjudged.setdefault(conditions.id, results)
        elif _judged(results.all_cells):
            judged.append(results)
        else:
            without_judge = replace(results, conditions=replace(conditions, judge=""))
            unjudged.setdefault(conditions.id_without_judge, without_judge)

    for results in judged:
        unjudged.pop(results.conditions.id_without_judge, None)
    return [*judged, *unjudged.values()]


def _why_superseded(results: PairResults, candidates: Sequence[PairResults]) -> str:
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
    counting: dict[str, str] = {}
    for task in changed_tasks(pairs, versions):
        cells = [cell for results in pairs for cell in results.cells.get(task, ())]
        counting[task] = _version_that_counts(cells, versions.get(task))

    marked: list[PairResults] = []
    for results in pairs:
        ran = counting.keys() & results.cells.keys()
        outdated = frozenset(task for task in ran if results.cells[task][0].task_hash != counting[task])
        marked.append(replace(results, outdated=outdated) if outdated else results)
    return marked


def _is_graded(cell: CellScore) -> bool:
    return cell.score is not None or cell.status == "needs_judge"


def _judged(cells: Iterable[CellScore]) -> list[CellScore]:
    return [cell for cell in cells if cell.judge_model and cell.score is not None]


def _run_number_of(cell: CellScore) -> int:
    return run_number(cell.run_id)
