"""The rules for a score. Runs, leaderboards, comparisons, gates, exports and the viewer all take theirs from here.

1. A cell with no score is a gap, and never a 0. The agent's own failure is a score, so an agent cannot make a gap.
2. A task's repeats are averaged first, so that each task has the same weight.
3. A score is the mean over the tasks that have one. There is none unless they are nearly all of the tasks in view.
4. Means of cost, tokens and time cover only the cells whose agent ran to its end and was graded.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from pawbench_mcp.grading.scoring import PASS
from pawbench_mcp.grading.statistics.intervals import Estimate, pass_at, pass_hat, score_interval
from pawbench_mcp.grading.statistics.paired import NEGLIGIBLE, Scores
from pawbench_mcp.server.analysis.pairs import Pair, PairResults
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.history import SELF_PREFIX, is_reviewer
from pawbench_mcp.store.records import UNDER_WAY, Cell
from pawbench_mcp.store.submissions import Submission
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.slices import Slice

MIN_COVERAGE = 0.9
PASS_RULE = "A pass is a score of exactly 1, so it needs full marks from the judge too."
PUBLISHED_NOTE = (
    "A submission's score is its published mean, which counts gaps as 0 and has no interval. "
    "Its counts are for the whole suite."
)

_USUAL_TRIES = (1, 2, 3, 4, 5, 10)
_SPENDING = ("tokens", "cached_tokens", "reasoning_tokens", "cache_hit_rate", "cost_usd", "seconds", "steps")
_MEANS = ("score", "score_of_scored", "automated", "judge", *_SPENDING)
"""The figures of a group that are the means of its pairs' figures."""

T = TypeVar("T")

Figure = Annotated[
    float, AfterValidator(lambda value: round(value, 6) + 0.0)
]  # Adding 0 turns -0.0 into 0.0.
ShortFigure = Annotated[float, AfterValidator(lambda value: round(value, 4) + 0.0)]
OmitNone = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""An optional field that is left out of a reply when it is None, so that more rows fit."""


@dataclass(frozen=True)
class Summary:
    """How a pair, or a group of pairs, did on the tasks in view."""

    score: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    coverage: float = 0
    score_bounds: tuple[float, float] | None = None
    score_of_scored: float | None = None
    automated: float | None = None
    judge: float | None = None
    pass_at_k: dict[int, float] | None = None
    pass_hat_k: dict[int, float] | None = None
    tokens: float | None = None
    cached_tokens: float | None = None
    reasoning_tokens: float | None = None
    cache_hit_rate: float | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    steps: float | None = None
    counts: dict[str, int] = field(default_factory=dict[str, int])
    """The cells by status, and under `missing` the tasks with no cell."""
    reviews: dict[str, int] = field(default_factory=dict[str, int])
    run_ids: list[str] = field(default_factory=list[str])
    why_no_score: str = ""

    @property
    def is_unfinished(self) -> bool:
        return any(self.counts.get(status) for status in UNDER_WAY)

    @property
    def is_final(self) -> bool:
        """Whether it can be ranked, and can count in groups, spreads and variance shares."""
        return self.score is not None and not self.is_unfinished


def signed_points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def describe_interval(low: float, high: float) -> str:
    """Its ends are first rounded as a ShortFigure is, so that a sentence agrees with the fields beside it."""
    return f"95% interval {signed_points(round(low, 4))} to {signed_points(round(high, 4))}"


def reaches(figure: float | None, least: float) -> bool:
    """Tell whether a figure is known and is at least `least`, allowing for floating-point error."""
    return figure is not None and figure >= least - NEGLIGIBLE


def is_covered(coverage: float) -> bool:
    return reaches(coverage, MIN_COVERAGE)


def is_complete(cell: CellScore) -> bool:
    """Tell whether a cell's cost, tokens and time are those of a whole piece of work."""
    return cell.seconds is not None and (cell.score is not None or cell.status == "needs_judge")


def cache_hit_rate(cells: Sequence[CellScore]) -> float | None:
    """Return the share of the input tokens that were read from the prompt cache, in the cells that recorded it."""
    recorded = [cell for cell in cells if cell.cached_tokens is not None]
    input_tokens = sum(cell.input_tokens for cell in recorded)
    return sum(cell.cached_tokens or 0 for cell in recorded) / input_tokens if input_tokens else None


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_if_all_known(values: Sequence[float | None]) -> float | None:
    return None if None in values else mean_of_known(values)


