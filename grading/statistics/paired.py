"""Whether two sides differ on the same tasks, and how much more data it would take to tell."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from statistics import NormalDist, fmean, variance
from typing import TYPE_CHECKING, Literal

from pawbench_mcp.grading.statistics.intervals import ALPHA, difference_interval

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

POWER = 0.8
NEGLIGIBLE = 1e-9
MIN_TASKS = 6
"""If fewer tasks change, even a change in the same direction on all of them happens by chance more often than ALPHA."""

DRAWS = 4999
"""If the cells can be swapped in more ways than this, as many are drawn at random."""
MAX_SPLITS = 1000
"""The most ways of splitting one task's cells that are considered."""

_ERRORS_APART = NormalDist().inv_cdf(1 - ALPHA / 2) + NormalDist().inv_cdf(POWER)
"""How many standard errors a true difference must span to be found with that power."""

Outcome = Literal["better", "worse", "inconclusive", "untested"]
Scores = tuple[float | None, ...]
"""One side's repeats of a task. None is a gap."""

Repeats = tuple[tuple[float, ...], tuple[float, ...]]
"""The baseline's scores and the candidate's."""
TaskScores = tuple[str, tuple[Repeats, ...]]
"""A task's id, and its scores in each match of a baseline pair with a candidate pair."""


@dataclass(frozen=True)
class Paired:
    """One task's cells on both sides."""

    task: str
    matches: tuple[tuple[Scores, Scores], ...]
    """The baseline's scores and the candidate's, for each baseline pair that is matched with a candidate pair."""

    @cached_property
    def scored(self) -> tuple[Repeats, ...]:
        """The matches that have a score on both sides, without their gaps."""
        scored: list[Repeats] = []
        for baseline, candidate in self.matches:
            before, after = _known(baseline), _known(candidate)
            if before and after:
                scored.append((before, after))
        return tuple(scored)

    @cached_property
    def baseline(self) -> float:
        return fmean([fmean(baseline) for baseline, _ in self.scored])

    @cached_property
    def candidate(self) -> float:
        return fmean([fmean(candidate) for _, candidate in self.scored])

    @cached_property
    def difference(self) -> float:
        difference = self.candidate - self.baseline
        return difference if abs(difference) > NEGLIGIBLE else 0

    @cached_property
    def coverage(self) -> float:
        """The share of its cells that have a score, on the side that has fewer."""
        shares: list[float] = []
        for baseline, candidate in self.matches:
            gaps = max(baseline.count(None) / len(baseline), candidate.count(None) / len(candidate))
            shares.append(1 - gaps)
        return fmean(shares)

    @cached_property
    def at_worst(self) -> "Paired":
        """The task with every gap filled against the candidate."""
        return self._filled(1, 0)

    @cached_property
    def at_best(self) -> "Paired":
        return self._filled(0, 1)

    def _filled(self, for_baseline: float, for_candidate: float) -> "Paired":
        if self.coverage == 1:
            return self
        matches: list[Repeats] = []
        for baseline, candidate in self.matches:
            before = tuple(for_baseline if score is None else score for score in baseline)
            after = tuple(for_candidate if score is None else score for score in candidate)
            matches.append((before, after))
        return Paired(self.task, tuple(matches))


@dataclass(frozen=True)
class PairedTest:
    difference: float
    """The mean over the tasks that have a score on both sides."""
    low: float | None = None
    high: float | None = None
    """The interval holds however the gaps are filled. It excludes 0 exactly when `p_value` is below ALPHA."""
    p_value: float | None = None
    p_value_of_scored: float | None = None
    """What `p_value` would be if the gaps were ignored."""


def paired_test(tasks: Sequence[Paired], alpha: float = ALPHA, strictness: int = 1) -> PairedTest:
    """Test the mean difference, which needs a task with a score on both sides. One such task gives no test.

    The p-value is the larger of that of the scores, and that with every gap filled against the difference seen. An
    `alpha` below ALPHA is for a run that may stop early, and widens the interval. A `strictness` above 1 is for one
    of several tries. It multiplies the p-value, and widens the interval to match.
    """
    alpha = min(alpha, ALPHA / strictness)
    scored = [task for task in tasks if task.scored]
    estimate = difference_interval([task.difference for task in scored], alpha)
    if estimate.low is None or estimate.high is None:
        return PairedTest(estimate.mean)

    low, high = estimate.low, estimate.high
    direction = 1 if estimate.mean > 0 else -1
    p_value = p_value_of_scored = p_value_of_change(scored, direction, alpha)
    if any(task.coverage < 1 for task in tasks):
        at_worst, at_best = [task.at_worst for task in tasks], [task.at_best for task in tasks]
        p_value = max(p_value, p_value_of_change(at_worst if direction > 0 else at_best, direction, alpha))
        for filled in (at_worst, at_best):
            extreme = difference_interval([task.difference for task in filled], alpha)
            assert extreme.low is not None and extreme.high is not None
            low, high = min(low, extreme.low), max(high, extreme.high)

    p_value = min(1, p_value * strictness)
    low, high = match_interval_to_verdict(low, high, estimate.mean, p_value)
    return PairedTest(estimate.mean, low, high, p_value, p_value_of_scored)


