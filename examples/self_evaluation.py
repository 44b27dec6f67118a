"""Sit a task, read why points were lost, try again, and see the gain. It needs no key.

An assistant would think between these calls. This script plays one that is careless the first time.
"""

from client import drive

TASK = "staging-config-edit"
CARELESS = "sed -i.old 's/= 30000/= 45000/' service.ini && rm service.ini.old"
CAREFUL = r"""
sed -i.old '/^\[staging\]/,$ { s/^workers = 3/workers = 6/; s/^request_timeout_ms = .*/request_timeout_ms = 45000/; }' \
    service.ini && rm service.ini.old
"""


async def attempt(server, label, command):
    started = await server.call("start_attempt", suite="starter", task=TASK, label=label)
    attempt_id = started["attempt_id"]
    await server.call("run_in_attempt", attempt_id=attempt_id, command=command)
    cell = await server.call("submit_attempt", attempt_id=attempt_id, answer="The file is updated.")

    lost = [check for check, value in cell["checks"].items() if value < 1]
    print(f"{label}: {100 * cell['score']:.0f} points. Checks lost: {', '.join(lost) or 'none'}.")
    return cell


async def evaluate(server):
    task = await server.call("get_task", suite="starter", task=TASK)
    print(task["prompt"], end="\n\n")

    first = await attempt(server, "first try", CARELESS)
    second = await attempt(server, "second try", CAREFUL)

    comparison = await server.call("compare", baseline=first["run_id"], candidate=second["run_id"])
    print(f"Gain: {100 * comparison['difference']:.0f} points. {comparison['summary']}")


if __name__ == "__main__":
    drive(evaluate)
