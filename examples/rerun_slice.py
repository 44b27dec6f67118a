"""Run a slice on one harness, rerun it on another, and see whether the difference is real.

python examples/rerun_slice.py oracle noop --slice automated      # Needs no key.
python examples/rerun_slice.py builtin qwenpaw --suite pawbench --model dashscope/qwen3.7-plus
"""

import argparse
import sys

import anyio

from pawbench_mcp.server.client import RefusedError, connect


async def run_to_the_end(bench, **arguments):
    started = await bench.start_run(**arguments)
    for warning in started.warnings:
        print(f"Warning: {warning}", file=sys.stderr)

    run = await bench.wait(started.run_id)
    if run.status != "finished":
        sys.exit(f"{run.run_id} is {run.status}. {run.message}")
    return run


async def rerun_slice(options):
    async with connect() as bench:
        first = await run_to_the_end(
            bench, suite=options.suite, slice=options.slice, models=options.model, harnesses=[options.first]
        )
        # `like` copies the tasks, the model, the judge and the limits, so only the harness differs.
        second = await run_to_the_end(bench, like=first.run_id, harnesses=[options.second])
        comparison = await bench.compare(baseline=first.run_id, candidate=second.run_id)
        diagnosis = await bench.diagnose(second.run_id)

    for part in comparison.parts:
        print(f"{part.candidate} against {part.baseline}, on {part.slice}")
        print(part.summary, *part.warnings, sep="\n")
        for moved in part.moved_most:
            print(f"  {100 * moved.difference:+4.0f}  {moved.task}")
    for finding in diagnosis.findings:
        print(f"{finding.kind} ({finding.owner}): {finding.fix}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", help="a harness")
    parser.add_argument("second", help="the harness to rerun the slice on")
    parser.add_argument("--suite", default="starter")
    parser.add_argument("--slice", default="skill")
    parser.add_argument("--model", nargs=1, help="default: PAWBENCH_MODEL")
    try:
        anyio.run(rerun_slice, parser.parse_args())
    except RefusedError as error:
        sys.exit(str(error))
