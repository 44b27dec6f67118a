"""A step for CI: fail the build if a changed harness is really worse than the released one.

It exits with 1 on a regression, and with 2 if it could not tell. A fall that could be chance passes.

python examples/regression_gate.py oracle noop      # Needs no key, and fails.
python examples/regression_gate.py hermes my-hermes --model dashscope/qwen3.6-plus --repeats 3
"""

import argparse

from client import drive


async def gate(server, options):
    # One run for both, since a CI machine has no stored baseline, and a provider changes from day to day.
    run = await server.run(
        suite=options.suite,
        slice=options.slice,
        models=options.model,
        harnesses=[options.released, options.changed],
        repeats=options.repeats,
    )
    comparison = await server.call(
        "compare",
        baseline=f"{run['run_id']}, harness={options.released}",
        candidate=f"{run['run_id']}, harness={options.changed}",
    )
    print(comparison["summary"], *comparison["warnings"], sep="\n")

    # Subsets are compared one by one, and a loss in one slice can hide in a mean.
    wholes = comparison.get("subsets") or [comparison]
    changes = [change for whole in wholes for change in [whole, *whole["by_slice"]]]
    losses = [change for change in changes if change["verdict"] == "worse"]
    for loss in losses:
        print(f"FAILED: {-100 * loss['difference']:.1f} points lost on {loss['slice']}.")
    if losses:
        return 1

    if not comparison["is_complete"] or any(whole["verdict"] == "untested" for whole in wholes):
        print("UNDECIDED: scores are missing, or there are too few tasks to test.")
        return 2

    print("PASSED")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("released", help="the harness as it was")
    parser.add_argument("changed", help="the harness as it is now")
    parser.add_argument("--suite", default="starter")
    parser.add_argument("--slice", default="")
    parser.add_argument("--model", nargs=1, help="default: PAWBENCH_MODEL")
    parser.add_argument("--repeats", type=int, default=1)
    drive(gate, parser.parse_args())
