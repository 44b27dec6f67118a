"""How well a second opinion agrees with a run's grades: a trial judge's, or the reviewers'."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import StatisticsError, correlation, fmean
from typing import Literal

from anyio import to_thread

from pawbench_mcp.grading.statistics.intervals import difference_interval
from pawbench_mcp.grading.statistics.paired import NEGLIGIBLE
from pawbench_mcp.server.analysis.leaderboard import Row, rank
from pawbench_mcp.server.analysis.pairs import PairResults
from pawbench_mcp.server.analysis.results import Results, load_run_results
from pawbench_mcp.server.analysis.scores import OmitNone, ShortFigure, signed_points
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.history import counting_entry, is_reviewer, load_histories, load_trial_cells
from pawbench_mcp.store.records import Run
from pawbench_mcp.store.reviews import load_reviews
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted, shorten
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.slices import Slice

TOLERANCE = 0.1
"""Two opinions agree on a cell if they are at most this far apart."""
MAX_CELLS_SHOWN = 5
MAX_ROWS_SHOWN = 10


class Disagreement(Frozen):
    cell_id: str
    baseline: ShortFigure
    candidate: ShortFigure
    difference: ShortFigure


class Bias(Frozen):
    """How much more generous the second opinion is to one model or harness, with a 95% interval over tasks."""

    name: str
    cell_count: int
    mean_difference: ShortFigure
    ci_low: ShortFigure | None
    ci_high: ShortFigure | None


class RankChange(Frozen):
    name: str
    subset: OmitNone[str] = None
    baseline_rank: int | None
    candidate_rank: int | None
    baseline_score: ShortFigure | None
    candidate_score: ShortFigure | None


class Agreement(Frozen):
    """Differences are the candidate's judge's part minus the baseline's, or else the difference of their scores."""

    baseline: str
    candidate: str
    summary: str
    cell_count: int = 0
    failed_count: int = 0
    """The cells that a trial could not grade."""
    agreement_rate: ShortFigure | None = None
    mean_difference: ShortFigure | None = None
    mean_absolute_difference: ShortFigure | None = None
    correlation: ShortFigure | None = None
    differ_most: list[Disagreement] = []
    by_model: list[Bias] = []
    by_harness: list[Bias] = []
    ranking_changes: bool | None = None
    """Null unless the run has several ranked rows."""
    ranking: list[RankChange] = []


@dataclass(frozen=True)
class _Opinion:
    who: str
    score: float
    judge: float | None = None


@dataclass(frozen=True)
class _Opinions:
    """Two opinions on one cell."""

    cell: CellScore
    baseline: _Opinion
    candidate: _Opinion

    @property
    def values(self) -> tuple[float, float]:
        if self.baseline.judge is None or self.candidate.judge is None:
            return self.baseline.score, self.candidate.score
        return self.baseline.judge, self.candidate.judge

    @property
    def difference(self) -> float:
        before, after = self.values
        return after - before


async def trial_agreement(context: ServerContext, run: Run) -> Agreement | None:
    """Compare the run's latest trial with the grades that count. Returns None if it has had no trial."""
    if not run.plan.trial:
        return None
    trial_grades = await load_trial_cells(context.store, run.id, run.plan.trial)
    histories = await load_histories(context.store, trial_grades)
    results = await load_run_results(context, run)

    opinions: list[_Opinions] = []
    for cell in results.cells:
        counting = counting_entry(histories[cell.cell_id])
        baseline = _opinion_of(counting.grade if counting else None)
        candidate = _opinion_of(trial_grades.get(cell.cell_id))
        if baseline and candidate:
            opinions.append(_Opinions(cell, baseline, candidate))

    # An override would outlast a real regrade, so the trial's ranking keeps it too.
    changed = [pair for pair in opinions if not pair.cell.overridden]
    agreement = await to_thread.run_sync(_measure, opinions, changed, results)
    errors = [grade.error for grade in trial_grades.values() if grade.error]
    if not errors:
        return agreement
    cause = shorten(errors[0].message, 300)
    summary = f"{agreement.summary} The trial failed on {counted(len(errors), 'cell')}: {cause}"
    return agreement.model_copy(update={"summary": summary, "failed_count": len(errors)})


async def reviewer_agreement(context: ServerContext, run: Run) -> Agreement | None:
    """Compare reviewers' verdicts and overrides with the judge's. Returns None if no cell has both."""
    reviews = await load_reviews(context.store, [run.id])
    if not reviews:
        return None
    histories = await load_histories(context.store, reviews)
    results = await load_run_results(context, run)

    opinions: list[_Opinions] = []
    for cell in results.cells:
        history = histories[cell.cell_id]
        by_judge = counting_entry([entry for entry in history if not is_reviewer(entry.grade.judge_model)])
        by_reviewer = counting_entry([entry for entry in history if is_reviewer(entry.grade.judge_model)])
        baseline = _opinion_of(by_judge.grade if by_judge and by_judge.grade.verdict else None)
        candidate = _opinion_of(by_reviewer.grade if by_reviewer else None)
        if cell.overridden and cell.score is not None:
            overrides = [review for review in reviews.get(cell.cell_id, ()) if review.score is not None]
            candidate = _Opinion(overrides[-1].reviewer if overrides else "a reviewer", cell.score)
        if baseline and candidate:
            opinions.append(_Opinions(cell, baseline, candidate))
    return await to_thread.run_sync(_measure, opinions, opinions, results) if opinions else None


