"""A matrix of 9 models x 3 harnesses x small generated tasks, with a scripted model."""

import re

from tests.support.model import shell, turns
from tests.support.suites import returning
from tests.support.workers import kill_worker, query

KILLS = 5
CONCURRENCY = 4
MODELS = [f"openai/model-{number}" for number in range(9)]
HARNESSES = ["builtin", "builtin+no-context", "builtin+no-verify"]


def expected_score(model, task):
    """Model N gets wrong the tasks whose number leaves N when divided by 9, so that a mixed-up result shows."""
    return float(int(task.removeprefix("t")) % 9 != int(model[-1]))


def solve(request):
    number = int(re.search(r"\d+", request["messages"][1]["content"])[0])
    answer = 2 * number if expected_score(request["model"], f"t{number}") else "wrong"
    return shell(f"echo {answer} > answer.txt")(request)


async def start_matrix(mcp, model, task_count):
    model.agent = turns(solve)
    tasks = {
        f"t{number:03}": {
            "prompt": f"Double {number}, and save the result to answer.txt.",
            "checks": returning(f"{{'right': (here / 'answer.txt').read_text().strip() == '{2 * number}'}}"),
        }
        for number in range(task_count)
    }
    await mcp.add("matrix", **tasks)
    started = await mcp.call(
        "start_run", suite="matrix", models=MODELS, harnesses=HARNESSES, concurrency=CONCURRENCY
    )
    return started["run_id"]


async def kill_and_resume(mcp, run_id, every):
    """Kill the worker five times, each time after `every` more cells."""
    for kill in range(1, KILLS + 1):
        while (await mcp.call("get_run", run_id=run_id, wait_seconds=0.5))["counts"]["scored"] < kill * every:
            pass
        await kill_worker(mcp, run_id)
        await mcp.call("resume_run", run_id=run_id)


async def assert_one_right_result_each(mcp, model, run, total):
    cells = await mcp.cells(run)

    assert (run["status"], run["counts"]["scored"]) == ("finished", total)
    assert len({(cell["task"], cell["model"], cell["harness"]) for cell in cells}) == total
    assert all(cell["score"] == expected_score(cell["model"], cell["task"]) for cell in cells)
    assert query(mcp.home, "SELECT count(*), count(DISTINCT cell_id) FROM grades") == [(total, total)]
    # Only agents at work during a kill run again.
    assert len(model.requests) <= 2 * (total + KILLS * CONCURRENCY)
