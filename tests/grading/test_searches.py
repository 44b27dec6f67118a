"""Seeded simulations of a whole search: races, and looks at the test tasks."""

import numpy as np
import pytest

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.sequential import plan_checkpoints, rank_sides, strictness_of_look
from tests.support import searches


@pytest.mark.slow
def test_ten_looks_seldom_confirm_a_change_that_has_no_effect():
    assert searches.false_confirmations(searches.partial_credit, 60) <= 0.05


@pytest.mark.slow
def test_a_true_gain_is_confirmed_by_a_race_and_one_look():
    assert searches.true_confirmations(searches.partial_credit, 60) >= 0.85


def test_a_race_finds_the_best_of_six_with_fewer_cells():
    won, cells = searches.races_won(searches.partial_credit, 60)

    assert won >= 0.9
    assert cells <= 0.6


def test_any_number_of_looks_risks_less_than_alpha_and_a_clear_gain_passes_a_late_one():
    assert sum(ALPHA / 2 / strictness_of_look(number) for number in range(1, 10_000)) < ALPHA
    assert searches.is_confirmed(np.zeros((40, 1)), np.ones((40, 1)), 100)


@pytest.mark.parametrize(
    ("tasks", "candidates", "rounds"),
    [(75, 6, [(20, 3), (40, 2), (60, 1)]), (75, 11, [(15, 6), (30, 3), (45, 2), (60, 1)]), (10, 6, [])],
)
def test_each_round_halves_a_race(tasks, candidates, rounds):
    assert [(one.task_count, one.keeps) for one in plan_checkpoints(tasks, candidates)] == rounds


def test_a_gap_on_a_hard_task_does_not_lift_a_side():
    steady, lucky = [(1,)] * 9 + [(0.2,)], [(0.99,)] * 9 + [(None,)]

    assert rank_sides({"lucky": lucky, "steady": steady}) == ["steady", "lucky"]
