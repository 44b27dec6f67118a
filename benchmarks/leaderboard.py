"""Time `get_leaderboard` over 4,050 and 40,500 cells, as a client of a server on stdio sees it.

    python -m benchmarks.leaderboard

4,050 cells are 9 models on 3 harnesses and 150 tasks. Ten times that is reached both with ten repeats and with ten
times the models. Exits with 1 if ten times the cells take over twelve times as long.
"""

import os
import platform
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import anyio

from tests.support.client import connect
from tests.support.results import labelled_tasks, record

TASKS = labelled_tasks(150)
HARNESSES = ("first", "second", "third")
SHAPES = ((9, 1), (9, 10), (90, 1))
"""Models and repeats."""
CALLS = 7
MAX_RATIO = 12


async def time_calls(models, repeats):
    """The first call's seconds, which include importing numpy and scipy, and the median of the later ones."""
    luck = random.Random(1)

    def outcomes():
        return {task: [luck.choice([0, 1, luck.random()]) for _ in range(repeats)] for task in TASKS}

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        async with connect({"PATH": os.environ["PATH"], "PAWBENCH_HOME": str(home)}, stdio=True) as mcp:
            await mcp.add(**TASKS)
            for model in range(models):
                await record(home, {(f"model-{model}", harness): outcomes() for harness in HARNESSES})

            seconds = []
            for _ in range(1 + CALLS):
                start = time.perf_counter()
                board = await mcp.call("get_leaderboard", suite="small")
                seconds.append(time.perf_counter() - start)

    assert board["total"] == models * len(HARNESSES)
    assert board["rows"][0]["counts"]["scored"] == len(TASKS) * repeats
    return seconds[0], statistics.median(seconds[1:])


async def main():
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, median of {CALLS} calls"
    )
    medians = []
    for models, repeats in SHAPES:
        first, median = await time_calls(models, repeats)
        medians.append(median)
        cells = models * len(HARNESSES) * len(TASKS) * repeats
        print(
            f"{cells:>6} cells, {models:>2} models, {repeats:>2} repeats: {median:.2f} s, "
            f"{median / medians[0]:.1f} times the smallest (first call {first:.2f} s)"
        )
    return max(medians) <= MAX_RATIO * medians[0]


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main) else 1)
