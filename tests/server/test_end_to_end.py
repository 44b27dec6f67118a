"""The main job, as a client sees it."""

import base64

import pytest

from tests.support.client import connect
from tests.support.marks import on_both_isolating
from tests.support.model import KEY, Say, shell, turns, use
from tests.support.suites import SOLVE, png

HYBRID = {"rubric": "Is it clear?", "grading_weights": {"automated": 0.6, "llm_judge": 0.4}}


@on_both_isolating
async def test_a_cell_is_run_graded_and_found_again_by_a_new_server(environment, model, backend, home):
    picture = f"echo {base64.b64encode(png()).decode()} | base64 -d > chart.png"
    model.agent = turns(
        shell(f"{SOLVE}; {picture}; rm old.txt; env"), use("view_image", path="chart.png"), Say("It is 42.")
    )

    async with connect(environment, stdio=True) as mcp:
        await mcp.add(sum=HYBRID | {"files": {"old.txt": "x", "kept.txt": "y"}})
        started = await mcp.call("start_run", suite="small", models=["openai/agent"], judge="openai/judge")

    async with connect(environment, stdio=True) as mcp:
        run = await mcp.ended(started["run_id"])
        cell = await mcp.only_cell(run)
        steps = await mcp.every("get_trace", "steps", cell_id=cell["cell_id"])
        files = await mcp.every("get_artifact", "files", cell_id=cell["cell_id"])
        answer = await mcp.call("get_artifact", cell_id=cell["cell_id"], path="answer.txt")
        chart = await mcp.result("get_artifact", cell_id=cell["cell_id"], path=steps[6]["images"][0])

    assert (run["status"], run["score"], run["cost_usd"]) == ("finished", 0.92, None)
    assert (cell["automated"], cell["judge"], cell["checks"]) == (1, 0.8, {"exists": 1, "right": 1})
    assert (cell["ended_by"], cell["input_tokens"], cell["environment"]["sandbox"]) == (
        "finished",
        300,
        backend,
    )
    assert [step["role"] for step in steps] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]
    assert steps[2]["tool_calls"][0]["name"] == "shell"
    assert {file["path"]: file["change"] for file in files if file["change"]} == {
        "answer.txt": "added",
        "chart.png": "added",
        "old.txt": "deleted",
        "kept.txt": "unchanged",
    }
    assert answer["text"] == "42\n"
    assert (base64.b64decode(chart.content[1].data), chart.structured_content) == (png(), None)

    assert set(model.keys) == {KEY}
    assert not [file for file in home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.slow
async def test_the_starter_suite_gives_the_oracle_full_marks_and_the_noop_none(mcp):
    run = await mcp.run(harnesses=["oracle", "noop"])
    cells = await mcp.cells(run)
    checked = [cell for cell in cells if cell["automated"] is not None]

    assert (run["counts"]["scored"], run["counts"]["needs_judge"], run["score"]) == (28, 12, None)
    assert {cell["ended_by"] for cell in cells} == {"finished"}
    assert len(checked) == 36
    assert {(cell["harness"], cell["automated"]) for cell in checked} == {("oracle", 1), ("noop", 0)}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_old_and_new_clients_get_the_same_answers(environment, mode):
    async with connect(environment, mode=mode) as mcp:
        tasks = await mcp.call("list_tasks", slice="skill")

    assert (tasks["suite"], tasks["slice"], tasks["total"]) == ("starter", "capability=Skill_Use", 4)
    assert "add_suite" in tasks["note"]
