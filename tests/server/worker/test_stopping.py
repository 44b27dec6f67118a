"""A run that cannot succeed stops early and can be resumed, and a pause is not the agent's time."""

import itertools
import os
import signal
import threading
from types import SimpleNamespace

import anyio
import pytest

from pawbench_mcp.server.worker.early_stop import FailureStreaks
from pawbench_mcp.tasks.model.failure import Failure
from tests.support.model import Fail, Say, in_order, shell, turns
from tests.support.suites import SOLVE

SIX_TASKS = {f"t{number}": {} for number in range(6)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "failures", "words"),
    [("Arrearage", 1, "no credit"), ("An unheard-of fault in request {}", 3, "all failed in the same way")],
)
async def test_a_run_that_cannot_succeed_stops_early_and_resumes(mcp, model, message, failures, words):
    numbers = itertools.count(100)
    model.agent = lambda _: Fail(400, message.format(next(numbers)))
    await mcp.add(**SIX_TASKS)
    run = await mcp.run(suite="small", models=["openai/a"], concurrency=1)

    assert (run["status"], run["counts"]["error"], len(model.requests)) == ("interrupted", failures, failures)
    assert words in run["message"]

    model.agent = turns(shell(SOLVE))
    await mcp.call("resume_run", run_id=run["run_id"])
    assert (await mcp.ended(run["run_id"]))["score"] == 1


def stopped_at(tasks, failing):
    """Start a cell for each task, let some fail in this order, and return the cells that each failure marks."""
    streaks = FailureStreaks({})
    cells = [SimpleNamespace(cell_id=number, model="a", task=task) for number, task in enumerate(tasks)]
    for cell in cells:
        streaks.note_start(cell)

    failure = Failure(kind="provider", message="An unheard-of fault")
    return [sorted(streaks.note_failure(cells[number], failure)) for number in failing]


def test_an_early_stop_covers_later_cells_that_failed_before_the_first_ones():
    assert stopped_at("abcde", [4, 3, 2, 1, 0]) == [[], [], [], [], [0, 1, 2, 3, 4]]


def test_only_failures_in_a_row_on_several_tasks_stop_a_run_that_has_begun_well():
    assert stopped_at("abcdefgh", [2, 3, 4, 5, 6])[-1] == [2, 3, 4, 5, 6]
    assert not any(stopped_at("abcdefgh", [1, 2, 3, 5, 6, 7]))
    assert not any(stopped_at("abbbbbbc", [1, 2, 3, 4, 5, 6]))


@pytest.mark.slow
async def test_a_run_stops_in_the_middle_when_its_provider_starts_to_refuse_everything(mcp, model):
    model.agent = in_order(shell(SOLVE), Say("Done."), shell(SOLVE), Fail(400, "Your plan has lapsed."))
    await mcp.add(**{f"t{number}": {} for number in range(9)})
    run = await mcp.run(suite="small", models=["openai/a"], concurrency=1)

    assert (run["status"], run["counts"]["scored"], run["counts"]["error"]) == ("interrupted", 1, 5)

    model.agent = turns(shell(SOLVE))
    await mcp.call("resume_run", run_id=run["run_id"])
    assert (await mcp.ended(run["run_id"]))["score"] == 1


@pytest.mark.slow
async def test_a_resumed_run_gets_past_first_tasks_that_keep_failing(mcp, model):
    model.agent = lambda request: Fail(400) if "cursed" in str(request) else Say("Done.")
    await mcp.add(**{f"a{number}": {"prompt": "This is cursed."} for number in range(3)}, b={})
    run = await mcp.run(suite="small", models=["openai/a"], concurrency=1)
    await mcp.call("resume_run", run_id=run["run_id"])
    resumed = await mcp.ended(run["run_id"])

    assert run["status"] == "interrupted"
    assert (resumed["status"], resumed["counts"]["error"], resumed["counts"]["scored"]) == ("finished", 3, 1)


@pytest.mark.slow
async def test_a_worker_that_is_paused_past_the_time_limit_does_not_time_the_agent_out(mcp, model):
    was_asked, may_answer = threading.Event(), threading.Event()

    def wait_for_the_pause(request):
        was_asked.set()
        may_answer.wait(60)
        return shell(SOLVE)(request)

    model.agent = in_order(wait_for_the_pause, Say("Done."))
    await mcp.add(one={"timeout_seconds": 6})
    run_id = (await mcp.call("start_run", suite="small", models=["openai/a"]))["run_id"]
    pid = (await mcp.until(run_id, lambda run: run["worker_pid"] and was_asked.is_set()))["worker_pid"]

    os.kill(pid, signal.SIGSTOP)
    may_answer.set()
    await anyio.sleep(8)
    os.kill(pid, signal.SIGCONT)
    cell = await mcp.only_cell(await mcp.ended(run_id))

    assert (cell["ended_by"], cell["score"]) == ("finished", 1)
    assert "was paused" in cell["warnings"][0]
