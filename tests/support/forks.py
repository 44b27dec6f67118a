"""Start workers and commands by forking a process that has already imported the large libraries.

A new interpreter spends seconds on imports. A fork does not, and it is still a real process, with its own
environment, session and signals. macOS does not make forking safe, so there each child is a new interpreter.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

CHECKOUT = Path(__file__).parents[2]


@cache
def process_context():
    """Return the multiprocessing context. The first call starts the fork server, and waits for it."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.preload"])
    # The fork server starts with its first child. It must not see the developer's keys or a test's settings.
    with patch.dict(os.environ, {"PATH": os.environ["PATH"], "PYTHONPATH": str(CHECKOUT)}, clear=True):
        first = context.Process()
        first.start()
    first.join()
    return context


def start_module(module, arguments, environment, output):
    """Start the equivalent of `python -m module arguments`, which appends all that it prints to `output`."""
    process = process_context().Process(
        target=_run_module, args=(module, list(map(str, arguments)), dict(environment), output), daemon=True
    )
    process.start()
    return process


def _run_module(module, arguments, environment, output):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    with Path(output).open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def fork_worker(settings, run_id, lease, connection=None):
    """Stand in for `spawn_worker`. The worker takes no further run."""
    if connection:
        connection.close()
    log = settings.log_of(run_id)
    start_module("pawbench_mcp.server.worker", [run_id, lease], settings.environment, log)


def run_command(environment, *arguments):
    """Run `pawbench-mcp arguments`, and return its exit code and all that it printed."""
    with tempfile.NamedTemporaryFile() as output:
        process = start_module("pawbench_mcp.server", arguments, environment, output.name)
        process.join()
        return process.exitcode, output.read().decode()
