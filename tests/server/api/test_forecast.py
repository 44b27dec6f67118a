"""The time and cost that a dry run forecasts."""

import time

import pytest

from tests.support.model import shell, turns
from tests.support.results import Work, labelled_tasks, record
from tests.support.suites import SOLVE

MODELS = """
[models.a]
model = "openai/agent"
input_price = 1
output_price = 4
[models.dear]
model = "openai/agent"
input_price = 10
output_price = 40
[models.single]
model = "openai/agent"
max_concurrency = 1
[harnesses.mine]
command = "true"
"""


@pytest.fixture
async def estimate(mcp):
    (mcp.home / "config.toml").write_text(MODELS)
    await mcp.add(**labelled_tasks(4))

    async def dry_run(model="a", harness="builtin", **arguments):
        arguments = {"suite": "small", "models": [model], "harnesses": [harness]} | arguments
        return (await mcp.call("start_run", dry_run=True, **arguments))["estimate"]

    return dry_run


async def test_a_first_run_gets_a_range_from_the_price_and_the_harnesss_prompt(estimate):
    first = await estimate()
    low, high = first["cost_range_usd"]
    codex, own = await estimate(harness="codex"), await estimate(harness="mine")

    assert (first["cost_usd"], first["seconds"], first["cells_with_precedent"]) == (None, None, 0)
    assert 4 * 400 / 1e6 < low < high
    assert (await estimate("dear"))["cost_range_usd"] == pytest.approx([10 * low, 10 * high], rel=1e-3)
    assert (await estimate(repeats=3))["cost_range_usd"] == pytest.approx([3 * low, 3 * high], rel=1e-3)
    assert codex["cost_range_usd"][0] - low == pytest.approx(4 * 1.1 * 8_500 / 1e6, rel=1e-3)
    assert "codex 8,900" in codex["basis"]
    assert (own["cost_range_usd"][0], own["cost_range_usd"][1] > codex["cost_range_usd"][1]) == (low, True)


async def test_limits_lower_the_top_of_the_range_and_a_model_with_no_price_has_none(estimate):
    _, high = (await estimate())["cost_range_usd"]
    unpriced = await estimate("single")

    for limit in ({"max_steps": 3}, {"max_cell_cost_usd": 0.01}, {"max_cell_tokens": 5000}):
        assert (await estimate(**limit))["cost_range_usd"][1] < high / 10, limit
    assert (await estimate(max_cost_usd=0.5))["cost_range_usd"][1] == 0.5
    assert (unpriced["cost_range_usd"], "input_price" in unpriced["basis"]) == (None, True)


async def test_a_judge_that_has_not_graded_the_suite_is_forecast_from_its_price(mcp, home, estimate):
    await mcp.add("judged", one={"rubric": "Tidy?"})
    await record(home, {"one": "needs_judge"}, suite="judged")
    low, high = (await estimate(suite="judged", judge="dear"))["cost_range_usd"]

    assert (await estimate(suite="judged"))["cost_usd"] == 0.25
    assert 0.25 < low < high < 0.6


async def test_only_cells_that_ran_here_are_precedents(home, estimate):
    for kind, plan in (("job", {}), ("attempt", {}), ("fork", {}), ("run", {"from_bundle": True})):
        await record(home, {"t0": Work(1, cost_usd=0)}, kind=kind, plan=plan)
    await record(home, {"t0": "error"})
    assert (await estimate())["cells_with_precedent"] == 0

    await record(home, {"t0": Work(1, cost_usd=0.5), "t1": Work(1, cost_usd=0.1)})
    known, mixed = await estimate(), await estimate(models=["a", "dear"])
    dear = (await estimate("dear"))["cost_range_usd"]
    assert (known["cost_usd"], known["cost_range_usd"], known["cells_with_precedent"]) == (1.2, None, 4)
    assert (mixed["cost_usd"], mixed["cost_range_usd"]) == (None, pytest.approx([1.2 + usd for usd in dear]))


async def test_the_time_allows_for_the_models_own_limit_on_concurrency(home, estimate):
    await record(home, {("a", "builtin"): {"t0": 1}, ("single", "builtin"): {"t0": 1}})

    assert (await estimate(concurrency=2))["seconds"] == 20
    assert (await estimate("single", concurrency=2))["seconds"] == 40
    assert (await estimate(models=["a", "single"], concurrency=4))["seconds"] == 40


@pytest.mark.slow
async def test_a_cells_time_includes_its_grading_and_a_cell_that_was_cut_short_is_no_precedent(
    mcp, model, estimate
):
    checks = "import time\ndef grade(transcript, path):\n    time.sleep(1)\n    return {'right': 1}"
    await mcp.add(one={"checks": checks})
    model.agent = turns(shell("ls"), shell(SOLVE))
    started = time.time()
    cell = await mcp.only_cell(await mcp.run(suite="small", tasks=["one"], models=["a"], max_steps=1))
    same = await estimate(tasks=["one"], max_steps=1)

    assert cell["seconds"] + 1 < same["seconds"] + 0.05 < time.time() - started + 0.1
    assert same["cost_usd"] == pytest.approx(cell["cost_usd"])
    assert (await estimate())["cells_with_precedent"] == 0

    (mcp.home / "config.toml").write_text(MODELS.replace("openai/agent", "openai/another"))
    assert (await estimate(max_steps=1))["cells_with_precedent"] == 0