def match_interval_to_verdict(
    low: float, high: float, difference: float, p_value: float
) -> tuple[float, float]:
    """Move an interval's ends, so that it excludes 0 exactly when the p-value is below ALPHA."""
    if p_value >= ALPHA:
        return min(low, 0), max(high, 0)
    if difference > 0:
        return max(low, NEGLIGIBLE), high
    return low, min(high, -NEGLIGIBLE)


def p_value_of_change(tasks: Sequence[Paired], direction: int, alpha: float = ALPHA) -> float:
    """Return the two-sided p-value of the tasks' mean difference, or 1 unless it has the sign of `direction`.

    It is the larger of the t test's and the permutation test's. Every task must have a score on both sides.
    """
    from scipy.special import gammaincc

    gains = [direction * task.difference for task in tasks]
    total = math.fsum(gains)
    by_t_test = difference_interval(gains).p_value
    if by_t_test is None or total < NEGLIGIBLE:
        return 1
    scores = [(task.task, task.scored) for task in tasks]
    by_swaps = permutation_p_value(scores, total)
    if alpha < 10 / DRAWS:  # The draws are too few to show so small a p-value.
        by_swaps = min(by_swaps, _permutation_bound(scores, total))
    p_value = max(by_t_test, by_swaps)

    # Both tests miss that many small gains could be cancelled by total losses too rare to have shown up yet. This is
    # the chance of so few of those, by Poisson's distribution. A loss of a half counts as a quarter of one.
    losses = math.fsum(gain**2 for gain in gains if gain < 0)
    losses_to_cancel = len(gains) * math.log1p(total / len(gains))
    by_rare_losses = float(gammaincc(losses + 1, losses + losses_to_cancel))
    return max(p_value, by_rare_losses) if by_rare_losses >= alpha else p_value


def permutation_p_value(tasks: Sequence[TaskScores], total: float) -> float:
    """Return the share of all swaps whose differences sum to at least as far from 0 as `total`, the sum seen.

    The two sides' cells are swapped within each task, so the test is exact whatever their numbers of repeats.
    """
    import numpy as np

    varying: list[TaskScores] = []
    ways = 1
    for task in tasks:
        if outcomes := _outcomes(task[1]):
            varying.append(task)
            ways = min(ways * math.prod(map(len, outcomes)), DRAWS + 1)
    # Draws are kept in single precision, and a tie with the sum seen must count as being as far.
    threshold = abs(total) * (1 - 1e-5) - 1e-6

    if ways <= DRAWS:
        sums = np.zeros(1)
        for _, matches in varying:
            for differences in _outcomes(matches):
                sums = np.add.outer(sums, differences).ravel()
        return float(np.mean(np.abs(sums) >= threshold))

    sums = np.zeros(DRAWS)
    for task in varying:
        sums += _draws(task)
    return (1 + int(np.count_nonzero(np.abs(sums) >= threshold))) / (1 + DRAWS)


def _permutation_bound(tasks: Sequence[TaskScores], total: float) -> float:
    """Return an upper bound on the permutation test's exact p-value, by Hoeffding's inequality."""
    squared_ranges = 0.0
    for _, matches in tasks:
        for differences in _outcomes(matches):
            squared_ranges += float(differences.max() - differences.min()) ** 2
    return 2 * math.exp(-2 * total**2 / squared_ranges)


