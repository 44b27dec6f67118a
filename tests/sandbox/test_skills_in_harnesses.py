"""The rates that are measured in each real harness are those that the scripted model was given."""

import pytest

from tests.support.harnesses import INSTALLABLE
from tests.support.marks import on, on_request
from tests.support.skills import NAME, RULE, opening_on_request, said_to, write_skill

pytestmark = pytest.mark.slow

SHOULD = ("[at once] What does this cost to post?", "[later] Price my parcel.", "How dear is postage?")
SHOULD_NOT = ("[at once] Rate this poem.", f"Do not use {NAME}. What is 2 + 2?")


@pytest.mark.parametrize("harness", ["builtin", *on_request(*INSTALLABLE)])
@on("docker")
async def test_the_rates_are_exact(mcp, model, tmp_path, harness):
    model.agent = opening_on_request(harness)
    folder = str(write_skill(tmp_path, SHOULD, SHOULD_NOT))
    await mcp.call("add_suite", source=folder)
    await mcp.call("add_variant", name="mine", skills=[folder])
    run = await mcp.run(suite=NAME, models=["openai/agent"], harnesses=[f"{harness}+mine"], concurrency=2)

    cells = await mcp.cells(run)
    assert [cell["error"] for cell in cells] == [None] * 5
    [result] = run["skills"]
    assert (result["hit_rate"], result["false_alarm_rate"]) == (pytest.approx(2 / 3), 1 / 2)
    assert (result["listed"], result["described"]) == (True, harness not in ("codex", "hermes"))

    opened = [cell for cell in cells if cell["ended_by"] == "outcome_known"]
    assert sorted(cell["steps"] for cell in opened) == [1, 1, 3]
    assert not any(RULE in said_to(request) for request in model.requests)
    for cell in opened:
        assert (await mcp.call("get_cell", cell_id=cell["cell_id"]))["skills_used"] == [NAME]
        assert (await mcp.call("get_trace", cell_id=cell["cell_id"], query=RULE))["steps"]
