"""Many threads may read suites at once, as they do when a server's first calls arrive together."""

import gc
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from pawbench_mcp.tasks.formats.reading import check_syntax


class YieldsWhenCollected:
    """Garbage whose finaliser lets another thread run, as closing a file or a socket does."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.0001)


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    gc.collect()


def test_threads_check_syntax_at_once_and_leave_the_warning_filters_alone(frequent_thread_switches):
    code = "def grade():\n" + "    scores = [{'a': (1, 2)} for _ in range(3)]\n" * 100
    filters = list(warnings.filters)

    def check(depth):
        if depth:  # The race shows only when threads parse at different stack depths.
            return check(depth - 1)
        YieldsWhenCollected()
        return check_syntax(code, "Not valid")

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(check, range(50)))

    assert warnings.filters == filters
