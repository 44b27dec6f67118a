"""A fork's repeats against those of its control."""

import json
import random

import pytest

from pawbench_mcp.grading.statistics.paired import Paired
from pawbench_mcp.grading.statistics.repeats import repeats_test
from pawbench_mcp.tasks.model.episode import Fork
from pawbench_mcp.tasks.model.trace import Trace
from tests.support.model import shell, turns
from tests.support.results import command, follow_advice, record
from tests.support.suites import SOLVE


@pytest.fixture
def forks(mcp, home, blobs):
    """Store a fork of one cell for each list of outcomes, and compare the two."""

    async def compare(control, changed, origins=("run-1.sum.1", "run-1.sum.1"), step=3):
        await mcp.add(sum={})
        await record(home, {"sum": [0, 0]})
        for origin, hint, outcomes in zip(origins, ("", "Multiply."), (control, changed), strict=True):
            fork = Fork(cell_id=origin, trace=Trace().save(blobs), step=step, hint=hint)
            await record(home, {"sum": outcomes}, kind="fork", plan={"fork": fork})
        return await mcp.call("compare", baseline="run-2", candidate="run-3")

    return compare


@pytest.mark.parametrize(
    ("control", "changed", "verdict"),
    [
        ([0] * 4, [1] * 4, "better"),
        ([1] * 7 + [0], [0] * 7 + [1], "worse"),
        ([0] * 3, [1] * 3, "inconclusive"),
        ([0, 1, 0, 1, 0], [1, 1, 0, 1, 1], "inconclusive"),
        ([0], [1] * 50, "untested"),
        ([0] * 9, [1] * 8 + ["error"], "better"),
        ([0] * 4, [1] * 4 + ["error"] * 4, "untested"),
    ],
)
async def test_repeats_of_two_forks_get_a_verdict_that_allows_for_gaps(forks, control, changed, verdict):
    found = await forks(control, changed)

    assert (found["verdict"], found["needed"]) == (verdict, None)
    if found["p_value"] is not None:
        assert found["ci_low"] <= found["difference"] <= found["ci_high"]
        assert (found["ci_low"] <= 0 <= found["ci_high"]) == (verdict == "inconclusive")
        assert "forked from run-1.sum.1" in found["summary"]


@pytest.mark.parametrize("change", [{"origins": ("run-1.sum.1", "run-1.sum.2")}, {"step": None}])
async def test_forks_of_different_cells_and_replays_get_no_verdict(forks, change):
    assert (await forks([0] * 6, [1] * 6, **change))["verdict"] == "untested"


@pytest.mark.parametrize(("repeats", "chance"), [((8, 8), 0.5), ((4, 20), 0.2)])
def test_equal_forks_are_seldom_called_different(repeats, chance):
    generator = random.Random(0)
    different = 0
    for _ in range(200):
        sides = [tuple(float(generator.random() < chance) for _ in range(count)) for count in repeats]
        different += repeats_test(Paired("task", (tuple(sides),))).p_value < 0.05

    assert different <= 10


@pytest.mark.slow
async def test_one_call_runs_a_hint_and_its_control_and_leads_to_the_verdict(mcp, model, environment):
    def needs_the_hint(request):
        return turns(shell(SOLVE if "Multiply!" in json.dumps(request) else "true"))(request)

    model.agent = needs_the_hint
    await mcp.add(sum={})
    await mcp.run(suite="small", models=["openai/agent"])
    fork = {"cell_id": "run-1.sum.1", "step": 3, "hint": "Multiply!", "repeats": 4, "control": True}
    for fault, change in (
        ("at least 4 repeats", {"repeats": 3}),
        ("a hint", {"hint": ""}),
        ("a key", {"model": "xai/grok"}),
    ):
        assert fault in await mcp.error("fork_cell", **fork | change)
    assert (await mcp.call("list_runs"))["total"] == 1

    options = ["--step", "3", "--hint", "Multiply!", "--repeats", "4", "--control"]
    exit_code, printed = await command(environment, "fork", "run-1.sum.1", *options)
    found = await follow_advice(mcp, (await mcp.call("get_run", run_id="run-3"))["next"], "compare")

    assert (exit_code, "The change is real for this cell" in " ".join(printed.split())) == (0, True)
    assert (found["verdict"], found["baseline_score"], found["candidate_score"]) == ("better", 0, 1)
    assert [difference["setting"] for difference in found["differences"]] == ["fork"]
