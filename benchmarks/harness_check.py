"""How long `harness check` takes, against one trivial cell of the same harness.

    python -m benchmarks.harness_check [HARNESS ...] [--sandbox docker] [--output FOLDER]

The cell is that of `harness_startup`: it runs one command and is graded, and its time is the median of three. The
check is timed as a whole command, with its start and its worker's. `--output` keeps each check's JSON.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness_startup import INSTALLABLE, median_seconds, open_checkout
from benchmarks.measuring import report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("harnesses", nargs="*", default=INSTALLABLE)
    parser.add_argument("--sandbox", default="docker")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()

    with open_checkout(Path(__file__).parents[1], sys.executable, options.sandbox) as checkout:
        for harness in options.harnesses:
            checkout.install(harness)
            [trivial] = median_seconds([checkout], harness, rounds=3)

            command = [
                sys.executable,
                "-P",
                "-m",
                "pawbench_mcp.server",
                "harness",
                "check",
                harness,
                "--json",
            ]
            started = time.perf_counter()
            checked = subprocess.run(command, env=checkout.environment, capture_output=True, check=True)
            report(f"{harness}: check / cell", time.perf_counter() - started, trivial.cell, "s", "at most 20")
            if options.output:
                (options.output / f"{harness}.json").write_bytes(checked.stdout)


if __name__ == "__main__":
    main()
