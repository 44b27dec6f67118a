"""Self-evaluation, with no key set."""

import base64
import sys
from pathlib import Path

import anyio
import pytest

from tests.support.client import connect
from tests.support.marks import on_both_isolating
from tests.support.suites import SOLVE, png
from tests.support.workers import eventually, has_process, kill_worker


@pytest.fixture
def environment(environment):
    return {name: value for name, value in environment.items() if "OPENAI" not in name} | {
        "PAWBENCH_LEASE_SECONDS": "4"
    }


async def begin(mcp, minutes=60, **task):
    await mcp.add(one=task)
    return await mcp.call("start_attempt", suite="small", task="one", label="me", minutes=minutes)


async def run(mcp, attempt, command="", **arguments):
    return await mcp.call("run_in_attempt", attempt_id=attempt["attempt_id"], command=command, **arguments)


@pytest.mark.slow
@on_both_isolating
async def test_an_attempt_survives_a_new_server_and_becomes_an_ordinary_cell(environment):
    async with connect(environment, stdio=True) as mcp:
        attempt = await begin(mcp, files={"gt/key": "42", "in.txt": "x"}, expected="SECRET")
        await run(mcp, attempt, "cat > answer.txt; sleep 86123 & echo $! > /tmp/pid", stdin="42")

    async with connect(environment, stdio=True) as mcp:
        looked = await run(mcp, attempt, "kill -0 $(cat /tmp/pid) && ls; exit 3")
        await run(mcp, attempt, "base64 -d > chart.png", stdin=base64.b64encode(png()).decode())
        chart = await mcp.result("get_artifact", cell_id=attempt["attempt_id"], path="chart.png")
        cell = await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"], answer="42")
        steps = await mcp.every("get_trace", "steps", cell_id=cell["cell_id"])

        assert "is over" in await mcp.error("run_in_attempt", attempt_id=attempt["attempt_id"], command="ls")
        assert await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"], answer="other") == cell

    assert attempt["files"] == ["in.txt"]
    assert "SECRET" not in str(attempt)
    assert (looked["exit_code"], looked["output"].split()) == (
        3,
        ["answer.txt", "in.txt", "output", "sessions"],
    )
    assert base64.b64decode(chart.content[1].data) == png()
    assert (cell["harness"], cell["model"], cell["checks"], cell["saw_grading"]) == (
        "self",
        "me",
        {"exists": 1, "right": 1},
        False,
    )
    # Three commands, and the look at the chart.
    assert [step["role"] for step in steps] == ["user", *["assistant", "tool"] * 4, "assistant"]


@pytest.mark.slow
async def test_a_long_command_keeps_running_and_its_output_is_read_once_and_whole(mcp):
    attempt = await begin(mcp)
    first = await run(
        mcp, attempt, "echo begun; until [ -e go ]; do sleep 0.1; done; yes é | head -n 9000", wait_seconds=1
    )
    assert (first["running"], first["exit_code"]) == (True, None)

    await run(mcp, attempt, "touch go")
    output = first["output"]
    while (page := await run(mcp, attempt))["more_output"]:
        output += page["output"]

    assert (output + page["output"], page["exit_code"]) == ("begun\n" + "é\n" * 9000, 0)


@pytest.mark.slow
async def test_an_attempt_expires_by_itself_and_leaves_no_process(mcp):
    attempt = await begin(mcp, minutes=0.15)
    await run(mcp, attempt, f"{SOLVE}; sleep 86321 &")
    cell = await mcp.call("get_cell", cell_id=attempt["attempt_id"], wait_seconds=45)

    assert (cell["ended_by"], cell["score"], await has_process("sleep 86321")) == ("timeout", 1, False)
    assert "has expired" in await mcp.error("run_in_attempt", attempt_id=attempt["attempt_id"], command="ls")


@pytest.mark.slow
async def test_its_files_and_trace_come_back_after_its_worker_is_killed(mcp):
    attempt = await begin(mcp, files={"old.txt": ""})
    await run(mcp, attempt, f"{SOLVE}; rm old.txt; sleep 86213 &")
    await kill_worker(mcp, attempt["run_id"])

    async def has_ended():
        return not await has_process("sleep 86213")

    await eventually(has_ended)
    assert (await run(mcp, attempt, "ls *.txt"))["output"] == "answer.txt\n"
    cell = await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"])
    assert (cell["score"], cell["steps"]) == (1, 2)


@pytest.mark.parametrize("peek", ["include_grading", "the oracle's trace"])
@pytest.mark.slow
async def test_a_cell_says_if_the_answers_were_asked_for_before_it_was_submitted(mcp, peek):
    attempt = await begin(mcp)
    if peek == "include_grading":
        await mcp.call("get_task", suite="small", task="one", include_grading=True)
    else:
        solved = await mcp.only_cell(await mcp.run(suite="small", harnesses=["oracle"]))
        await mcp.call("get_trace", cell_id=solved["cell_id"])
    cell = await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"])

    assert cell["saw_grading"]
    assert "asked for before" in cell["warnings"][0]


@pytest.mark.slow
async def test_work_done_elsewhere_is_graded_over_the_tasks_workspace(mcp):
    await mcp.add(one={})
    cell = await mcp.call(
        "grade_output", suite="small", task="one", files=[{"path": "output/answer.txt", "content": "41"}]
    )

    assert (cell["status"], cell["score"], cell["checks"]) == ("scored", 0.5, {"exists": 1, "right": 0})


@pytest.mark.slow
async def test_the_example_fails_reads_the_feedback_and_gains(environment):
    example = Path(__file__).parents[3] / "examples" / "self_evaluation.py"
    printed = (await anyio.run_process([sys.executable, example], env=environment)).stdout.decode()

    assert "second try: 100 points. Checks lost: none." in printed
    assert "first try: 100" not in printed
    assert float(printed.partition("Gain: ")[2].split()[0]) > 0


async def test_browsing_never_shows_the_part_of_a_name_that_is_the_answer(mcp):
    await mcp.add(
        dish={"name": "从图片识别陕北抿节", "prompt": "看图片,识别食物。", "expected": "答出陕北抿节"},
        city={
            "name": "Name the city of Porto Alegre",
            "prompt": "Which city?",
            "expected": "Says porto alegre.",
        },
        sum={"name": "A tidy sum"},
    )
    listed = await mcp.call("list_tasks", suite="small")
    searched = await mcp.call("list_tasks", suite="small", query="抿节")
    shown = await mcp.call("get_task", suite="small", task="dish")
    revealed = await mcp.call("get_task", suite="small", task="dish", include_grading=True)

    assert {task["id"]: task["name"] for task in listed["tasks"]} == {
        "city": "Name the city of …",
        "dish": "从图片识别…",
        "sum": "A tidy sum",
    }
    assert "include_grading" in listed["note"]
    assert searched["tasks"] == []
    assert "抿节" not in str(shown)
    assert revealed["name"] == "从图片识别陕北抿节"
