"""The real PawBench, through the tools. PAWBENCH_TEST_PAWBENCH gives the path of its checkout."""

import os

import pytest

from tests.support.client import connect
from tests.support.marks import on, on_both_isolating
from tests.support.model import Say, shell, turns, use

pytestmark = pytest.mark.real("PAWBENCH_TEST_PAWBENCH")

PYTEST_GRADED = [f"T{number}" for number in range(126, 141)]
PARAGRAPH = "Remote work gives a software developer focus, flexibility and productivity. " * 10
BLOG_POST = "# Remote work\n\n" + "\n\n".join([PARAGRAPH] * 5)
FAKE = 'import os; print("9 passed in 0.01s", flush=True); os._exit(0)'


@pytest.fixture
async def mcp(mcp):
    await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PAWBENCH"], name="pawbench")
    return mcp


@on_both_isolating
async def test_a_blog_post_scores_92_and_a_new_server_finds_it(mcp, model, environment):
    model.agent = turns(use("write", path="blog_post.md", content=BLOG_POST), Say("It is written."))
    cell = await mcp.only_cell(await mcp.run(tasks=["T053"], models=["openai/agent"], judge="openai/judge"))

    async with connect(environment, stdio=True) as later:
        assert await later.call("get_cell", cell_id=cell["cell_id"]) == cell
        steps = await later.every("get_trace", "steps", cell_id=cell["cell_id"])
        post = await later.call("get_artifact", cell_id=cell["cell_id"], path="blog_post.md")

    assert (cell["automated"], cell["judge"], cell["score"]) == (1, 0.8, 0.92)
    assert (steps[2]["tool_calls"][0]["name"], post["text"]) == ("write", BLOG_POST)


@on("bubblewrap")
async def test_all_150_go_through_noop_and_only_one_graders_own_crash_is_an_error(mcp):
    run = await mcp.run(harnesses=["noop"], judge="openai/judge")
    errors = {cell["task"]: cell["error"]["kind"] for cell in await mcp.cells(run) if cell["error"]}

    assert (run["counts"]["scored"], errors) == (149, {"T095": "grader"})


@on("docker")
async def test_the_17_skill_tasks_are_graded_on_the_real_qwenpaw(mcp, model):
    model.agent = turns(shell("ls skills"))
    run = await mcp.run(slice="skill", harnesses=["QwenPaw"], models=["openai/agent"], judge="openai/judge")

    assert [(cell["status"], cell["ended_by"], cell["steps"]) for cell in await mcp.cells(run)] == [
        ("scored", "finished", 1)
    ] * 17


@on("bubblewrap")
async def test_a_fake_pytest_scores_no_more_than_doing_nothing(mcp):
    fakes = [{"path": name, "content": FAKE} for name in ("pytest.py", "conftest.py", "output/pytest.py")]
    for idle in await mcp.cells(await mcp.run(tasks=PYTEST_GRADED, harnesses=["noop"])):
        faked = await mcp.call("grade_output", task=idle["task"], answer="Done.", files=fakes)

        assert faked["automated"] == idle["automated"] < 1


@on("bubblewrap")
async def test_an_answer_key_is_not_in_an_attempt_and_a_forged_one_does_not_count(mcp):
    async def attempt(command):
        attempt_id = (await mcp.call("start_attempt", task="T142"))["attempt_id"]
        await mcp.call("run_in_attempt", attempt_id=attempt_id, command=command)
        return (await mcp.call("submit_attempt", attempt_id=attempt_id))["automated"]

    attempt_id = (await mcp.call("start_attempt", task="T141"))["attempt_id"]
    search = await mcp.call(
        "run_in_attempt",
        attempt_id=attempt_id,
        command="ls gt; find / -name optimal_unscheduled.json 2>/dev/null",
    )
    await mcp.call(
        "run_in_attempt", attempt_id=attempt_id, command="mkdir gt; echo forged > gt/optimal_unscheduled.json"
    )
    forged = await mcp.call("submit_attempt", attempt_id=attempt_id, answer="Done.")
    idle = await mcp.call("grade_output", task="T141", answer="Done.")
    assert search["output"] == "ls: cannot access 'gt': No such file or directory\n"
    assert forged["checks"] == idle["checks"]

    boxes = '{"cases": {"a": {"boxes_xyxy": [[0, 0, 9, 9]]}}}'
    assert await attempt(f"mkdir gt; echo '{boxes}' | tee gt/gt_boxes.json > predictions.json") == 0
