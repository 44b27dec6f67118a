import pytest

from tests.support.model import Fail, Say, in_order, verdict
from tests.support.suites import returning
from tests.support.workers import query


async def regraded(mcp, run, **arguments):
    started = await mcp.call("regrade_run", run_id=run["run_id"], **arguments)
    return started["warnings"], await mcp.only_cell(await mcp.ended(run["run_id"]))


@pytest.mark.slow
async def test_a_judge_completes_a_cell_retries_its_error_and_every_grade_stays(mcp, model, home):
    await mcp.add(one={"rubric": "Tidy?"})
    run = await mcp.run(suite="small", harnesses=["oracle"])
    episode = query(home, "SELECT episode FROM episodes")
    assert (run["score"], run["automated"], run["counts"]["needs_judge"]) == (None, 1, 1)

    model.judge = in_order(Fail(500))
    assert (await regraded(mcp, run, judge="openai/judge"))[1]["error"]["kind"] == "judge"

    model.judge = in_order(verdict(0.5, "Too terse."))
    _, cell = await regraded(mcp, run, judge="openai/judge-2", only_ungraded=True)
    reply = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="@grading/3/judge-reply-1.txt")

    assert (cell["score"], cell["judge_notes"], cell["error"]) == (0.75, "Too terse.", None)
    assert [(grade["status"], grade["judge_model"]) for grade in cell["grades"]] == [
        ("needs_judge", None),
        ("error", "openai/judge"),
        ("scored", "openai/judge-2"),
    ]
    assert "Too terse." in reply["text"]
    assert query(home, "SELECT episode FROM episodes") == episode


@pytest.mark.slow
async def test_corrected_checks_apply_but_a_changed_prompt_does_not(mcp):
    await mcp.add(one={"checks": returning("1 / 0")})
    run = await mcp.run(suite="small", harnesses=["oracle"])

    await mcp.add(one={})
    warnings, corrected = await regraded(mcp, run)
    assert (warnings, corrected["score"]) == ([], 1)
    assert corrected["task_hash"] != corrected["environment"]["task_hash"]

    await mcp.add(one={"prompt": "Something else.", "checks": returning("{'a': 0}")})
    warnings, unchanged = await regraded(mcp, run)
    assert (unchanged["score"], unchanged["task_hash"]) == (1, corrected["task_hash"])
    assert "prompt or files have changed" in warnings[0]


@pytest.mark.slow
async def test_a_cancelled_regrade_leaves_the_earlier_grade_standing(mcp, model):
    await mcp.add(one={"rubric": "Tidy?"})
    run = await mcp.run(suite="small", harnesses=["oracle"])
    model.judge = in_order(Say(after_seconds=120))
    await mcp.call("regrade_run", run_id=run["run_id"], judge="openai/judge")
    await mcp.call("cancel_run", run_id=run["run_id"])
    cell = await mcp.only_cell(run)

    assert (cell["status"], cell["automated"]) == ("needs_judge", 1)
    assert (await mcp.call("get_run", run_id=run["run_id"]))["status"] == "finished"


@pytest.mark.slow
async def test_a_run_that_a_misnamed_judge_stopped_goes_on_with_another(mcp, model):
    model.judge = lambda request: Fail(404) if request["model"] == "judge-typo" else verdict(1)
    await mcp.add(one={"rubric": "Tidy?"})
    run = await mcp.run(suite="small", harnesses=["oracle"], judge="openai/judge-typo", repeats=3)
    assert run["status"] == "interrupted"

    await mcp.call("resume_run", run_id=run["run_id"], judge="openai/judge")
    assert (await mcp.ended(run["run_id"]))["score"] == 1


@pytest.mark.slow
async def test_regrading_a_cancelled_run_starts_none_of_its_other_agents(mcp):
    await mcp.add(a={}, b={"solution": "sleep 600"})
    run_id = (await mcp.call("start_run", suite="small", harnesses=["oracle"]))["run_id"]
    await mcp.until(run_id, lambda run: run["counts"]["scored"])
    await mcp.call("cancel_run", run_id=run_id)
    run = await mcp.call("regrade_run", run_id=run_id, wait_seconds=45)

    assert (run["status"], run["counts"]["scored"], run["counts"]["cancelled"]) == ("cancelled", 1, 1)


@pytest.mark.slow
async def test_a_regrade_that_runs_out_of_budget_loses_no_grade(mcp):
    await mcp.add(one={"rubric": "Tidy?"})
    run = await mcp.run(suite="small", harnesses=["oracle"], repeats=3, concurrency=1, max_tokens=100)
    await mcp.call("regrade_run", run_id=run["run_id"], judge="openai/judge")
    run = await mcp.ended(run["run_id"])

    assert (run["status"], run["counts"]["scored"], run["counts"]["needs_judge"]) == ("finished", 1, 2)
    assert "the earlier grade stands for 2 cells" in run["message"]


@pytest.mark.slow
async def test_a_run_keeps_a_regrades_judge_only_if_it_gave_a_verdict(mcp, model):
    await mcp.add(one={"rubric": "Tidy?"})
    run = await mcp.run(suite="small", harnesses=["oracle"], judge="openai/judge", repeats=2, concurrency=1)

    async def judge_after_regrade(judge, *replies):
        model.judge = in_order(*replies)
        await mcp.call("regrade_run", run_id=run["run_id"], judge=judge)
        return (await mcp.ended(run["run_id"]))["judge"]

    assert await judge_after_regrade("openai/judge-typo", Fail(404)) == "openai/judge"
    assert await judge_after_regrade("openai/judge-2", verdict(1), Fail(401)) == "openai/judge-2"
    assert await judge_after_regrade("openai/judge-3", verdict(1)) == "openai/judge-3"
