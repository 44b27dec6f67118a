"""What the benchmarks share. Each reports ratios of things measured in turn, in one run."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.support.model import KEY


@contextmanager
def scratch_environment(sandbox="auto", model=None):
    """A server's environment, with a home that is thrown away."""
    with tempfile.TemporaryDirectory(prefix="pawbench-benchmark-") as folder:
        left_out = ("JUDGE_", "PYTHONDONTWRITEBYTECODE")  # An installed package has its bytecode.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
        environment |= {"PAWBENCH_HOME": str(Path(folder, "home")), "PAWBENCH_SANDBOX": sandbox}
        yield environment | ({"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY} if model else {})


async def time_rounds(rounds, **contenders):
    """Each contender's seconds in each round. They take turns, so that the machine's moods fall on all alike."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            await contender()
            seconds[name].append(time.perf_counter() - started)
    return seconds


async def medians(rounds, **contenders):
    seconds = await time_rounds(rounds, **contenders)
    return {name: median(times) for name, times in seconds.items()}


def report(measure, above, below, unit, target):
    print(f"{measure}: {above:.4g} / {below:.4g} {unit} = {above / below:.2f} (target: {target})", flush=True)
