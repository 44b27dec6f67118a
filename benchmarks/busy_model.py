"""How long a run takes on a model that serves one cell at a time, against the time for which the model works.

    python -m benchmarks.busy_model [HARNESS ...] [--cells 10] [--seconds 20] [--sandbox docker]

Each agent makes two calls, which take the model `--seconds` in all. Its other calls, such as those for a title, are
answered at once. The run has the default concurrency, and lasts from `start_run` until `get_run` says finished.
Each harness is installed first, if need be.
"""

import argparse
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import anyio

from benchmarks.measuring import report, scratch_environment
from tests.support.client import connect
from tests.support.model import ScriptedModel, shell, turns
from tests.support.suites import SOLVE

TARGETS = {"qwenpaw": "at most 1.15", "openclaw": "at most 1.3"}
ALIAS = '[models.local]\nmodel = "openai/agent"\nmax_concurrency = 1\n'


async def measure(mcp, model, harness, options):
    agent, call_seconds, starts = turns(shell(SOLVE)), options.seconds / 2, []

    def work(request):
        if not request.get("tools"):
            return agent(request)
        starts.append(time.perf_counter())
        return replace(agent(request), after_seconds=call_seconds)

    model.agent = work
    started = time.perf_counter()
    run = await mcp.run(suite="small", models=["local"], harnesses=[harness], repeats=options.cells)
    ended = time.perf_counter()
    assert (run["counts"]["scored"], run["score"], len(starts)) == (options.cells, 1, 2 * options.cells), run

    pauses = [later - earlier - call_seconds for earlier, later in pairwise(starts)]
    assert min(pauses) >= 0, "Two cells used the model at once."
    own = options.cells * options.seconds
    report(f"{harness}: run / the model's own time", ended - started, own, "s", TARGETS.get(harness, "none"))
    print(
        f"  The model was idle for {starts[0] - started:.1f} s at first, {sum(pauses[::2]):.1f} s within cells, "
        f"{sum(pauses[1::2]):.1f} s between them and {ended - starts[-1] - call_seconds:.1f} s at the end.",
        flush=True,
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("harnesses", nargs="*", default=list(TARGETS))
    parser.add_argument("--cells", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--sandbox", default="docker")
    options = parser.parse_args()

    with ScriptedModel() as model, scratch_environment(options.sandbox, model) as environment:
        async with connect(environment, stdio=True) as mcp:
            Path(environment["PAWBENCH_HOME"], "config.toml").write_text(ALIAS)
            await mcp.add(sum={})
            for harness in options.harnesses:
                install = [sys.executable, "-P", "-m", "pawbench_mcp.server", "harness", "install", harness]
                await anyio.run_process(install, env=environment)
                await measure(mcp, model, harness, options)


if __name__ == "__main__":
    anyio.run(main)
