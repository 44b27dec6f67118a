"""Testing more than once: when a comparison may stop early, which sides a race drops, and how strict a later look is.

Testing after every task would call equal sides different about one time in five. So there are only four early tests,
each with a much stricter limit than ALPHA, as in Haybittle and Peto's design. Stopping for futility takes away about as
many false findings as these add, so the test after the last task can be the usual one.

A race is successive halving. Its baseline runs every task, and each round drops the worse half of the candidates.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypeVar

from pawbench_mcp.grading.statistics.paired import Paired, Scores, paired_test

FEWEST_TASKS = 10
"""Nothing is decided on fewer tasks than this."""

STRICTEST_ALPHA = 0.003
"""The first checkpoint's limit. A run that stopped early gets an interval at this level, as stops favour extremes."""

MIN_RACE_COVERAGE = 0.9
"""A side that has a score on a smaller share of the tasks is not ranked, so that an outage drops nobody."""

StopReason = Literal["difference", "futility"]

Name = TypeVar("Name")


@dataclass(frozen=True)
class Checkpoint:
    task_count: int
    clear_below: float = 0
    """A p-value below this is a clear difference."""
    futile_above: float = 1
    """With a p-value above this, the remaining tasks are very unlikely to show a difference."""
    keeps: int = 0
    """In a race, the number of candidates that go on."""

    def reason_to_stop(self, tasks: Sequence[Paired]) -> StopReason | None:
        """Test the first `task_count` tasks. Gaps count against a difference, and are never a reason to give up."""
        if sum(bool(task.scored) for task in tasks) < FEWEST_TASKS:
            return None
        tested = paired_test(tasks, self.clear_below)
        assert tested.p_value is not None and tested.p_value_of_scored is not None
        if tested.p_value < self.clear_below:
            return "difference"
        return "futility" if tested.p_value_of_scored > self.futile_above else None

    def losers(self, candidates: Mapping[Name, Sequence[Scores]]) -> list[Name]:
        """Choose the candidates to drop, from their scores on each of the first `task_count` tasks."""
        return rank_sides(candidates, FEWEST_TASKS)[self.keeps :]


def plan_checkpoints(task_count: int, candidate_count: int = 1, strictness: int = 1) -> list[Checkpoint]:
    """Plan the tests of one candidate, or the rounds of a race. The last comes after four fifths of the tasks."""
    if candidate_count > 1:
        return _plan_rounds(task_count, candidate_count)
    checkpoints = [
        Checkpoint(task_count // 5, clear_below=STRICTEST_ALPHA / strictness),
        Checkpoint(task_count * 2 // 5, clear_below=0.008 / strictness),
        Checkpoint(task_count * 3 // 5, clear_below=0.015 / strictness, futile_above=0.6),
        Checkpoint(task_count * 4 // 5, clear_below=0.015 / strictness, futile_above=0.25),
    ]
    return [checkpoint for checkpoint in checkpoints if checkpoint.task_count >= FEWEST_TASKS]


def _plan_rounds(task_count: int, candidate_count: int) -> list[Checkpoint]:
    round_count = math.ceil(math.log2(candidate_count))
    sizes: set[int] = set()
    for number in range(1, round_count + 1):
        sizes.add(max(FEWEST_TASKS, task_count * 4 * number // (5 * round_count)))

    rounds: list[Checkpoint] = []
    for size in sorted(sizes):
        candidate_count = math.ceil(candidate_count / 2)
        if size < task_count:
            rounds.append(Checkpoint(size, keeps=candidate_count))
    return rounds


def rank_sides(sides: Mapping[Name, Sequence[Scores]], fewest_tasks: int = 1) -> list[Name]:
    """Rank sides by their scores on the same tasks, best first. Equal sides keep their order.

    Each score is set against the task's mean over the sides, so a gap on a hard task gains nothing. A side with many
    gaps is left out, and so are all if too few tasks have a score.
    """
    leads: dict[Name, list[float]] = {name: [] for name in sides}
    task_count = 0
    for task in zip(*sides.values(), strict=True):
        means: dict[Name, float] = {}
        for name, repeats in zip(sides, task, strict=True):
            if known := [score for score in repeats if score is not None]:
                means[name] = fmean(known)
        task_count += bool(means)
        for name, mean in means.items():
            leads[name].append(mean - fmean(means.values()))

    if task_count < fewest_tasks:
        return []
    ranked = [name for name in sides if len(leads[name]) / task_count >= MIN_RACE_COVERAGE]
    return sorted(ranked, key=lambda name: -round(fmean(leads[name]), 9))


def strictness_of_look(number: int) -> int:
    """Return what the p-value of a study's nth look at its test tasks is multiplied by: 1, 3, 6, 10 and so on.

    A false gain is half of a two-sided error, so look n risks ALPHA / (n (n + 1)). However many looks there are, those
    risks add up to less than ALPHA, and the first is the usual test.
    """
    return max(1, number * (number + 1) // 2)
