"""Work that follows feedback on the same task is marked, and a comparison says what it accounts for."""

import pytest

from pawbench_mcp.store.attempts import mark_retry
from pawbench_mcp.store.database import open_store
from tests.support.results import labelled_tasks, record
from tests.support.suites import SOLVE


@pytest.mark.slow
async def test_work_is_a_retry_if_it_is_submitted_after_feedback_even_on_a_deleted_run(mcp):
    await mcp.add(one={}, two={})
    await mcp.run(suite="small", harnesses=["noop"])
    attempt = await mcp.call("start_attempt", suite="small", task="one")
    first = await mcp.call("grade_output", suite="small", task="one")
    await mcp.call("delete_run", run_id=first["run_id"])
    await mcp.call("run_in_attempt", attempt_id=attempt["attempt_id"], command=SOLVE)
    second = await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"])
    third = await mcp.call("grade_output", suite="small", task="one")
    other_task = await mcp.call("grade_output", suite="small", task="two")
    found = await mcp.call("compare", baseline="run-1", candidate=attempt["attempt_id"])

    assert [cell["is_retry"] for cell in (first, second, third, other_task)] == [False, True, True, False]
    assert [cell["is_retry"] for cell in await mcp.cells(attempt)] == [True]
    assert "This is a retry" in second["warnings"][0]
    assert "gain comes from retried tasks only" in found["summary"]


async def test_a_gain_on_retried_tasks_is_set_against_the_change_on_the_others(mcp, home):
    await mcp.add(**labelled_tasks(3))
    before = await record(home, {"t0": 0, "t1": 0.5, "t2": 0.5})
    learned_one = await record(home, {"t0": 1, "t1": 0.5, "t2": 0.5})
    improved = await record(home, {"t0": 1, "t1": 1, "t2": 0.5})
    async with open_store(home) as store:
        await mark_retry(store, f"{learned_one}.t0.1")
        await mark_retry(store, f"{improved}.t0.1")
    narrow = await mcp.call("compare", baseline=before, candidate=learned_one)
    broad = await mcp.call("compare", baseline=before, candidate=improved)
    backwards = await mcp.call("compare", baseline=improved, candidate=before)

    assert (narrow["retries"]["is_only_gain"], broad["retries"]["is_only_gain"]) == (True, False)
    assert "retried tasks only" in narrow["summary"]
    assert "retried tasks only" not in broad["summary"]
    assert "On the other 2, the change is +25.0 points" in broad["summary"]
    assert backwards["retries"] is None
    assert "1 of the baseline's cells are retries" in backwards["warnings"][0]
