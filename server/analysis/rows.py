"""One row of a leaderboard: how a pair, or a group of pairs, did on a slice."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from ...grading.scoring import PASS
from ...grading.statistics.intervals import Estimate, score_interval
from ...grading.statistics.passes import pass_at, pass_hat
from ...store.bulk_reads import CellScore
from ...store.history import SELF_PREFIX, is_reviewer
from ...store.records import UNDER_WAY
from ...tasks.common.frozen import Frozen
from ...tasks.common.text import counted
from ...tasks.slices import Slice
from .differences import with_variation
from .pairs import PairResults, oldest_first

T = TypeVar("T")

Figure = Annotated[float, AfterValidator(lambda value: round(value, 6))]
Rough = Annotated[float, AfterValidator(lambda value: round(value, 4))]
IfAny = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""An optional field that is left out of a reply when it is None, so that more rows fit."""

PUBLISHED_NOTE = (
    "Submissions hold only means, so they have no intervals, and their counts are for the whole suite."
)
MAX_RUNS_SHOWN = 30
_USUAL_TRIES = (1, 2, 3, 4, 5, 10)


class Row(Frozen):
    rank: int | None = None
    """Null without a score, and while cells are still to run."""
    suite: IfAny[str] = None
    """Given where a leaderboard has several."""
    subset: IfAny[str] = None
    slice: IfAny[str] = None
    group: IfAny[str] = None
    model: str | None = None
    harness: str | None = None
    variation: IfAny[str] = None
    """The settings that set this row apart from others, such as `temperature=0.2`."""
    configuration_id: IfAny[str] = None
    axes: IfAny[tuple[str, str]] = None
    """For a pair with a variation, its line and its column in a matrix of models and harnesses."""
    score: Figure | None = None
    """Errors, missing tasks and unfinished cells count as 0."""
    ci_low: Rough | None = None
    ci_high: Rough | None = None
    score_of_scored: IfAny[Figure] = None
    automated: Figure | None = None
    judge: Figure | None = None
    pass_at_k: IfAny[dict[int, Rough]] = None
    pass_hat_k: IfAny[dict[int, Rough]] = None
    tokens: IfAny[int] = None
    cached_tokens: IfAny[int] = None
    reasoning_tokens: IfAny[int] = None
    cache_hit_rate: IfAny[Rough] = None
    """The share of the agent's input tokens that were read from the provider's prompt cache."""
    cost_usd: IfAny[Figure] = None
    seconds: IfAny[Rough] = None
    steps: IfAny[Rough] = None
    counts: dict[str, int] = {}
    overridden: IfAny[int] = None
    """The number of cells whose score a reviewer set."""
    reviewer_judged: IfAny[int] = None
    """The number of cells whose judge's part a reviewer gave. It includes those that are `self_judged`."""
    self_judged: IfAny[int] = None
    pairs: IfAny[int] = None
    run_ids: list[str] = []
    note: IfAny[str] = None

    @property
    def name(self) -> str:
        plain = self.group or " on ".join(filter(None, [self.model, self.harness]))
        return with_variation(plain, self.variation or "")

    @property
    def place_in_matrix(self) -> tuple[str, str]:
        return self.axes or (self.model or "", self.harness or "")

    @property
    def column(self) -> str:
        """The name of this row's ranking in a split leaderboard: its suite, its subset and its slice's last value."""
        names = [self.suite, self.subset]
        if self.slice and "=" in self.slice:
            names.append(self.slice.rpartition("=")[2])
        return " ".join(dict.fromkeys(name for name in names if name))

    @property
    def is_unfinished(self) -> bool:
        return any(self.counts.get(status) for status in UNDER_WAY)


