"""The statistics keep their promises in seeded simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.grading.statistics.intervals import ALPHA, score_interval
from pawbench_mcp.grading.statistics.paired import (
    Paired,
    holm,
    paired_difference,
    repeats_needed,
    tasks_needed,
)
from pawbench_mcp.grading.statistics.passes import pass_at, pass_hat
from pawbench_mcp.grading.statistics.variance import variance_shares

TRIALS = 3000


def lumpy(zeros, ones, alpha, beta):
    """Scores as benchmarks give them: some are 0, some are 1, and the rest lie between."""

    def draw(random, shape):
        luck = random.random(shape)
        return np.where(luck < zeros, 0, np.where(luck < zeros + ones, 1, random.beta(alpha, beta, shape)))

    return draw, ones + (1 - zeros - ones) * alpha / (alpha + beta)


POPULATIONS = {
    "typical": lumpy(0.12, 0.38, 3, 1.5),
    "strong": lumpy(0.06, 0.64, 8, 1),
    "weak": lumpy(0.5, 0.1, 1, 2),
    "uniform": lumpy(0, 0, 1, 1),
    "half pass": lumpy(0.5, 0.5, 1, 1),
    "most pass": lumpy(0.1, 0.9, 1, 1),
}
each_population = pytest.mark.parametrize(
    "population",
    [name if name == "typical" else pytest.param(name, marks=pytest.mark.slow) for name in POPULATIONS],
)


def coverage(population, tasks):
    draw, truth = POPULATIONS[population]
    estimates = map(score_interval, draw(np.random.default_rng(1), (TRIALS, tasks)).tolist())
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


def false_alarms(population, tasks):
    """Both sides share each task's score half of the time, and else draw their own."""
    draw, _ = POPULATIONS[population]
    random = np.random.default_rng(2)
    shared = draw(random, (TRIALS, tasks))
    first, second = (
        np.where(random.random(shared.shape) < 0.5, shared, draw(random, shared.shape)) for _ in "ab"
    )
    return np.mean(
        [paired_difference(differences).p_value < ALPHA for differences in (second - first).tolist()]
    )


@each_population
def test_intervals_cover_the_true_mean(population):
    assert 0.93 <= coverage(population, 150) <= 0.97
    assert coverage(population, 17) >= 0.90


@each_population
@pytest.mark.parametrize("tasks", [5, 17, 150])
def test_equal_sides_are_seldom_called_different(population, tasks):
    assert false_alarms(population, tasks) <= 0.06


def test_the_tasks_said_to_be_needed_show_the_difference_about_four_times_in_five():
    random = np.random.default_rng(3)
    seen = [0.1 + offset for offset in (-0.3, 0.3) * 5]
    needed = tasks_needed([Paired([0], [difference]) for difference in seen])
    trials = random.normal(0.1, np.std(seen, ddof=1), (1000, needed)).tolist()

    assert 0.72 <= np.mean([paired_difference(differences).p_value < ALPHA for differences in trials]) <= 0.88


def test_repeats_help_against_noise_and_not_against_tasks_that_disagree():
    noisy = [Paired([0.3, 0.7], [0.35 + swing, 0.75 + swing]) for swing in (-0.1, 0.1) * 5]
    divided = [Paired([0.49, 0.51], [0.54 + swing, 0.56 + swing]) for swing in (-0.4, 0.4) * 5]

    assert repeats_needed(noisy) == 51  # 0.16 * (2.8 / 0.05)^2 / 10 tasks
    assert repeats_needed(divided) is None
    assert repeats_needed([Paired([0], [1])] * 10) is None


def test_a_small_steady_change_is_found_and_no_change_is_not_taken_for_certainty():
    unchanged = paired_difference([0] * 17)

    assert paired_difference([-0.03] * 17).p_value < 0.001
    assert unchanged.p_value == 1
    assert unchanged.low < -0.1
    assert score_interval([1] * 17).low < 0.9
    assert score_interval([1]).low is None


@given(st.lists(st.integers(-100, 100).map(lambda points: points / 100), min_size=2, max_size=40))
def test_an_interval_holds_its_mean_and_agrees_with_its_p_value(differences):
    estimate = paired_difference(differences)

    assert -1 <= estimate.low <= estimate.mean <= estimate.high <= 1
    assert (estimate.p_value < ALPHA) == (not estimate.low <= 0 <= estimate.high)


def test_holm_adjusts_by_rank_and_passes_over_what_was_not_tested():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])


def test_two_passes_in_three():
    assert (pass_at(2, 2, 3), pass_hat(2, 2, 3), pass_hat(4, 2, 3), pass_at(4, 2, 3)) == (
        1,
        1 / 3,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("first", "second", "shares"),
    [
        ((0.2, 0.2), (0.8, 0.8), (1, 0, 0)),
        ((0.2, 0.8), (0.2, 0.8), (0, 1, 0)),
        ((0.2, 0.8), (0.8, 0.2), (0, 0, 1)),
    ],
)
def test_variance_goes_to_its_source_in_the_block_without_gaps(first, second, shares):
    matrix = {
        "a": dict(zip("xy", first, strict=True)),
        "b": dict(zip("xy", second, strict=True)),
        "c": {"x": 0},
    }
    found = variance_shares(matrix)

    assert (found.model, found.harness, found.interaction, found.model_count) == (*shares, 2)
    assert variance_shares({"a": matrix["a"], "c": matrix["c"]}) is None
