"""A budget holds when many cells call the model at once."""

import threading

import anyio
import pytest

from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.spending import CallsUnderWay
from pawbench_mcp.tasks.model.usage import Budget, Usage
from tests.support.model import Fail, Say, in_order

# The scripted model's calls have 100 tokens of input, so each costs $1.
DEAR = '[models.dear]\nmodel = "openai/a"\ninput_price = 10000\noutput_price = 0\n'


@pytest.fixture(autouse=True)
def prices(home):
    (home / "config.toml").write_text(f"{DEAR}[retries]\ncount = 2\nfirst_seconds = 0.01\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "calls"), [({"max_cost_usd": 0.5}, 1), ({"max_cost_usd": 2.5}, 3), ({"max_tokens": 200}, 2)]
)
async def test_at_most_one_call_goes_over_and_the_cells_that_were_paid_for_are_scored(
    mcp, model, limit, calls
):
    model.agent = in_order(Fail(503), Say("Done.", after_seconds=0.5))
    await mcp.add(one={})
    run = await mcp.run(
        suite="small", models=["dear"], harnesses=["builtin+no-verify"], repeats=4, concurrency=4, **limit
    )

    assert (run["status"], run["cost_usd"], run["counts"]["scored"]) == ("over_budget", calls, calls)


@pytest.mark.slow
async def test_a_large_budget_lets_calls_run_side_by_side(mcp, model):
    all_have_called = threading.Barrier(4, timeout=60)
    model.agent = lambda _: Say(f"Done {all_have_called.wait()}.")
    await mcp.add(one={})
    run = await mcp.run(
        suite="small",
        models=["dear"],
        harnesses=["builtin+no-verify"],
        repeats=4,
        concurrency=4,
        max_cost_usd=1000,
    )

    assert (run["status"], run["counts"]["scored"], run["cost_usd"]) == ("finished", 4, 4)


@pytest.mark.parametrize("limit", ["max_cost_usd", "max_cell_cost_usd"])
async def test_a_limit_in_dollars_is_refused_for_a_model_with_no_price(mcp, model, limit):
    await mcp.add(one={})
    message = await mcp.error("start_run", suite="small", models=["openai/unpriced"], **{limit: 1})

    assert "no price is known for openai/unpriced" in message
    assert (model.requests, (await mcp.call("list_runs"))["total"]) == ([], 0)


@pytest.mark.slow
async def test_nor_can_a_regrade_bring_in_a_judge_with_no_price(mcp):
    await mcp.add(one={"rubric": "Tidy?"})
    await mcp.run(suite="small", harnesses=["noop"], max_cost_usd=1)

    assert "no price is known for openai/judge" in await mcp.error(
        "regrade_run", run_id="run-1", judge="openai/judge"
    )


def test_a_model_whose_price_comes_with_its_reply_calls_alone_until_it_is_known():
    calls, most = CallsUnderWay(), Usage(input_tokens=40, unpriced_calls=1)

    def admitted(names, model="dear"):
        return [calls.admit(name, model, most, Budget(usd=5), Usage(priced_usd=1)) for name in names]

    assert admitted("a", "cheap") == ["start"]
    calls.end("a", Usage(input_tokens=100, priced_usd=0.0001))
    assert admitted("bc") == ["start", "wait"]
    calls.end("b", Usage(input_tokens=100, unpriced_calls=1))
    assert admitted("cd") == ["start", "wait"]
    calls.end("c", Usage(input_tokens=100, priced_usd=1))
    assert admitted("def") == ["start", "start", "wait"]


@pytest.mark.slow
async def test_a_call_that_is_cut_off_is_charged_by_an_estimate(cell_runner, model):
    model.agent = in_order(Say("Half an answer", breaks_off=True), Say("Too late.", after_seconds=5))
    gateway = cell_runner.resources.gateway(cell_runner.model(input_price=1e6, output_price=1e6))
    request = {"messages": [{"role": "user", "content": "word " * 80}]}
    with pytest.raises(CallError):
        _ = [event async for event in gateway.exchange(request, stream=True)]
    with anyio.move_on_after(0.3):
        await gateway.complete(request)

    assert (gateway.usage.estimated_calls, gateway.usage.cost_usd) == (2, pytest.approx(207, abs=5))
