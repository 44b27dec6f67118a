"""Seeded simulations of stopping a comparison early."""

import numpy as np
import pytest

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import paired_difference
from pawbench_mcp.grading.statistics.sequential import plan_looks

TASKS = 150


def simulate(gap, trials):
    """The share of trials that find a difference, and the mean share of the tasks that they use.

    40% of the tasks tie, and the differences have a standard deviation of about 0.3.
    """
    generator = np.random.default_rng(0)
    found = used = 0
    for _ in range(trials):
        differs = generator.random(TASKS) >= 0.4
        differences = (differs * generator.normal(gap / 0.6, 0.385, TASKS)).clip(-1, 1).tolist()
        for look in plan_looks(TASKS):
            if reason := look.reason_to_stop(differences[: look.task_count]):
                found += reason == "difference"
                used += look.task_count
                break
        else:
            found += paired_difference(differences).p_value < ALPHA
            used += TASKS
    return found / trials, used / trials / TASKS


@pytest.mark.slow
def test_equal_sides_are_seldom_called_different_and_often_stop_for_futility():
    found, used = simulate(gap=0, trials=10_000)

    assert found <= 0.055
    assert used < 0.8


def test_a_gap_of_eleven_points_is_found_with_far_fewer_tasks():
    found, used = simulate(gap=0.11, trials=300)

    assert found > 0.97
    assert used <= 0.65


def test_a_small_run_has_no_look_at_a_handful_of_tasks():
    assert [look.task_count for look in plan_looks(25)] == [10, 15, 20]
    assert plan_looks(12) == []
