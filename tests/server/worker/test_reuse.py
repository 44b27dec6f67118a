"""The worker of an attempt or a submitted output takes the next one, so that a caller waits for its imports once."""

import os
import signal
import time

import anyio
import pytest

from pawbench_mcp.server.core.reusable_workers import MAX_WORKERS, ReusableWorkers
from tests.support.client import connect
from tests.support.model import in_order, verdict
from tests.support.workers import eventually

ANSWER = [{"path": "answer.txt", "content": "42"}]


async def pid_of_a_new_attempt(mcp):
    attempt_id = (await mcp.call("start_attempt", suite="small", task="sum"))["attempt_id"]
    run_id = attempt_id.partition(".")[0]
    pid = (await mcp.until(run_id, lambda run: run["worker_pid"]))["worker_pid"]
    await mcp.call("run_in_attempt", attempt_id=attempt_id, command="echo 42 > answer.txt")
    await mcp.call("submit_attempt", attempt_id=attempt_id)

    assert (await mcp.ended(run_id))["score"] == 1
    await anyio.sleep(1)  # The worker says that it is idle only after it has ended the run.
    return pid


@pytest.mark.slow
async def test_one_worker_serves_a_loop_until_the_keys_change_and_ends_with_the_server(
    environment, model, home
):
    model.judge = in_order(verdict(1))
    async with connect(environment | {"JUDGE_MODEL": "openai/judge"}, stdio=True) as mcp:
        await mcp.add(sum={"rubric": "Is it tidy?"})
        first = await pid_of_a_new_attempt(mcp)
        graded = await mcp.call("grade_output", suite="small", task="sum", files=ANSWER)
        assert graded["score"] == 1
        await anyio.sleep(1)
        assert await pid_of_a_new_attempt(mcp) == first

        (home / ".env").write_text("ANTHROPIC_API_KEY=made-up\n")
        second = await pid_of_a_new_attempt(mcp)
        assert second != first

        os.kill(second, signal.SIGKILL)
        await eventually(lambda: has_ended(second))
        third = await pid_of_a_new_attempt(mcp)

    await eventually(lambda: has_ended(first))
    await eventually(lambda: has_ended(third))
    log = (home / "logs" / "run-2.log").read_text()
    assert "run-2: finished" in log
    assert "run-1" not in log


async def has_ended(pid):
    state = await anyio.run_process(["ps", "-o", "stat=", "-p", str(pid)], check=False)
    return state.stdout.strip()[:1] in (b"", b"Z")


def test_a_busy_worker_is_passed_over_and_one_about_to_end_is_dropped():
    workers = ReusableWorkers()
    busy, ending = [workers.add({}) for _ in range(MAX_WORKERS)]
    ending.sendall(str(time.time() + 1).encode())

    assert workers.add({}) is None
    assert not workers.offer("run-1", "lease", {})
    assert ending.recv(64) == b""

    busy.sendall(str(time.time() + 60).encode())
    assert workers.offer("run-1", "lease", {})
    assert busy.recv(64) == b"run-1 lease"

    for end in (workers, busy, ending):
        end.close()
