"""The statistics keep their promises in seeded simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.grading.statistics.intervals import ALPHA, pass_at, pass_hat, score_interval
from pawbench_mcp.grading.statistics.paired import (
    Paired,
    holm,
    paired_test,
    permutation_p_value,
    repeats_needed,
    tasks_needed,
)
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


@each_population
@pytest.mark.slow
def test_intervals_cover_the_true_mean(population):
    assert 0.93 <= coverage(population, 150) <= 0.97
    assert coverage(population, 17) >= 0.90


def changed_by(differences):
    return [
        Paired(f"t{number}", (((max(0, -change),), (max(0, change),)),))
        for number, change in enumerate(differences)
    ]


@pytest.mark.slow
def test_the_tasks_said_to_be_needed_show_the_difference_about_four_times_in_five():
    random = np.random.default_rng(3)
    seen = [0.1 + offset for offset in (-0.3, 0.3) * 5]
    needed = tasks_needed(changed_by(seen))
    trials = random.normal(0.1, np.std(seen, ddof=1), (200, needed)).clip(-1, 1).tolist()

    assert 0.72 <= np.mean([paired_test(changed_by(changes)).p_value < ALPHA for changes in trials]) <= 0.88


def test_repeats_help_against_noise_and_not_against_tasks_that_disagree():
    noisy = [Paired("t", (((0.3, 0.7), (0.4 + swing, 0.8 + swing)),)) for swing in (-0.1, 0.1) * 20]
    divided = [Paired("t", (((0.49, 0.51), (0.54 + swing, 0.56 + swing)),)) for swing in (-0.4, 0.4) * 20]

    assert repeats_needed(noisy) == 7  # 0.16 / (40 * (0.1 / 2.8)^2 - 1 / 40)
    assert repeats_needed(divided) is None
    assert repeats_needed(changed_by([1] * 10)) is None


def test_no_change_is_not_taken_for_certainty_and_one_point_on_one_task_hardly_alters_that():
    unchanged, one_point = (paired_test(changed_by([*[0] * 16, last])) for last in (0, 0.01))

    assert unchanged.p_value == 1
    assert unchanged.low < -0.1
    assert (one_point.low, one_point.high) == pytest.approx((unchanged.low, unchanged.high), abs=0.001)
    assert score_interval([1] * 17).low < 0.9
    assert score_interval([1]).low is None


def test_a_small_steady_change_is_found_only_on_enough_tasks_to_rule_out_rare_total_losses():
    assert (
        paired_test(changed_by([0.03] * 80)).p_value > ALPHA > paired_test(changed_by([0.03] * 110)).p_value
    )


def test_the_permutation_test_counts_every_way_to_swap_unequal_repeats():
    # The lone baseline cell is one of four in each task, and it is the lowest in all three.
    tasks = [(f"t{number}", (((0,), (1, 1, 1)),)) for number in range(3)]

    assert permutation_p_value(tasks, total=3) == pytest.approx(1 / 4**3)


REPEATS = st.lists(st.sampled_from([0, 0.25, 0.9, 1, 1, 1]), min_size=1, max_size=3).map(tuple)
GAINS = st.lists(
    st.tuples(REPEATS.map(lambda scores: tuple(score / 2 for score in scores)), REPEATS),
    min_size=2,
    max_size=30,
)


@given(GAINS, st.data())
def test_an_interval_agrees_with_its_p_value_in_both_directions_and_a_gap_only_weakens_it(sides, data):
    tasks = [Paired(f"t{number}", (both,)) for number, both in enumerate(sides)]
    tested = paired_test(tasks)
    backwards = paired_test([Paired(task.task, (task.matches[0][::-1],)) for task in tasks])
    before, after = sides[0]
    with_gap = data.draw(st.sampled_from([((*before, None), after), (before, (*after, None))]))
    weakened = paired_test([Paired("t0", (with_gap,)), *tasks[1:]])

    assert -1 <= tested.low <= tested.difference <= tested.high <= 1
    assert (tested.p_value < ALPHA) == (not tested.low <= 0 <= tested.high)
    assert (backwards.p_value, backwards.low) == pytest.approx((tested.p_value, -tested.high))
    assert weakened.p_value >= tested.p_value
    assert weakened.low <= tested.low and weakened.high >= tested.high


def test_holm_adjusts_by_rank_and_counts_what_could_not_be_tested():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.04, None, 0.09, 0.09])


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