def standing(members: Sequence[PairResults], chosen: Slice, tasks: Sequence[str]) -> Row:
    """Compute the row of a group of pairs on a slice. Each pair has the same weight, and so has each task."""
    if any(member.submission for member in members):
        return _from_means(members, chosen, tasks)
    if not tasks:
        return Row(counts={"error": 0, "missing": 0}, note="It has no task in this slice.")

    # A trial is one member's repeats of one task. It is empty if the member has not run the task.
    trials: list[Sequence[CellScore]] = []
    task_scores: list[float] = []
    for task in tasks:
        task_trials = [member.cells.get(task, ()) for member in members]
        task_scores.append(fmean(list(map(mean_score, task_trials))))
        trials += task_trials

    cells = list(chain.from_iterable(trials))
    counts = {"scored": 0, "error": 0, **Counter(cell.status for cell in cells)}
    counts["missing"] = sum(not repeats for repeats in trials)

    estimate = score_interval(task_scores)
    is_unfinished = any(status in counts for status in UNDER_WAY)
    if is_unfinished:
        estimate = Estimate(estimate.mean)

    headline: dict[str, Any] = {}
    if "needs_judge" not in counts:
        headline = {"score": estimate.mean, "ci_low": estimate.low, "ci_high": estimate.high}
        headline |= _pass_rates(trials)

    reviews = review_counts(cells)
    outdated = sum(len(member.outdated.intersection(tasks)) for member in members)
    return Row(
        **headline,
        score_of_scored=_mean_of(trials, lambda cell: cell.score),
        automated=_mean_of(trials, lambda cell: cell.automated),
        judge=_mean_of(trials, lambda cell: cell.judge),
        **_spending(cells),
        counts=counts,
        overridden=reviews.get("overridden"),
        reviewer_judged=reviews.get("reviewer_judged"),
        self_judged=reviews.get("self_judged"),
        run_ids=_latest(cell.run_id for cell in cells),
        note=_caveats(cells, counts, outdated, reviews),
    )


def mean_score(repeats: Sequence[CellScore]) -> float:
    """Average one task's repeats. A cell with no score counts as 0, and so does a task with no cells."""
    if not repeats:
        return 0
    return fmean([cell.score or 0 for cell in repeats])


def _from_means(members: Sequence[PairResults], chosen: Slice, tasks: Sequence[str]) -> Row:
    """Average the members' own rows. There is no interval, because a submission has no scores for single tasks."""
    rows: list[Row] = []
    counts = Counter[str]()
    run_ids: list[str] = []
    notes: list[str] = []
    for member in members:
        row = _published(member, chosen) if member.submission else standing([member], chosen, tasks)
        rows.append(row)
        counts.update(row.counts)
        run_ids += row.run_ids
        if row.note and row.note not in notes:
            notes.append(row.note)

    return Row(
        score=_mean_if_all_known([row.score for row in rows]),
        automated=_mean_if_all_known([row.automated for row in rows]),
        judge=_mean_if_all_known([row.judge for row in rows]),
        counts=dict(counts),
        run_ids=_latest(run_ids),
        note=" ".join(notes[:3]) or None,
    )


def _mean_if_all_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


def _published(pair: PairResults, chosen: Slice) -> Row:
    submission = pair.submission
    assert submission
    score = submission.mean_of(chosen)
    note = "The submission has no single figure for this slice." if score is None else None
    if doubt := submission.doubt_about(chosen):
        score, note = None, doubt
    is_narrower = bool(submission.terms_within_subset(chosen))
    return Row(
        score=score,
        automated=None if is_narrower else submission.automated,
        judge=None if is_narrower else submission.judge,
        counts={"error": submission.tasks_errored, "missing": submission.tasks_missing},
        run_ids=[pair.submission_run],
        note=note,
    )


def _mean_of(
    trials: Sequence[Sequence[CellScore]], value_of: Callable[[CellScore], float | None]
) -> float | None:
    """Average a value within each trial and then over the trials, skipping cells that do not have it."""
    means: list[float] = []
    for repeats in trials:
        known = [value for value in map(value_of, repeats) if value is not None]
        if known:
            means.append(fmean(known))
    return fmean(means) if means else None


