"""One row of a leaderboard: how a pair, or a group of pairs, did on a slice."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from ...grading.scoring import PASS
from ...grading.statistics.intervals import Estimate, score_interval
from ...grading.statistics.passes import pass_at, pass_hat
from ...store.bulk_reads import CellScore
from ...store.records import UNDER_WAY
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from .pairs import PairResults

T = TypeVar("T")

Figure = Annotated[float, AfterValidator(lambda value: round(value, 6))]
Rough = Annotated[float, AfterValidator(lambda value: round(value, 4))]
IfAny = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""Left out of a reply when there is none, so that more rows fit."""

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
    cost_usd: IfAny[Figure] = None
    seconds: IfAny[Rough] = None
    steps: IfAny[Rough] = None
    counts: dict[str, int] = {}
    pairs: IfAny[int] = None
    run_ids: list[str] = []
    note: IfAny[str] = None

    @property
    def name(self) -> str:
        return self.group or " on ".join(filter(None, [self.model, self.harness]))

    @property
    def column(self) -> str:
        """What sets its ranking apart from the others of a split leaderboard."""
        value = (self.slice or "").rpartition("=")[2] if "=" in (self.slice or "") else None
        return " ".join(dict.fromkeys(filter(None, [self.suite, self.subset, value])))

    @property
    def is_unfinished(self) -> bool:
        return any(self.counts.get(status) for status in UNDER_WAY)


def standing(members: Sequence[PairResults], chosen: Slice, tasks: Sequence[str]) -> Row:
    """Each member weighs the same, and within a member each task."""
    if any(member.submission for member in members):
        return _from_means(members, chosen, tasks)
    if not tasks:
        return Row(counts={"error": 0, "missing": 0}, note="It has no task in this slice.")

    trials = [member.cells.get(task, ()) for task in tasks for member in members]
    marks = [mark for repeats in trials for mark in repeats]
    counts = {"scored": 0, "error": 0, **Counter(mark.status for mark in marks)}
    counts["missing"] = sum(not repeats for repeats in trials)

    means = [fmean([mark.score or 0 for mark in repeats]) if repeats else 0 for repeats in trials]
    by_task = [fmean(means[start : start + len(members)]) for start in range(0, len(means), len(members))]
    estimate = score_interval(by_task)
    is_unfinished = any(status in counts for status in UNDER_WAY)
    if is_unfinished:
        estimate = Estimate(estimate.mean)

    headline: dict[str, Any] = {"score": estimate.mean, "ci_low": estimate.low, "ci_high": estimate.high}
    return Row(
        **({} if "needs_judge" in counts else headline | _pass_rates(trials)),
        score_of_scored=_mean_of(trials, lambda mark: mark.score),
        automated=_mean_of(trials, lambda mark: mark.automated),
        judge=_mean_of(trials, lambda mark: mark.judge),
        **_spending(marks),
        counts=counts,
        run_ids=_latest(mark.run_id for mark in marks),
        note=_caveats(marks, counts, sum(task in member.outdated for task in tasks for member in members)),
    )


def _from_means(members: Sequence[PairResults], chosen: Slice, tasks: Sequence[str]) -> Row:
    """A submission has no tasks to resample, so neither it nor a group that holds it gets an interval."""
    rows = [_published(one, chosen) if one.submission else standing([one], chosen, tasks) for one in members]

    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if len(known) == len(values) else None

    counts = Counter[str]()
    for row in rows:
        counts.update(row.counts)
    return Row(
        score=mean([row.score for row in rows]),
        automated=mean([row.automated for row in rows]),
        judge=mean([row.judge for row in rows]),
        counts=dict(counts),
        run_ids=_latest(run_id for row in rows for run_id in row.run_ids),
        note=" ".join(list(dict.fromkeys(row.note for row in rows if row.note))[:3]) or None,
    )


def _published(entrant: PairResults, chosen: Slice) -> Row:
    submission = entrant.submission
    assert submission
    score = submission.mean_of(chosen)
    is_narrower = bool(submission.terms_within_subset(chosen))
    return Row(
        score=score,
        automated=None if is_narrower else submission.automated,
        judge=None if is_narrower else submission.judge,
        counts={"error": submission.tasks_errored, "missing": submission.tasks_missing},
        run_ids=[entrant.submission_run],
        note="The submission has no single figure for this slice." if score is None else None,
    )


def _mean_of(
    trials: Sequence[Sequence[CellScore]], value_of: Callable[[CellScore], float | None]
) -> float | None:
    """Over the tasks that have such a value."""
    values = ([value for value in map(value_of, repeats) if value is not None] for repeats in trials)
    means = [fmean(known) for known in values if known]
    return fmean(means) if means else None


def _pass_rates(trials: Sequence[Sequence[CellScore]]) -> dict[str, Any]:
    """For each usual k that every task has the repeats for. A missing task never passes."""
    outcomes = Counter(
        (sum((mark.score or 0) >= PASS for mark in repeats), len(repeats)) for repeats in trials if repeats
    )
    fewest = min((tries for _, tries in outcomes), default=0)
    ks = [k for k in sorted({*_USUAL_TRIES, fewest}) if 0 < k <= fewest]

    def rates(chance: Callable[[int, int, int], float | None]) -> dict[int, float]:
        return {
            k: sum(count * (chance(k, *outcome) or 0) for outcome, count in outcomes.items()) / len(trials)
            for k in ks
        }

    return {"pass_at_k": rates(pass_at), "pass_hat_k": rates(pass_hat)} if ks else {}


def _spending(marks: Sequence[CellScore]) -> dict[str, Any]:
    """The mean for a cell, so that rows with more repeats do not look dearer. One unknown price leaves it unknown."""
    ran = [mark for mark in marks if mark.seconds is not None]
    if not ran:
        return {}
    costs = [mark.cost_usd for mark in ran if mark.cost_usd is not None]
    steps = [mark.steps for mark in ran if mark.steps is not None]
    return {
        "steps": fmean(steps) if steps else None,
        "tokens": round(fmean([mark.tokens for mark in ran])),
        "cost_usd": fmean(costs) if len(costs) == len(ran) else None,
        "seconds": fmean([mark.seconds or 0 for mark in ran]),
    }


def _caveats(marks: Sequence[CellScore], counts: dict[str, int], outdated: int) -> str | None:
    caveats: list[str] = []
    if unfinished := sum(counts.get(status, 0) for status in (*UNDER_WAY, "cancelled")):
        caveats.append(f"{len(marks) - unfinished} of {len(marks)} cells done.")
    if "needs_judge" in counts:
        caveats.append("No score until regrade_run has a judge.")
    if outdated:
        caveats.append(f"{outdated} of the missing tasks changed after it ran them.")
    if seen := sum(mark.saw_grading for mark in marks):
        caveats.append(f"In {seen} cells the agent saw the solution or the grading.")
    return " ".join(caveats) or None


def _latest(run_ids: Iterable[str]) -> list[str]:
    return sorted(set(run_ids), key=lambda run_id: (len(run_id), run_id))[-MAX_RUNS_SHOWN:]
