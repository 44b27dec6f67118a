"""Choosing which results count for a model and a harness when several runs have some.

Results with different configurations are kept apart.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...sandbox.runtime.limits import Limits
from ...store.bulk_reads import CellScore
from ...store.configurations import Configuration, configuration_of, partial_configuration
from ...store.exchange.submission import Submission
from ...store.records import NO_MODEL, Run
from ...tasks.common.errors import some_of
from .differences import Configured, Variation, variations, with_variation

Pair = tuple[str, str]
"""A model and a harness."""

_PROGRESS = {"cancelled": 0, "queued": 1, "running": 1, "error": 2, "needs_judge": 3, "scored": 4}


@dataclass(frozen=True)
class PairResults:
    """The results of one model in one harness: either its cells by task, or a submission.

    A pair has one of these for each of its configurations, or for each subset that it has a submission for.
    """

    model: str
    harness: str
    cells: Mapping[str, Sequence[CellScore]] = field(default_factory=dict[str, Sequence[CellScore]])
    outdated: frozenset[str] = frozenset()
    """The tasks for which the pair has results only on another version of the task."""
    submission: Submission | None = None
    submission_run: str = ""
    configuration: Configuration = field(default_factory=lambda: Configuration(is_partial=True))
    variation: Variation = field(default_factory=Variation)

    @property
    def pair(self) -> Pair:
        return self.model, self.harness

    @property
    def configured(self) -> Configured:
        return self.model, self.harness, self.configuration

    @property
    def configuration_id(self) -> str | None:
        return None if self.configuration.is_partial else self.configuration.id

    @property
    def name(self) -> str:
        """The model and the harness, and any settings that set these results apart from others."""
        return with_variation(name_of(self.pair), str(self.variation))

    @property
    def run_ids(self) -> set[str]:
        """The runs of the cells that count."""
        return {cell.run_id for repeats in self.cells.values() for cell in repeats}


@dataclass
class _Batch:
    """The cells of one pair that share a configuration, oldest first."""

    configuration: Configuration
    cells: list[CellScore]

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(cell.run_id for cell in self.cells))

    @property
    def has_only_failures(self) -> bool:
        return all(cell.status in ("error", "cancelled") for cell in self.cells)


def enter(
    runs: Mapping[str, Run],
    cell_scores: Sequence[CellScore],
    submissions: Mapping[str, Submission],
    versions: Mapping[str, str],
    configurations: Mapping[str, Configuration] | None = None,
    are_runs_named: bool = False,
) -> tuple[list[PairResults], list[str]]:
    """Group cells and submissions by pair and configuration. Returns the results, and notes on what was left out.

    `cell_scores` must be oldest first. `versions` maps each task to the hash of the version that counts. If the
    caller named the runs, no configuration is left out.
    """
    cells_by_pair = defaultdict[Pair, list[CellScore]](list)
    for cell in cell_scores:
        cells_by_pair[cell.model, cell.harness].append(cell)

    measured: list[PairResults] = []
    older: list[str] = []
    failed: list[str] = []
    for pair, cells in cells_by_pair.items():
        batches = _by_configuration(pair, cells, runs, configurations or {})
        if len(batches) > 1 and not are_runs_named:
            batches, on_older_versions, only_failures = _current_batches(batches, cells, runs)
            older += _names_of_runs(on_older_versions, pair)
            failed += _names_of_runs(only_failures, pair)
        measured += [_pair_results(pair, batch, versions) for batch in batches]

    labels = variations([results.configured for results in measured])
    measured = [replace(results, variation=label) for results, label in zip(measured, labels, strict=True)]
    submitted, superseded = _latest_submissions(submissions, cells_by_pair)

    notes: list[str] = []
    if older:
        notes.append(f"Left out, as the harness has since run in another version: {some_of(older, 5)}.")
    if failed:
        notes.append(f"Left out, as nothing was scored with their settings: {some_of(failed, 5)}.")
    if superseded:
        notes.append(f"Left out, as the pair has cells or a later submission: {some_of(superseded, 5)}.")
    if any(str(label) for label in labels):
        notes.append("Results with different settings are never pooled. A row's variation says what differs.")
    return [*measured, *submitted], notes


def _by_configuration(
    pair: Pair,
    cells: Sequence[CellScore],
    runs: Mapping[str, Run],
    configurations: Mapping[str, Configuration],
) -> list[_Batch]:
    """Divide one pair's cells by configuration. Those with none recorded are divided by harness version."""
    recorded: dict[str, _Batch] = {}
    unrecorded_by_run = defaultdict[str, list[CellScore]](list)
    for cell in cells:
        key = cell.configuration_id or ""
        if key in recorded:
            recorded[key].cells.append(cell)
        elif key in configurations:
            recorded[key] = _Batch(configurations[key], [cell])
        else:
            unrecorded_by_run[cell.run_id].append(cell)

    unrecorded: dict[str, _Batch] = {}
    for run_id, run_cells in unrecorded_by_run.items():
        partial = partial_configuration(runs[run_id].plan, pair[1])
        unrecorded.setdefault(partial.harness_version, _Batch(partial, [])).cells.extend(run_cells)

    batches: list[_Batch] = []
    for earlier in unrecorded.values():
        earlier_runs = [runs[run_id] for run_id in earlier.run_ids]
        later = next((batch for batch in recorded.values() if _continues(batch, earlier_runs, pair)), None)
        if later:
            later.cells = earlier.cells + later.cells
        else:
            batches.append(earlier)
    return [*batches, *recorded.values()]


