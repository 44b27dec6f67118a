"""How long a caller waits for a judged grade, in a loop of submissions.

    python -m benchmarks.self_evaluation

The reference is a new Python process that imports LiteLLM, which is what each submission would otherwise wait for.
In an attempt, the caller takes THINKING_SECONDS between its command and its submission, as a model would.
"""

import sys
import time
from statistics import median

import anyio

from benchmarks.measuring import medians, report, scratch_environment
from tests.support.client import connect
from tests.support.model import ScriptedModel, in_order, verdict
from tests.support.suites import SOLVE

ROUNDS = 5
THINKING_SECONDS = 8
TASK = {"suite": "small", "task": "sum"}


async def import_litellm():
    code = "from pawbench_mcp.sandbox.gateway.litellm_loader import load_litellm; load_litellm()"
    await anyio.run_process([sys.executable, "-c", code])


async def timed(mcp, tool, **arguments):
    started = time.perf_counter()
    cell = await mcp.call(tool, **arguments)
    assert cell["score"] == 1, cell
    return time.perf_counter() - started


async def attempt(mcp):
    attempt_id = (await mcp.call("start_attempt", **TASK))["attempt_id"]
    await mcp.call("run_in_attempt", attempt_id=attempt_id, command=SOLVE)
    await anyio.sleep(THINKING_SECONDS)
    return await timed(mcp, "submit_attempt", attempt_id=attempt_id)


async def output(mcp):
    return await timed(mcp, "grade_output", **TASK, files=[{"path": "answer.txt", "content": "42"}])


async def main():
    reference = (await medians(ROUNDS, litellm=import_litellm))["litellm"]
    for name, submit in (("submit_attempt", attempt), ("grade_output", output)):
        with ScriptedModel() as model, scratch_environment("bubblewrap", model) as environment:
            model.judge = in_order(verdict(1))
            async with connect(environment | {"JUDGE_MODEL": "openai/judge"}, stdio=True) as mcp:
                await mcp.add(sum={"rubric": "Is it tidy?"})
                first, *later = [await submit(mcp) for _ in range(1 + ROUNDS)]

        report(f"First {name} / import", first, reference, "s", "none")
        report(f"Later {name} / import", median(later), reference, "s", "under 0.5")


if __name__ == "__main__":
    anyio.run(main)