def outcome_of(difference: float, p_value: float | None) -> Outcome:
    if p_value is None:
        return "untested"
    if p_value >= ALPHA:
        return "inconclusive"
    return "better" if difference > 0 else "worse"


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values by Holm's method, so that the chance of any false finding is at most ALPHA.

    None marks something that could not be tested. It stays None, and counts among the tests, so that a gap in one
    never lowers the bar for another.
    """
    tested = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p_value, index) in enumerate(tested):
        highest = max(highest, min(1, p_value * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted


def tasks_needed(tasks: Sequence[Paired]) -> int | None:
    """Estimate the total number of tasks needed to detect a difference of the size seen.

    Returns None if no difference was seen or there is only one task.
    """
    differences = [task.difference for task in tasks]
    mean = abs(fmean(differences))
    if mean < NEGLIGIBLE or len(tasks) < 2:
        return None

    # With n tasks, the pseudo-observations add 1 / n to the variance. This solves the quadratic that results.
    errors = (_ERRORS_APART / mean) ** 2
    without_them = variance(differences) * errors
    needed = (without_them + math.sqrt(without_them**2 + 4 * errors)) / 2
    changed = sum(difference != 0 for difference in differences)
    return max(math.ceil(needed), len(tasks) + 1, math.ceil(MIN_TASKS * len(tasks) / changed))


def repeat_noise(tasks: Sequence[Paired]) -> tuple[float, float] | None:
    """Estimate the variance of a task's difference that is due to noise between repeats.

    Returns the variance with one repeat and with the present number of repeats, or None if a side has no repeats.
    """
    matches = [repeats for task in tasks for repeats in task.scored]
    matches_in_a_task = len(matches) / len(tasks)
    single = present = 0.0
    for side in zip(*matches, strict=True):
        variances = [variance(repeats) for repeats in side if len(repeats) > 1]
        if not variances:
            return None
        noise = fmean(variances) / matches_in_a_task
        single += noise
        present += noise * fmean(1 / len(repeats) for repeats in side)
    return single, present


def repeats_needed(tasks: Sequence[Paired]) -> int | None:
    """Estimate how many repeats of these tasks are needed to detect a difference of the size seen.

    Returns None if that cannot be estimated, or if no number of repeats would be enough.
    """
    noise = repeat_noise(tasks)
    if noise is None or len(tasks) < MIN_TASKS:
        return None
    single, present = noise
    if single == 0:
        return None

    differences = [task.difference for task in tasks]
    between_tasks = max(0, variance(differences) - present) + 1 / len(tasks)
    allowed_noise = len(tasks) * (fmean(differences) / _ERRORS_APART) ** 2 - between_tasks
    if allowed_noise < NEGLIGIBLE:
        return None
    fewest = min(len(candidate) for task in tasks for _, candidate in task.scored)
    return max(math.ceil(single / allowed_noise), 1 + fewest)


def _known(scores: Scores) -> tuple[float, ...]:
    return tuple(score for score in scores if score is not None)


@lru_cache(maxsize=1024)
def _draws(task: TaskScores) -> "NDArray[np.float32]":
    """Draw a task's difference under random swaps. Its id is the seed, so it draws alike in every slice."""
    import numpy as np

    task_id, matches = task
    generator = np.random.default_rng(zlib.crc32(task_id.encode()))
    drawn = np.zeros(DRAWS)
    for differences in _outcomes(matches):
        drawn += differences[generator.integers(len(differences), size=DRAWS)]
    return drawn.astype(np.float32)


@lru_cache(maxsize=1024)
def _outcomes(matches: tuple[Repeats, ...]) -> "list[NDArray[np.float64]]":
    """For each match whose cells are not all equal, list what each split of them adds to the task's difference."""
    import numpy as np

    outcomes: list[NDArray[np.float64]] = []
    for baseline, candidate in matches:
        if len({*baseline, *candidate}) == 1:
            continue
        # A fixed order gives the same p-value whichever side is the baseline.
        first, second = sorted(baseline), sorted(candidate)
        sign = 1
        if (len(first), first) > (len(second), second):
            first, second, sign = second, first, -1
        differences = _splits(len(first), len(second)) @ np.array(first + second)
        outcomes.append(sign * differences / len(matches))
    return outcomes


@lru_cache(maxsize=64)
def _splits(first_count: int, second_count: int) -> "NDArray[np.float64]":
    """Return a row of weights for each way to split the cells. A row gives the second mean minus the first."""
    import numpy as np

    count = first_count + second_count
    as_seen = np.array([-1 / first_count] * first_count + [1 / second_count] * second_count)
    if math.comb(count, first_count) > MAX_SPLITS:
        others = np.random.default_rng(0).permuted(np.tile(as_seen, (MAX_SPLITS - 1, 1)), axis=1)
        return np.vstack([as_seen, others])

    choices = list(combinations(range(count), first_count))
    splits = np.full((len(choices), count), 1 / second_count)
    for row, chosen in enumerate(choices):
        splits[row, list(chosen)] = -1 / first_count
    return splits