def _pass_rates(trials: Sequence[Sequence[CellScore]]) -> dict[str, Any]:
    """Compute pass@k and pass^k for each usual k that every task has enough repeats for. A missing task fails."""
    outcomes = Counter[tuple[int, int]]()
    for repeats in trials:
        if repeats:
            passes = sum((cell.score or 0) >= PASS for cell in repeats)
            outcomes[passes, len(repeats)] += 1
    if not outcomes:
        return {}

    def rate(chance: Callable[[int, int, int], float | None], k: int) -> float:
        total = 0.0
        for (passes, tries), count in outcomes.items():
            total += count * (chance(k, passes, tries) or 0)
        return total / len(trials)

    fewest = min(tries for _, tries in outcomes)
    ks = [k for k in _USUAL_TRIES if k < fewest] + [fewest]
    return {"pass_at_k": {k: rate(pass_at, k) for k in ks}, "pass_hat_k": {k: rate(pass_hat, k) for k in ks}}


def _spending(cells: Sequence[CellScore]) -> dict[str, Any]:
    """Return the mean steps, tokens, cost and time of a cell. The cost is None if any cell's is unknown.

    These are means and not totals, so that a row with more repeats does not look more expensive.
    """
    ran = [cell for cell in cells if cell.seconds is not None]
    if not ran:
        return {}
    steps = [cell.steps for cell in ran if cell.steps is not None]
    return {
        "steps": fmean(steps) if steps else None,
        "tokens": round(fmean([cell.tokens for cell in ran])),
        "cost_usd": _mean_if_all_known([cell.cost_usd for cell in ran]),
        "seconds": fmean([cell.seconds or 0 for cell in ran]),
        **_token_details(ran),
    }


def _token_details(cells: Sequence[CellScore]) -> dict[str, Any]:
    """Return the mean cached and reasoning tokens and the cache hit rate, over the cells that recorded them."""
    recorded = [cell for cell in cells if cell.cached_tokens is not None]
    input_tokens = sum(cell.input_tokens for cell in recorded)
    if not input_tokens:
        return {}
    cached_tokens = sum(cell.cached_tokens or 0 for cell in recorded)
    return {
        "cached_tokens": round(cached_tokens / len(recorded)),
        "reasoning_tokens": round(fmean([cell.reasoning_tokens or 0 for cell in recorded])),
        "cache_hit_rate": cached_tokens / input_tokens,
    }


def _caveats(
    cells: Sequence[CellScore], counts: dict[str, int], outdated: int, reviews: dict[str, int]
) -> str | None:
    caveats: list[str] = []
    if unfinished := sum(counts.get(status, 0) for status in (*UNDER_WAY, "cancelled")):
        caveats.append(f"{len(cells) - unfinished} of {len(cells)} cells done.")
    if "needs_judge" in counts:
        caveats.append("No score until regrade_run has a judge, or review_cell gives the judge's part.")
    if outdated:
        caveats.append(f"{outdated} of the missing tasks changed after it ran them.")
    if seen := sum(cell.saw_grading for cell in cells):
        caveats.append(f"In {counted(seen, 'cell')} the agent saw the solution or the grading.")
    caveats += review_caveats(reviews)
    if estimated := sum(cell.estimated_calls for cell in cells):
        caveats.append(f"The provider did not count the tokens of {estimated} calls, so those are estimates.")
    return " ".join(caveats) or None


def review_counts(cells: Sequence[CellScore]) -> dict[str, int]:
    """Count the cells that are `overridden`, `reviewer_judged` and `self_judged`. A count of 0 is left out."""
    counts = Counter(overridden=sum(cell.overridden for cell in cells))
    for judge_model, count in Counter(cell.judge_model or "" for cell in cells).items():
        if is_reviewer(judge_model):
            counts["reviewer_judged"] += count
        if judge_model.startswith(SELF_PREFIX):
            counts["self_judged"] += count
    return {name: count for name, count in counts.items() if count}


def review_caveats(counts: dict[str, int]) -> list[str]:
    wording = {
        "overridden": "A reviewer overrode the score of {}.",
        "reviewer_judged": "A reviewer judged {}.",
        "self_judged": "In {} the caller judged its own work.",
    }
    return [wording[name].format(counted(count, "cell")) for name, count in counts.items()]


def _latest(run_ids: Iterable[str]) -> list[str]:
    """Return the newest run ids, oldest first."""
    return oldest_first(set(run_ids))[-MAX_RUNS_SHOWN:]