def lower_bound(repeats: Sequence[CellScore]) -> float:
    """Score one task by PawBench's convention, in which a gap counts as 0."""
    return fmean([cell.score or 0 for cell in repeats]) if repeats else 0


def scores_by_pair(cells: Iterable[Cell], tasks: Sequence[str]) -> dict[Pair, list[Scores]]:
    """List each pair's repeats of each of these tasks."""
    positions = {task: position for position, task in enumerate(tasks)}
    scores: dict[Pair, list[Scores]] = {}
    for cell in cells:
        pair = cell.model, cell.harness
        if pair not in scores:
            scores[pair] = [()] * len(tasks)
        if cell.task in positions:
            scores[pair][positions[cell.task]] += (cell.score,)
    return scores


def summarise(pair: PairResults, tasks: Sequence[str], chosen: Slice) -> Summary:
    """Sum up a pair's results. `tasks` are those in view, and `chosen` is the slice that they are in."""
    if pair.submission:
        return _published(pair.submission, pair.submission_run, chosen)

    task_scores: list[float] = []
    passes_and_tries = Counter[tuple[int, int]]()
    lowest = gaps = 0.0
    for repeats in pair.cells.values():
        scores = [cell.score for cell in repeats if cell.score is not None]
        total = sum(scores)
        lowest += total / len(repeats)
        gaps += 1 - len(scores) / len(repeats)
        if scores:
            task_scores.append(total / len(scores))
            passes_and_tries[sum(score >= PASS for score in scores), len(scores)] += 1

    counts = {"scored": 0, "error": 0, **Counter(cell.status for cell in pair.all_cells)}
    counts["missing"] = len(tasks) - len(pair.cells)
    covered = len(pair.scored_tasks - pair.outdated)
    has_score = is_covered(covered / len(tasks))
    estimate = score_interval(task_scores) if has_score else Estimate(0)
    has_interval = has_score and not pair.is_unfinished

    complete = list(filter(is_complete, pair.all_cells))
    with_a_model = [cell for cell in complete if cell.input_tokens]
    return Summary(
        score=estimate.mean if has_score else None,
        ci_low=estimate.low if has_interval else None,
        ci_high=estimate.high if has_interval else None,
        coverage=covered / len(tasks),
        score_bounds=(lowest / len(tasks), min(1, (lowest + gaps + counts["missing"]) / len(tasks))),
        score_of_scored=fmean(task_scores) if task_scores else None,
        automated=_mean_over_tasks([cell.automated for cell in repeats] for repeats in pair.cells.values()),
        judge=_mean_over_tasks([cell.judge for cell in repeats] for repeats in pair.cells.values()),
        pass_at_k=_pass_rates(passes_and_tries, pass_at) if has_score else None,
        pass_hat_k=_pass_rates(passes_and_tries, pass_hat) if has_score else None,
        tokens=mean_of_known([cell.tokens for cell in complete]),
        cached_tokens=mean_of_known([cell.cached_tokens for cell in with_a_model]),
        reasoning_tokens=mean_of_known([cell.reasoning_tokens for cell in with_a_model]),
        cache_hit_rate=cache_hit_rate(complete),
        cost_usd=mean_if_all_known([cell.cost_usd for cell in complete]),
        seconds=mean_of_known([cell.seconds for cell in complete]),
        steps=mean_of_known([cell.steps for cell in complete]),
        counts=counts,
        reviews=count_reviews(pair.all_cells),
        run_ids=pair.run_ids,
        why_no_score="" if has_score else _too_few_tasks(pair, len(tasks)),
    )


def summarise_group(members: Sequence[tuple[PairResults, Summary]]) -> Summary:
    """Average pairs that all have a score. Each has the same weight."""
    summaries = [summary for _, summary in members]
    means: dict[str, Any] = {}
    for name in _MEANS:
        means[name] = mean_if_all_known([getattr(summary, name) for summary in summaries])

    estimate = Estimate(0)
    if not any(pair.submission for pair, _ in members):
        by_task: dict[str, list[float | None]] = {}
        for pair, _ in members:
            for task, repeats in pair.cells.items():
                by_task.setdefault(task, []).append(mean_of_known([cell.score for cell in repeats]))
        estimate = score_interval([mean for mean in map(mean_of_known, by_task.values()) if mean is not None])

    counts, reviews = Counter[str](), Counter[str]()
    run_ids: set[str] = set()
    for summary in summaries:
        counts.update(summary.counts)
        reviews.update(summary.reviews)
        run_ids.update(summary.run_ids)

    bounds = [summary.score_bounds for summary in summaries if summary.score_bounds]
    mean_bounds = None
    if len(bounds) == len(summaries):
        mean_bounds = fmean(low for low, _ in bounds), fmean(high for _, high in bounds)
    return Summary(
        **means,
        ci_low=estimate.low,
        ci_high=estimate.high,
        coverage=fmean(summary.coverage for summary in summaries),
        score_bounds=mean_bounds,
        pass_at_k=_mean_rates([summary.pass_at_k or {} for summary in summaries]),
        pass_hat_k=_mean_rates([summary.pass_hat_k or {} for summary in summaries]),
        counts=dict(counts),
        reviews=dict(reviews),
        run_ids=sorted(run_ids, key=run_number),
    )


