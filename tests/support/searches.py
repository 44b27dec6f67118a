"""Simulated searches for a better harness. The scores are drawn, and the product's own code makes every decision.

python -m tests.support.searches [TRIALS] prints the figures in docs/measurements.md.
"""

import sys
from datetime import UTC, datetime

import numpy as np

from pawbench_mcp.grading.statistics.paired import Paired
from pawbench_mcp.grading.statistics.sequential import plan_checkpoints, rank_sides, strictness_of_look
from pawbench_mcp.server.analysis.conditions import Conditions
from pawbench_mcp.server.analysis.confirmation import confirm
from pawbench_mcp.server.analysis.pairing import Pairing
from pawbench_mcp.server.analysis.pairs import PairResults
from pawbench_mcp.server.analysis.results import Catalogue, Results, View
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import Look, Plan, Run
from pawbench_mcp.tasks.model.task import Labels
from pawbench_mcp.tasks.model.usage import Usage
from pawbench_mcp.tasks.slices import Slice
from tests.support.results import split_tasks

CANDIDATES = 6
CELL = CellScore._make([None] * len(CellScore._fields))._replace(run_id="run-1", status="scored")


def partial_credit(random, count):
    """As in the tests of verdicts: 40% of the tasks tie, and two sides' differences have a deviation of about 0.3."""
    varies = random.random((count, 1)) >= 0.4

    def draw(gain, repeats):
        mean = 0.4 + gain / 0.6
        size = mean * (1 - mean) / 0.272**2 - 1
        return np.where(varies, random.beta(mean * size, (1 - mean) * size, (count, repeats)), 1.0)

    return draw


def pass_or_fail(random, count):
    """Each task has its own chance of a pass, and a gain removes a share of the failures. The deviation is 0.54."""
    chances = random.beta(1, 0.6, (count, 1))

    def draw(gain, repeats):
        return (random.random((count, repeats)) < chances + (1 - chances) * gain / 0.375).astype(float)

    return draw


def race(random, kind, gain, count=75, repeats=1):
    """Race six variants, of which one has the gain. Return whether it leads, and the share of the cells that ran."""
    draw, best = kind(random, count), random.integers(CANDIDATES)
    left = {side: draw(gain * (side == best), repeats).tolist() for side in range(CANDIDATES)}
    cells = (1 + CANDIDATES) * count
    for checkpoint in plan_checkpoints(count, CANDIDATES):
        for loser in checkpoint.losers(
            {side: scores[: checkpoint.task_count] for side, scores in left.items()}
        ):
            cells -= count - checkpoint.task_count
            del left[loser]
    return rank_sides(left)[0] == best, cells / ((1 + CANDIDATES) * count)


def is_confirmed(control, change, number, stops_early=False):
    """Take one look at the test tasks, as `compare` and `get_study` judge it."""
    tasks = split_tasks(len(control))[1]
    scores = {"h": control.tolist(), "h+v": change.tolist()}
    paired = [
        Paired(task, ((tuple(before), tuple(after)),))
        for task, before, after in zip(tasks, *scores.values(), strict=True)
    ]
    for checkpoint in plan_checkpoints(len(tasks), 1, strictness_of_look(number)) if stops_early else ():
        if checkpoint.reason_to_stop(paired[: checkpoint.task_count]):
            tasks = tasks[: checkpoint.task_count]
            break

    pairs = []
    for harness, variants in (("h", {}), ("h+v", {"v": "1"})):
        cells = {
            task: [CELL._replace(task=task, harness=harness, score=score) for score in repeats]
            for task, repeats in zip(tasks, scores[harness], strict=False)
        }
        pairs.append(
            PairResults(Conditions("m", harness, Configuration(harness="h", variants=variants)), cells)
        )
    plan = Plan(looks=[Look(pair=("m", "h+v"), number=number)], settled="early" * (len(tasks) < len(control)))
    texts = dict.fromkeys(("suite", "label", "message"), "")
    run = Run(
        id="run-1",
        plan=plan,
        status="finished",
        created_at=datetime.now(UTC),
        usage=Usage(),
        worker_pid=None,
        **texts,
    )
    catalogue = Catalogue(dict.fromkeys(tasks, Labels()), dict.fromkeys(tasks), {}, {})
    results = Results("", {run.id: run}, True, catalogue, pairs, [], [])
    return confirm(Pairing(*(View(results, "", Slice(), Side(harness=name)) for name in scores))).confirmed


def false_confirmations(kind, trials, stops_early=False, reuses_control=False, counts_looks=True):
    """The share of searches that confirm something, in ten looks at 75 test tasks, when nothing has any effect."""
    random = np.random.default_rng(0)
    found = 0
    for _ in range(trials):
        draw = kind(random, 75)
        first = draw(0, 1)
        found += any(
            is_confirmed(
                first if reuses_control else draw(0, 1), draw(0, 1), look if counts_looks else 1, stops_early
            )
            for look in range(1, 11)
        )
    return found / trials


def true_confirmations(kind, trials, repeats=1):
    """The share of searches in which a gain of 15 points leads a race on 75 tasks, and is confirmed on 75 others."""
    random = np.random.default_rng(0)
    found = 0
    for _ in range(trials):
        draw = kind(random, 75)
        leads, _ = race(random, kind, 0.15, repeats=repeats)
        found += bool(leads and is_confirmed(draw(0, repeats), draw(0.15, repeats), 1))
    return found / trials


def races_won(kind, trials, repeats=1):
    """The share of races that a lead of 11 points wins, and the mean share of the cells."""
    random = np.random.default_rng(0)
    return np.mean([race(random, kind, 0.11, repeats=repeats) for _ in range(trials)], axis=0)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    for kind in (partial_credit, pass_or_fail):
        for repeats in (1, 2, 3):
            won, cells = races_won(kind, trials, repeats)
            confirmed = true_confirmations(kind, trials, repeats)
            print(
                f"{kind.__name__}, {repeats=}: race {won:.1%} with {cells:.1%}, confirmed {confirmed:.1%}",
                flush=True,
            )
        for options in ({}, {"stops_early": True}, {"reuses_control": True}, {"counts_looks": False}):
            print(
                f"{kind.__name__}, no effect, {options}: {false_confirmations(kind, trials, **options):.1%}",
                flush=True,
            )
