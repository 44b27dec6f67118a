"""Sit a task, read why points were lost, try again, and see the gain. It needs no key.

An assistant would think between these calls. This script plays one that is careless the first time.
"""

import os
import sys

import anyio
from mcp import Client, StdioServerParameters

TASK = "staging-config-edit"
CARELESS = "sed -i.old 's/= 30000/= 45000/' service.ini && rm service.ini.old"
CAREFUL = r"""
sed -i.old '/^\[staging\]/,$ { s/^workers = 3/workers = 6/; s/^request_timeout_ms = .*/request_timeout_ms = 45000/; }' \
    service.ini && rm service.ini.old
"""

SERVER = StdioServerParameters(
    command=sys.executable, args=["-m", "pawbench_mcp.server"], env=dict(os.environ)
)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        sys.exit(result.content[0].text)
    return result.structured_content


async def attempt(client, label, command):
    started = await call(client, "start_attempt", suite="starter", task=TASK, label=label)
    await call(client, "run_in_attempt", attempt_id=started["attempt_id"], command=command)
    cell = await call(
        client, "submit_attempt", attempt_id=started["attempt_id"], answer="The file is updated."
    )

    lost = [check for check, value in cell["checks"].items() if value < 1]
    print(f"{label}: {100 * cell['score']:.0f} points. Checks lost: {', '.join(lost) or 'none'}.")
    return cell


async def main():
    async with Client(SERVER) as client:
        print((await call(client, "get_task", suite="starter", task=TASK))["prompt"], end="\n\n")

        first = await attempt(client, "first try", CARELESS)
        second = await attempt(client, "second try", CAREFUL)

        comparison = await call(client, "compare", baseline=first["run_id"], candidate=second["run_id"])
        print(f"Gain: {100 * comparison['difference']:.0f} points. {comparison['verdict']}")


if __name__ == "__main__":
    anyio.run(main)
