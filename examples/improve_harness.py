"""Improve a harness by experiment: diagnose it, try a change on the dev tasks, and confirm it on the test tasks.

python examples/improve_harness.py qwenpaw --suite pawbench --model dashscope/qwen3.7-plus
python examples/improve_harness.py codex --suite pawbench --instructions "Read the task's files before you plan."
"""

import argparse
import sys

import anyio

from pawbench_mcp.server.client import RefusedError, connect


async def run_to_the_end(bench, **arguments):
    started = await bench.start_run(**arguments)
    run = await bench.wait(started.run_id)
    if run.status != "finished":
        sys.exit(f"{run.run_id} is {run.status}. {run.message}")
    return run


async def suggest_change(bench, harness, run_id):
    """The harness with the variant that tests its costliest finding."""
    for finding in (await bench.diagnose(run_id)).findings:
        print(f"Finding: {finding.kind}, in {finding.cell_count} cells, {finding.points_lost:.1f} points")
        harnesses = (finding.experiment or {}).get("harnesses", [])
        if len(harnesses) == 2 and harnesses[0] == harness:
            return harnesses[1]
    sys.exit("No finding has a ready experiment. Give a change of your own with --instructions.")


async def is_better(bench, options, changed, split):
    """Run the control beside the change, so that both get the same tasks on the same day."""
    run = await run_to_the_end(
        bench,
        suite=options.suite,
        slice=f"split={split}",
        models=options.model,
        harnesses=[options.harness, changed],
        until="settled",
    )
    if not run.comparison:
        sys.exit(f"No task of {run.run_id} has a score on both sides.")

    print(f"On {split}: {run.comparison.summary}")
    for count in run.comparison.findings:
        print(f"  {count.kind}: {count.baseline} cells before, {count.candidate} after")
    return run.comparison.verdict == "better"


async def improve(options):
    async with connect() as bench:
        if options.instructions:
            added = await bench.add_variant("trial", instructions=options.instructions)
            changed = f"{options.harness}+{added.variant}"
        else:
            first = await run_to_the_end(
                bench,
                suite=options.suite,
                slice="split=dev",
                models=options.model,
                harnesses=[options.harness],
            )
            changed = await suggest_change(bench, first.harnesses[0], first.run_id)

        print(f"Trying {changed}")
        for split in ("dev", "test"):
            if not await is_better(bench, options, changed, split):
                sys.exit(f"{changed} was not shown to be better on the {split} tasks.")
        print(f"Confirmed: {changed} is better than {options.harness}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("harness")
    parser.add_argument("--suite", default="starter")
    parser.add_argument("--model", nargs=1, help="default: PAWBENCH_MODEL")
    parser.add_argument("--instructions", help="try these, in place of the change that diagnose suggests")
    try:
        anyio.run(improve, parser.parse_args())
    except RefusedError as error:
        sys.exit(str(error))
