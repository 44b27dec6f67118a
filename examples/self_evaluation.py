"""Attempt a task, read why points were lost, try again, and see the gain. It needs no key.

An assistant would think between these calls. This script plays one that is careless the first time.

python examples/self_evaluation.py
"""

import anyio

from pawbench_mcp.server.client import connect

TASK = "staging-config-edit"
CARELESS = "sed -i.old 's/= 30000/= 45000/' service.ini && rm service.ini.old"
CAREFUL = r"""
sed -i.old '/^\[staging\]/,$ { s/^workers = 3/workers = 6/; s/^request_timeout_ms = .*/request_timeout_ms = 45000/; }' \
    service.ini && rm service.ini.old
"""


async def attempt(bench, label, command):
    started = await bench.start_attempt(suite="starter", task=TASK, label=label)
    await bench.run_in_attempt(started.attempt_id, command)
    cell = await bench.submit_attempt(started.attempt_id, answer="The file is updated.")

    lost = [check for check, value in cell.checks.items() if value < 1]
    print(f"{label}: {100 * cell.score:.0f} points. Checks lost: {', '.join(lost) or 'none'}.")
    return cell


async def evaluate():
    async with connect() as bench:
        task = await bench.get_task(suite="starter", task=TASK)
        print(task.prompt, end="\n\n")

        first = await attempt(bench, "first try", CARELESS)
        second = await attempt(bench, "second try", CAREFUL)

        comparison = await bench.compare(baseline=first.run_id, candidate=second.run_id)
        print(f"Gain: {100 * comparison.difference:.0f} points. {comparison.summary}")


if __name__ == "__main__":
    anyio.run(evaluate)
