"""Run a slice on one harness, rerun it on another, and see whether the difference is real.

python examples/rerun_slice.py oracle noop --slice automated      # Needs no key.
python examples/rerun_slice.py builtin qwenpaw --suite pawbench --model dashscope/qwen3.6-plus
"""

import argparse

from client import drive


async def rerun_slice(server, options):
    first = await server.run(
        suite=options.suite, slice=options.slice, models=options.model, harnesses=[options.first]
    )
    # `like` copies the tasks, the model, the judge and the limits, so only the harness differs.
    second = await server.run(like=first["run_id"], harnesses=[options.second])

    comparison = await server.call("compare", baseline=first["run_id"], candidate=second["run_id"])
    for whole in comparison.get("subsets") or [comparison]:
        print(f"{whole['candidate']} against {whole['baseline']}, on {whole['slice']}")
        print(whole["summary"], *whole["warnings"], sep="\n")
        for task in whole["moved_most"]:
            print(f"  {100 * task['difference']:+4.0f}  {task['task']}")

    diagnosis = await server.call("diagnose", run_id=second["run_id"])
    for finding in diagnosis["findings"]:
        print(f"{finding['kind']} ({finding['owner']}): {finding['fix']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", help="a harness")
    parser.add_argument("second", help="the harness to rerun the slice on")
    parser.add_argument("--suite", default="starter")
    parser.add_argument("--slice", default="skill")
    parser.add_argument("--model", nargs=1, help="default: PAWBENCH_MODEL")
    drive(rerun_slice, parser.parse_args())
