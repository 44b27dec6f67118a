"""Compare `grade_output` with the automated scores that PawBench's own grader gives.

    PAWBENCH_SANDBOX=docker python -m benchmarks.reference_scores PAWBENCH_CHECKOUT SCORES.json

SCORES.json maps each task to the cases `idle` (the answer is "Done.") and `recite` (the answer is the task's
Expected Behavior). A case is `{"automated": 0.25}`, or `{"crashes": true}` where the task's own checks raise.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import anyio

from tests.support.client import connect

TOLERANCE = 1e-6


async def grade_case(mcp, task, case):
    answer = "Done."
    if case == "recite":
        answer, offset = "", 0
        while offset is not None:
            page = await mcp.call(
                "get_task", suite="pawbench", task=task, include_grading=True, offset=offset
            )
            answer, offset = answer + page["expected_behavior"], page["next_offset"]

    cell = await mcp.call("grade_output", suite="pawbench", task=task, answer=answer)
    return await mcp.only_cell(await mcp.ended(cell["run_id"]))


def matches(cell, expected):
    if expected.get("crashes"):
        return cell["status"] == "error" and cell["error"]["kind"] == "grader"
    return cell["automated"] is not None and abs(cell["automated"] - expected["automated"]) <= TOLERANCE


async def compare(checkout, scores):
    cases = [(task, case, expected) for task, both in scores.items() for case, expected in both.items()]
    lanes = anyio.Semaphore(os.cpu_count())
    matched, sandboxes = [], set()

    async def check(mcp, task, case, expected):
        async with lanes:
            cell = await grade_case(mcp, task, case)
        sandboxes.add(cell["sandbox"])
        if matches(cell, expected):
            matched.append(cell)
        else:
            print(
                f"{task} {case}: expected {expected}, got {cell['automated']} {cell['error'] or ''}",
                flush=True,
            )

    with tempfile.TemporaryDirectory() as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("JUDGE_")}
        async with connect(environment | {"PAWBENCH_HOME": home}, stdio=True) as mcp:
            await mcp.call("add_suite", source=checkout, name="pawbench")
            async with anyio.create_task_group() as tasks:
                for case in cases:
                    tasks.start_soon(check, mcp, *case)

    print(f"{len(matched)} of {len(cases)} cases match to {TOLERANCE}, in {', '.join(sandboxes)}.")
    return len(matched) == len(cases)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(not anyio.run(compare, sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))