def describe_gap(cell: CellScore) -> str:
    words = {"error": "with an error", "needs_judge": "in need of a judge", "cancelled": "cancelled"}
    return words.get(cell.status, "still to run")


def count_reviews(cells: Sequence[CellScore]) -> dict[str, int]:
    """Count the cells that are `overridden`, `reviewer_judged` and `self_judged`. A count of 0 is left out."""
    counts = Counter(overridden=sum(cell.overridden for cell in cells))
    for judge_model, count in Counter(cell.judge_model for cell in cells).items():
        if is_reviewer(judge_model):
            counts["reviewer_judged"] += count
        if judge_model and judge_model.startswith(SELF_PREFIX):
            counts["self_judged"] += count
    return {name: count for name, count in counts.items() if count}


def describe_reviews(counts: dict[str, int]) -> list[str]:
    wording = {
        "overridden": "A reviewer overrode the score of {}.",
        "reviewer_judged": "A reviewer judged {}.",
        "self_judged": "In {} the caller judged its own work.",
    }
    return [wording[name].format(counted(count, "cell")) for name, count in counts.items()]


def _published(submission: Submission, run_id: str, chosen: Slice) -> Summary:
    """A submission keeps its published figures, in which gaps count as 0."""
    score = submission.mean_of(chosen)
    why_no_score = submission.doubt_about(chosen)
    if score is None and not why_no_score:
        why_no_score = "The submission has no single figure for this slice."
    if submission.coverage is not None and not is_covered(submission.coverage):
        why_no_score = f"The submission had a score for only {submission.coverage:.0%} of its tasks."

    is_whole = not submission.terms_within_subset(chosen)
    bounds = None
    if is_whole:
        bounds = (submission.overall, min(1, submission.overall + submission.share_of_gaps))
    return Summary(
        score=None if why_no_score else score,
        coverage=1 - submission.share_of_gaps if submission.coverage is None else submission.coverage,
        score_bounds=bounds,
        automated=submission.automated if is_whole else None,
        judge=submission.judge if is_whole else None,
        counts={"error": submission.tasks_errored, "missing": submission.tasks_missing},
        run_ids=[run_id],
        why_no_score=why_no_score,
    )


def _mean_over_tasks(tasks: Iterable[list[float | None]]) -> float | None:
    return mean_of_known([values[0] if len(values) == 1 else mean_of_known(values) for values in tasks])


def _pass_rates(
    tasks: Counter[tuple[int, int]], chance: Callable[[int, int, int], float | None]
) -> dict[int, float]:
    """Compute a pass rate for each usual k that every task has enough scores for. `tasks` counts (passes, tries)."""
    fewest = min(tries for _, tries in tasks)
    rates: dict[int, float] = {}
    for k in [*(k for k in _USUAL_TRIES if k < fewest), fewest]:
        total = sum(count * (chance(k, passes, tries) or 0) for (passes, tries), count in tasks.items())
        rates[k] = total / tasks.total()
    return rates


def _mean_rates(members: Sequence[dict[int, float]]) -> dict[int, float] | None:
    shared = [k for k in members[0] if all(k in rates for rates in members)]
    return {k: fmean(rates[k] for rates in members) for k in shared} or None


def _too_few_tasks(pair: PairResults, task_count: int) -> str:
    causes = Counter[str]()
    for task, repeats in pair.cells.items():
        if task not in pair.scored_tasks:
            causes[describe_gap(repeats[0])] += 1
        elif task in pair.outdated:
            causes["run in an earlier version"] += 1
    causes["not run"] = task_count - len(pair.cells)
    covered = task_count - causes.total()
    listed = ", ".join(f"{count} {cause}" for cause, count in causes.items() if count)
    return f"No score: {covered} of {counted(task_count, 'task')} scored, and {MIN_COVERAGE:.0%} must be ({listed})."
