"""Time the live viewer's first screen in Chromium, with 4,050 and with 40,500 cells.

    python -m benchmarks.viewer

4,050 cells are 9 runs, each of one model on 3 harnesses and 150 tasks. Ten times that is reached both with ten repeats
and with ten times the runs. Every trace is deleted first, so none can be read. Exits with 1 if the first screen takes
over three times as long with ten times the cells.
"""

import json
import random
import sqlite3
import sys
from contextlib import AsyncExitStack, closing
from functools import partial

import anyio

from benchmarks.measuring import medians, report, scratch_environment
from pawbench_mcp.store.blobs import BlobFolder
from tests.support import pages
from tests.support.client import connect
from tests.support.results import labelled_tasks, record

TASKS = labelled_tasks(150)
HARNESSES = ("first", "second", "third")
SHAPES = {"4,050 cells": (9, 1), "ten times the repeats": (9, 10), "ten times the runs": (90, 1)}
"""Runs and repeats."""
ROUNDS = 9
MAX_RATIO = 3

# Playwright's own waits poll at growing intervals, which would hide the differences.
UNTIL_SHOWN = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 2));
}"""


async def fill_store(mcp, runs, repeats):
    luck = random.Random(1)

    def outcomes():
        return {task: [luck.choice([0, 1, luck.random()]) for _ in range(repeats)] for task in TASKS}

    await mcp.add(**TASKS)
    for model in range(runs):
        await record(mcp.home, {(f"model-{model}", harness): outcomes() for harness in HARNESSES})

    with closing(sqlite3.connect(mcp.home / "pawbench.db")) as store:
        traces = {
            json.loads(episode)["trace"] for (episode,) in store.execute("SELECT episode FROM episodes")
        }
    for digest in traces:
        BlobFolder(mcp.home / "blobs").path(digest).unlink()


async def load(tab, selector):
    """Load the page afresh, and wait until it shows this element."""
    await tab.page.reload(wait_until="commit")
    await tab.page.evaluate(UNTIL_SHOWN, selector)


async def main():
    async with AsyncExitStack() as stack:
        browser = await stack.enter_async_context(pages.chromium())
        servers, tabs = {}, {}
        for name, shape in SHAPES.items():
            environment = stack.enter_context(scratch_environment())
            servers[name] = await stack.enter_async_context(
                connect(environment, stdio=True, extensions=[pages.WITH_APPS])
            )
            await fill_store(servers[name], *shape)
        for name, mcp in servers.items():
            url = (await mcp.call("open_viewer"))["url"]
            tabs[name] = await stack.enter_async_context(pages.on_server(browser, url))

        measures = {
            "First screen": {name: partial(load, tab, "#runs tbody tr") for name, tab in tabs.items()},
            "With the runs' scores": {
                name: partial(load, tab, ".run-score:not(:empty)") for name, tab in tabs.items()
            },
            "One poll": {
                name: partial(mcp.call, "viewer_data", query="pulse") for name, mcp in servers.items()
            },
        }
        ratios = {}
        for measure, contenders in measures.items():
            seconds = await medians(ROUNDS, **contenders)
            smallest = seconds.pop("4,050 cells")
            for name, taken in seconds.items():
                target = f"at most {MAX_RATIO}" if measure == "First screen" else "none"
                report(f"{measure}, {name}", taken, smallest, "s", target)
            ratios[measure] = max(seconds.values()) / smallest
    return ratios["First screen"] <= MAX_RATIO


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main) else 1)
