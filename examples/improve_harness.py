"""Improve a harness by experiment: diagnose it, race the changes on the dev tasks, and confirm the leader once.

python examples/improve_harness.py qwenpaw --suite pawbench --model dashscope/qwen3.7-plus
python examples/improve_harness.py codex --suite pawbench --instructions "Read the task's files before you plan."
"""

import argparse
import sys

import anyio

from pawbench_mcp.server.client import RefusedError, connect

MOST_CHANGES = 6


async def run_to_the_end(bench, options, split, harnesses):
    started = await bench.start_run(
        suite=options.suite,
        slice=f"split={split}",
        models=options.model,
        harnesses=harnesses,
        until="settled" if len(harnesses) > 1 else None,
    )
    run = await bench.wait(started.run_id)
    if run.status != "finished":
        sys.exit(f"{run.run_id} is {run.status}. {run.message}")
    return run


async def suggest_changes(bench, options):
    """The harness with each variant that tests one of its findings, the costliest first."""
    run = await run_to_the_end(bench, options, "dev", [options.harness])
    changes = []
    for finding in (await bench.diagnose(run.run_id)).findings:
        print(f"Finding: {finding.kind}, in {finding.cell_count} cells, {finding.points_lost:.1f} points")
        harnesses = (finding.experiment or {}).get("harnesses", [])
        if len(harnesses) == 2 and harnesses[1] not in changes:
            changes.append(harnesses[1])
    if not changes:
        sys.exit("No finding has a ready experiment. Give a change of your own with --instructions.")
    return changes[:MOST_CHANGES]


async def try_changes(bench, options, split, changes):
    """Run the control beside the changes, so that all get the same tasks on the same day."""
    run = await run_to_the_end(bench, options, split, [options.harness, *changes])
    if not run.comparison:
        sys.exit(f"No task of {run.run_id} has a score on both sides.")

    print(f"On {split}: {run.race.summary if run.race else run.comparison.summary}")
    for count in run.comparison.findings:
        print(f"  {count.kind}: {count.baseline} cells before, {count.candidate} after")
    return run


async def improve(options):
    async with connect() as bench:
        changes = []
        for number, instructions in enumerate(options.instructions or [], start=1):
            added = await bench.add_variant(f"trial-{number}", instructions=instructions)
            changes.append(f"{options.harness}+{added.variant}")
        changes = changes or await suggest_changes(bench, options)

        on_dev = await try_changes(bench, options, "dev", changes)
        if (on_dev.comparison.difference or 0) <= 0:
            await bench.add_note(on_dev.run_id, "No change gained on the dev tasks, so none was tested.")
            sys.exit("No change gained on the dev tasks.")

        leader = on_dev.race.leader.harness if on_dev.race else changes[0]
        on_test = await try_changes(bench, options, "test", [leader])
        confirmation = on_test.comparison.confirmation
        if not confirmation:
            sys.exit(f"{leader} is no change to {options.harness} that a study can confirm.")
        await bench.add_note(on_test.run_id, f"{leader} led on the dev tasks. {confirmation.summary}")

        study = await bench.get_study(suite=on_test.suite, harness=options.harness, model=on_test.models[0])
        print(study.summary)
        sys.exit(0 if confirmation.confirmed else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("harness")
    parser.add_argument("--suite", default="starter")
    parser.add_argument("--model", nargs=1, help="default: PAWBENCH_MODEL")
    parser.add_argument(
        "--instructions",
        action="append",
        help="try these, and not what diagnose suggests; repeat it for a race",
    )
    try:
        anyio.run(improve, parser.parse_args())
    except RefusedError as error:
        sys.exit(str(error))