def _continues(batch: _Batch, earlier_runs: Sequence[Run], pair: Pair) -> bool:
    """Tell whether a batch repeats runs whose configuration was not recorded.

    It does if it resumed such a run. A baseline or an attempt also does if it has that run's plan and the default
    limits. A model's cells do not, because the parameters and the gateway's treatment of them are unknown.
    """
    name, harness = pair
    resumed = batch.run_ids
    for run in earlier_runs:
        if run.id in resumed:
            continue
        calls_model = run.plan.traits.runs_harnesses and name != NO_MODEL
        if calls_model or configuration_of(run.plan, harness, None, Limits()) != batch.configuration:
            return False
    return True


def _current_batches(
    batches: Sequence[_Batch], cells: Sequence[CellScore], runs: Mapping[str, Run]
) -> tuple[list[_Batch], list[_Batch], list[_Batch]]:
    """Divide a pair's batches into those that count, those of other harness versions, and those that only failed."""
    version = _latest_version(cells, runs)
    current = [batch for batch in batches if batch.configuration.harness_version == version]
    older = [batch for batch in batches if batch.configuration.harness_version != version]

    failed = [batch for batch in current if batch.has_only_failures]
    if len(failed) == len(current):
        return current, older, []
    return [batch for batch in current if not batch.has_only_failures], older, failed


def _names_of_runs(batches: Sequence[_Batch], pair: Pair) -> list[str]:
    names: list[str] = []
    for batch in batches:
        names += [f"{run_id} ({name_of(pair)})" for run_id in batch.run_ids]
    return names


def _latest_submissions(
    submissions: Mapping[str, Submission], pairs_with_cells: Container[Pair]
) -> tuple[list[PairResults], list[str]]:
    """Keep the latest submission per subset of each pair that has no cells. Also returns the others' run ids."""
    latest: dict[tuple[Pair, str | None], PairResults] = {}
    superseded: list[str] = []
    by_date = sorted(submissions.items(), key=lambda item: item[1].updated or "")
    for run_id, submission in reversed(by_date):
        pair = submission.model, submission.harness.lower()
        if pair in pairs_with_cells or (pair, submission.subset) in latest:
            superseded.append(run_id)
        else:
            latest[pair, submission.subset] = PairResults(
                *pair,
                submission=submission,
                submission_run=run_id,
                configuration=Configuration(harness=pair[1], is_partial=True),
            )
    return list(latest.values()), superseded


def name_of(pair: Pair) -> str:
    return f"{pair[0]} on {pair[1]}"


def _latest_version(cells: Sequence[CellScore], runs: Mapping[str, Run]) -> str:
    """Return the harness version of a pair's latest finished run, or of its latest run if none has finished."""
    finished = (cell for cell in reversed(cells) if runs[cell.run_id].status == "finished")
    latest = next(finished, cells[-1])
    return partial_configuration(runs[latest.run_id].plan, latest.harness).harness_version


def _pair_results(pair: Pair, batch: _Batch, versions: Mapping[str, str]) -> PairResults:
    by_task = defaultdict[str, list[CellScore]](list)
    outdated: set[str] = set()
    for cell in batch.cells:
        if versions.get(cell.task) == cell.task_hash:
            by_task[cell.task].append(cell)
        else:
            outdated.add(cell.task)

    cells = {task: _pooled(repeats) for task, repeats in by_task.items()}
    return PairResults(
        *pair, cells=cells, outdated=frozenset(outdated - cells.keys()), configuration=batch.configuration
    )


def _pooled(repeats: list[CellScore]) -> list[CellScore]:
    """Choose which of a task's cells count as its repeats.

    Every scored cell counts, so a retry cannot erase a low score. A cell with no score is dropped if another run
    got further on the task.
    """
    if all(cell.status == "scored" for cell in repeats):
        return repeats

    furthest = defaultdict[str, int](int)
    for cell in repeats:
        furthest[cell.run_id] = max(furthest[cell.run_id], _PROGRESS[cell.status])

    def is_superseded(cell: CellScore) -> bool:
        other_runs = (progress for run_id, progress in furthest.items() if run_id != cell.run_id)
        return max(other_runs, default=0) > _PROGRESS[cell.status]

    return [cell for cell in repeats if not is_superseded(cell)]


def oldest_first(run_ids: Iterable[str]) -> list[str]:
    """Sort run ids. Comparing their lengths first puts run-9 before run-10."""
    return sorted(run_ids, key=lambda run_id: (len(run_id), run_id))
