"""PA-bench itself. PAWBENCH_TEST_PA_BENCH names its checkout."""

import os
from collections import Counter
from pathlib import Path

import pytest

from pawbench_mcp.tasks.formats import read_tasks

pytestmark = pytest.mark.real("PAWBENCH_TEST_PA_BENCH")


async def test_every_scenario_loads_and_doing_nothing_passes_none(mcp):
    added = await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PA_BENCH"], name="pa-bench")
    tasks = await mcp.every("list_tasks", "tasks", suite="pa-bench")
    cells = await mcp.cells(await mcp.run(suite="pa-bench", harnesses=["noop"]))

    assert (added["task_count"], added["problems"]) == (16, [])
    assert list(Counter(task["category"] for task in tasks).values()) == [2] * 8
    assert [cell["status"] for cell in cells] == ["scored"] * 16
    assert max(cell["score"] for cell in cells) < 1


@pytest.mark.real("PAWBENCH_TEST_PA_SOLUTIONS")
async def test_every_verifier_can_be_satisfied_through_the_apps(studio):
    """The variable names a folder with a script for each scenario, as SCENARIO.sh."""
    tasks, _ = read_tasks(Path(os.environ["PAWBENCH_TEST_PA_BENCH"]), studio.resources.blobs)
    scores = {}
    for task in tasks:
        script = Path(os.environ["PAWBENCH_TEST_PA_SOLUTIONS"], f"{task.id}.sh").read_text()
        scores[task.id] = (await studio.grade(task, await studio.do(task, script))).score

    assert len(scores) == 16
    assert scores == dict.fromkeys(scores, 1)
