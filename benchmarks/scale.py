"""4,050 cells against 405: time per cell, the worker's memory, and how quickly `get_run` answers meanwhile.

    python -m benchmarks.scale

Cells run `builtin` against the scripted model in bubblewrap, four at a time. The larger run is also the crash test at
full size: its worker is killed five times in the first 300 cells, and every result is checked. Time counts from the
last worker's first result, so that loading LiteLLM does not flatter either run. Linux only.
"""

import re
import time
from pathlib import Path
from statistics import quantiles

import anyio

from benchmarks.measuring import report, scratch_environment
from tests.support.client import connect
from tests.support.matrix import assert_one_right_result_each, kill_and_resume, start_matrix
from tests.support.model import ScriptedModel
from tests.support.workers import has_process

POLL_SECONDS = 0.5


async def timed_get_run(mcp, run_id, latencies):
    await anyio.sleep(POLL_SECONDS)
    started = time.perf_counter()
    run = await mcp.call("get_run", run_id=run_id)
    latencies.append(1000 * (time.perf_counter() - started))
    return run


async def run_matrix(task_count, with_kills):
    """Seconds a cell, the worker's megabytes as it went, and get_run's milliseconds when busy and when idle."""
    megabytes, busy, idle = [], [], []
    with ScriptedModel() as model, scratch_environment("bubblewrap", model) as environment:
        async with connect(environment, stdio=True) as mcp:
            run_id = await start_matrix(mcp, model, task_count)
            if with_kills:
                await kill_and_resume(mcp, run_id, every=60)
            before = (await mcp.call("get_run", run_id=run_id))["counts"]["scored"]
            first = await mcp.until(run_id, lambda run: run["counts"]["scored"] > before + 4)
            started = time.perf_counter()

            while (run := await timed_get_run(mcp, run_id, busy))["status"] == "running":
                if run["counts"]["queued"]:
                    status = Path(f"/proc/{run['worker_pid']}/status").read_text()
                    megabytes.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024)
            seconds = (time.perf_counter() - started) / (run["cell_count"] - first["counts"]["scored"])
            await assert_one_right_result_each(mcp, model, run, 27 * task_count)
            print(
                f"{run['cell_count']} right results, none doubled. A sandbox left: {await has_process('^[^ ]*bwrap ')}"
            )

            for _ in range(60):
                await timed_get_run(mcp, run_id, idle)
    return seconds, megabytes, busy, idle


async def main():
    small, *_ = await run_matrix(15, with_kills=False)
    large, megabytes, busy, idle = await run_matrix(150, with_kills=True)

    report("Time a cell, 4,050 / 405", large, small, "s", "0.8 to 1.2")
    along = ", ".join(
        f"{megabytes[len(megabytes) * percent // 100]:.1f} at {percent}%" for percent in (10, 25, 50, 75, 99)
    )
    print(f"Worker's megabytes: {along}, {max(megabytes):.0f} at most (target: under 500, and not growing)")
    report(
        "get_run, 95th percentile, busy / idle",
        quantiles(busy, n=20)[-1],
        quantiles(idle, n=20)[-1],
        "ms",
        "at most 5",
    )


if __name__ == "__main__":
    anyio.run(main)
