"""A matrix of 9 models x 3 harnesses x small generated tasks, with a scripted model."""

import re

from tests.support.model import shell, turns
from tests.support.suites import returning

MODELS = [f"openai/model-{number}" for number in range(9)]
HARNESSES = ["builtin", "builtin+no-context", "builtin+no-verify"]


def expected_score(model, task):
    """Model N gets wrong the tasks whose number leaves N when divided by 9, so that a mixed-up result shows."""
    return float(int(task.removeprefix("t")) % 9 != int(model[-1]))


def solve(request):
    number = int(re.search(r"\d+", request["messages"][1]["content"])[0])
    answer = 2 * number if expected_score(request["model"], f"t{number}") else "wrong"
    return shell(f"echo {answer} > answer.txt")(request)


async def start_matrix(mcp, model, task_count, concurrency=4):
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
        "start_run", suite="matrix", models=MODELS, harnesses=HARNESSES, concurrency=concurrency
    )
    return started["run_id"]
