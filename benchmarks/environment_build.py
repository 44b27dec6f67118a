"""How long the first build of the task environment takes in Docker, against another checkout's.

    python -m benchmarks.environment_build PATH_OF_THE_OTHER_CHECKOUT

The two are built one after the other, with no build cache. Their packages and their import times are then compared.
"""

import os
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import docker

from benchmarks.measuring import report
from pawbench_mcp.grading.checkers.python_checks import PACKAGES
from pawbench_mcp.sandbox.runtime.backends.docker.images import Images, tarball_of
from pawbench_mcp.server.core.settings import load_settings

SETTINGS = load_settings(os.environ).for_sandboxes()
IMPORT_ROUNDS = 3
LIST_PACKAGES = "dpkg-query --show; pip list --format=freeze"
TIME_IMPORTS = f"import time, {', '.join(PACKAGES)}; print(time.process_time())"


def build(engine, checkout, tag):
    """Build the checkout's environment, print where the time went, and return the seconds."""
    [dockerfile] = Path(checkout, "sandbox").glob("**/environment/Dockerfile")
    files = {file.name: file.read_bytes() for file in dockerfile.parent.iterdir() if file.is_file()}
    files["extra-ca.crt"] = SETTINGS.ca_bundle.read_bytes() if SETTINGS.ca_bundle else b""

    log = []

    def note(line):
        log.append((time.perf_counter(), line))

    started = time.perf_counter()
    arguments = {"BASE": SETTINGS.base_image}
    images = Images(engine.api, SETTINGS)
    images.build("It", tarball_of(files), note, tag=tag, buildargs=arguments, nocache=True)
    seconds = time.perf_counter() - started

    print(f"{checkout}: {seconds:.0f} s, with a load of {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    print_long_steps(log)
    return seconds


def print_long_steps(log):
    steps = [(moment, step[0]) for moment, line in log if (step := re.search(r"Step \d.{,70}", line))]
    ends = [moment for moment, _ in [*steps[1:], log[-1]]]
    for (start, step), end in zip(steps, ends, strict=True):
        if end - start > 5:
            print(f"  {end - start:4.0f} s  {step}", flush=True)


def output_of(engine, image, *command):
    return engine.containers.run(image, command, remove=True, network_mode="none").decode()


def main(other_checkout):
    engine = docker.from_env()
    ours, other = f"pawbench-benchmark:ours-{os.getpid()}", f"pawbench-benchmark:other-{os.getpid()}"
    with ExitStack() as clean_up:
        seconds = {}
        for image, checkout in ((other, other_checkout), (ours, Path(__file__).parents[1])):
            seconds[image] = build(engine, checkout, image)
            clean_up.callback(engine.images.remove, image)
        report("Our build / the other's", seconds[ours], seconds[other], "s", "at most 0.5")

        packages, imports = {}, {ours: [], other: []}
        for image in (ours, other):
            packages[image] = set(output_of(engine, image, "sh", "-c", LIST_PACKAGES).lower().splitlines())
        for image in [ours, other] * IMPORT_ROUNDS:
            imports[image].append(float(output_of(engine, image, "python3", "-c", TIME_IMPORTS).split()[-1]))

    report("Our imports / the other's", median(imports[ours]), median(imports[other]), "s of CPU", "about 1")
    print(f"Packages in both: {len(packages[ours] & packages[other])}")
    print(f"Only in ours: {sorted(packages[ours] - packages[other])}")
    print(f"Only in the other: {sorted(packages[other] - packages[ours])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