def _opinion_of(grade: Grade | None) -> _Opinion | None:
    if not grade or grade.score is None:
        return None
    judges_part = grade.verdict.total if grade.verdict else None
    return _Opinion(grade.judge_model or "the checks", grade.score, judges_part)


def _measure(opinions: Sequence[_Opinions], for_ranking: Sequence[_Opinions], results: Results) -> Agreement:
    """Measure agreement. Cells with no judge would only dilute it, so they are left out if any cell has one."""
    compared = [pair for pair in opinions if pair.baseline.judge is not None] or opinions
    if not compared:
        return Agreement(baseline="", candidate="", summary="No cell has a score from both sides.")

    differences = [pair.difference for pair in compared]
    agreed = sum(abs(difference) <= TOLERANCE + NEGLIGIBLE for difference in differences)
    coefficient = None
    with suppress(StatisticsError):  # It is undefined for one cell, and where a side's values are all equal.
        coefficient = correlation(
            [pair.values[0] for pair in compared], [pair.values[1] for pair in compared]
        )
    by_model = _biases(compared, "model")
    by_harness = _biases(compared, "harness")
    ranking = _ranking(for_ranking, results)

    summary = (
        f"They agree within {TOLERANCE} on {agreed} of {len(compared)} cells. "
        f"The mean difference is {signed_points(fmean(differences))} points."
        f"{_on_bias(by_model)}{_on_bias(by_harness)}"
    )
    ranked = [row for row in ranking if row.baseline_rank]
    ranking_changes = None
    if len(ranked) > 1:
        ranking_changes = any(row.baseline_rank != row.candidate_rank for row in ranked)
        summary += " The ranking would change." if ranking_changes else " The ranking would stay the same."

    return Agreement(
        baseline=some_of(sorted({pair.baseline.who for pair in compared}), 3),
        candidate=some_of(sorted({pair.candidate.who for pair in compared}), 3),
        summary=summary,
        cell_count=len(compared),
        agreement_rate=agreed / len(compared),
        mean_difference=fmean(differences),
        mean_absolute_difference=fmean(map(abs, differences)),
        correlation=coefficient,
        differ_most=_differ_most(compared),
        by_model=by_model[:MAX_ROWS_SHOWN],
        by_harness=by_harness[:MAX_ROWS_SHOWN],
        ranking_changes=ranking_changes,
        ranking=ranking[:MAX_ROWS_SHOWN],
    )


def _differ_most(opinions: Sequence[_Opinions]) -> list[Disagreement]:
    found: list[Disagreement] = []
    for pair in sorted(opinions, key=lambda pair: -abs(pair.difference))[:MAX_CELLS_SHOWN]:
        before, after = pair.values
        if abs(pair.difference) > NEGLIGIBLE:
            found.append(
                Disagreement(
                    cell_id=pair.cell.cell_id, baseline=before, candidate=after, difference=pair.difference
                )
            )
    return found


def _biases(opinions: Sequence[_Opinions], by: Literal["model", "harness"]) -> list[Bias]:
    """Estimate the mean difference for each model or harness, largest first. A task's cells are averaged first."""
    groups = defaultdict[str, dict[str, list[float]]](dict)
    for pair in opinions:
        groups[getattr(pair.cell, by)].setdefault(pair.cell.task, []).append(pair.difference)

    biases: list[Bias] = []
    for name, by_task in groups.items():
        estimate = difference_interval([fmean(differences) for differences in by_task.values()])
        biases.append(
            Bias(
                name=name,
                cell_count=sum(map(len, by_task.values())),
                mean_difference=estimate.mean,
                ci_low=estimate.low,
                ci_high=estimate.high,
            )
        )
    return sorted(biases, key=lambda bias: -abs(bias.mean_difference))


def _on_bias(biases: Sequence[Bias]) -> str:
    """Return a sentence on the most and the least favoured, if their intervals do not overlap."""
    most = max(biases, key=lambda bias: bias.mean_difference)
    least = min(biases, key=lambda bias: bias.mean_difference)
    if most.ci_low is None or least.ci_high is None or most.ci_low <= least.ci_high:
        return ""
    gap = 100 * (most.mean_difference - least.mean_difference)
    return f" The second opinion favours {most.name} over {least.name} by {gap:.1f} points."


def _ranking(opinions: Sequence[_Opinions], results: Results) -> list[RankChange]:
    """Rank the run's rows with each side's scores. Rows whose rank changes come first."""
    before = _rows_with(results, {pair.cell.cell_id: pair.baseline.score for pair in opinions})
    after = _rows_with(results, {pair.cell.cell_id: pair.candidate.score for pair in opinions})
    changes = [
        RankChange(
            name=row.name,
            subset=row.subset,
            baseline_rank=row.rank,
            candidate_rank=after[key].rank,
            baseline_score=row.score,
            candidate_score=after[key].score,
        )
        for key, row in before.items()
    ]
    return sorted(changes, key=lambda change: change.baseline_rank == change.candidate_rank)


def _rows_with(results: Results, scores: Mapping[str, float]) -> dict[tuple[str | None, str], Row]:
    """Return the leaderboard's rows by subset and name, as they would be if some cells had these scores."""
    pairs: list[PairResults] = []
    for pair in results.pairs:
        cells: dict[str, list[CellScore]] = {}
        for task, repeats in pair.cells.items():
            cells[task] = [cell._replace(score=scores.get(cell.cell_id, cell.score)) for cell in repeats]
        pairs.append(replace(pair, cells=cells))
    board = rank(replace(results, pairs=pairs).views(Slice()), Slice())
    return {(row.subset, row.name): row for row in board.rows}
