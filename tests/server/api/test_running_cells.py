"""Reading a cell while it runs, and after its worker has died."""

import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from pawbench_mcp.server.api.runs.progress import estimate_seconds_left
from tests.support.model import Say, shell, turns
from tests.support.suites import SOLVE

WAIT = "echo draft > notes.txt; sleep 600"


async def start_waiting_cell(mcp, model):
    await mcp.add(sum={})
    model.agent = turns(shell("echo one"), shell(WAIT))
    await mcp.call("add_variant", name="rules", files=[{"path": "AGENTS.md", "content": "Be good."}])
    started = await mcp.call("start_run", suite="small", models=["openai/a"], harnesses=["builtin+rules"])
    return await mcp.until(
        started["run_id"], lambda run: [cell["steps"] for cell in run["running_cells"]] == [2]
    )


async def check_running_cell(mcp, run):
    [running] = run["running_cells"]
    cell = await mcp.call("get_cell", cell_id=running["cell_id"])
    steps = await mcp.every("get_trace", "steps", cell_id=running["cell_id"])
    files = await mcp.every("get_artifact", "files", cell_id=running["cell_id"])

    assert running["activity"] == cell["last_activity"] == f"running shell: {WAIT}"
    assert (cell["status"], cell["steps"], cell["input_tokens"]) == ("running", 2, 200)
    assert [step["role"] for step in steps] == ["system", "user", "assistant", "tool", "assistant"]
    assert "5 steps so far" in (await mcp.call("get_trace", cell_id=running["cell_id"]))["next"]
    assert [(file["path"], file["change"]) for file in files if file["change"]] == [("notes.txt", "added")]
    assert (await mcp.call("get_artifact", cell_id=running["cell_id"], path="notes.txt"))["text"] == "draft\n"
    return steps


@pytest.mark.slow
async def test_a_running_cell_can_be_read_and_its_trace_outlives_its_worker(mcp, model, environment):
    environment["PAWBENCH_LEASE_SECONDS"] = "3"
    run = await start_waiting_cell(mcp, model)
    steps = await check_running_cell(mcp, run)
    cell_id = run["running_cells"][0]["cell_id"]

    os.kill(run["worker_pid"], signal.SIGKILL)
    stopped = await mcp.until(run["run_id"], lambda run: run["status"] == "interrupted")
    assert stopped["running_cells"] == []
    assert await mcp.every("get_trace", "steps", cell_id=cell_id) == steps
    assert "stopped before it had ended" in (await mcp.call("get_cell", cell_id=cell_id))["warnings"][0]

    model.agent = turns(shell(SOLVE))
    await mcp.call("resume_run", run_id=run["run_id"])
    cell = await mcp.only_cell(await mcp.ended(run["run_id"]))
    assert (cell["score"], cell["steps"], cell["last_activity"]) == (1, 1, "")


@pytest.mark.slow
async def test_each_step_of_a_growing_trace_is_written_once(mcp, model):
    await mcp.add(sum={})
    may_end = threading.Event()
    model.agent = turns(
        *[shell(f"sleep 0.4; echo {number}") for number in range(10)], lambda _: Say(str(may_end.wait(60)))
    )
    with closing(sqlite3.connect(mcp.home / "pawbench.db")) as store:
        store.execute("CREATE TABLE writes (number)")
        store.execute(
            "CREATE TRIGGER log AFTER INSERT ON progress_steps BEGIN INSERT INTO writes "
            "SELECT new.number; END"
        )
        started = await mcp.call(
            "start_run", suite="small", models=["openai/a"], harnesses=["builtin+no-verify"]
        )
        await mcp.until(
            started["run_id"],
            lambda run: (
                [(cell["steps"], cell["activity"]) for cell in run["running_cells"]]
                == [(10, "waiting for the model")]
            ),
        )
        may_end.set()
        await mcp.ended(started["run_id"])

        assert [number for (number,) in store.execute("SELECT number FROM writes")] == list(range(1, 23))
        assert store.execute("SELECT count(*) FROM progress_steps").fetchone() == (0,)


@pytest.mark.parametrize(
    ("running", "queued", "seconds_left"),
    [([], 3, 180), ([10, 50], 0, 50), ([10, 50], 4, 150), ([500], 0, 0), ([55, 55, 55], 1, 60)],
)
def test_the_time_left_follows_from_the_cells_that_are_left(running, queued, seconds_left):
    assert estimate_seconds_left(running, queued, cell_seconds=60) == seconds_left
