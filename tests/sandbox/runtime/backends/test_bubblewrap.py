"""A worker that is killed while bwrap starts leaves no process behind."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import anyio

from pawbench_mcp.sandbox.runtime.link import PYTHON_ARGUMENTS
from tests.support.marks import on

pytestmark = on("bubblewrap")

DIE_AT_THE_START = """
import os, sys, anyio
from pawbench_mcp.sandbox.runtime.backends.base import Launch, SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.bubblewrap import Bubblewrap

async def main(settings):
    settings = SandboxSettings.model_validate_json(settings)
    async with Bubblewrap(settings).launch(Launch("", "none", settings.limits)):
        os.kill(os.getpid(), 9)

anyio.run(main, sys.argv[1])
"""


@contextmanager
def paused_start(*command):
    """bwrap, stopped before it lets the sandbox's first process go on, and a handle on that process."""
    options = ["--unshare-all", "--unshare-user", "--as-pid-1", "--ro-bind", "/", "/"]
    reading, writing = os.pipe()
    options += ["--info-fd", str(writing), "--userns-block-fd", "0"]
    with subprocess.Popen(["bwrap", *options, *command], stdin=subprocess.PIPE, pass_fds=[writing]) as bwrap:
        os.close(writing)
        with open(reading) as info:  # noqa: PTH123
            first_process = os.pidfd_open(json.load(info)["child-pid"])
        try:
            yield bwrap, first_process
        finally:
            if not has_ended(first_process, 0):
                signal.pidfd_send_signal(first_process, signal.SIGKILL)
            os.close(first_process)


def has_ended(process, seconds):
    return bool(select.select([process], [], [], seconds)[0])


async def test_cleaning_up_ends_only_our_sandboxes_whose_bwrap_has_died(sandboxes):
    ours = [sys.executable, *PYTHON_ARGUMENTS]
    with (
        paused_start(*ours) as (dead_bwrap, stranded),
        paused_start(*ours) as (live_bwrap, starting),
        paused_start("true") as (foreign_bwrap, foreign),
    ):
        for bwrap in (dead_bwrap, foreign_bwrap):
            bwrap.kill()
            bwrap.wait()
        await sandboxes.backend.clean_up(None)

        assert has_ended(stranded, 30)
        assert not has_ended(starting, 0.1)
        assert not has_ended(foreign, 0)
        assert live_bwrap.poll() is None


async def test_bwrap_finishes_its_start_after_its_worker_has_died(sandboxes, tmp_path):
    outcome = tmp_path / "outcome"
    late = tmp_path / "late" / "bwrap"
    late.parent.mkdir()
    late.write_text(
        f'#!/bin/sh\ncat >/dev/null\nbwrap "$@" >/dev/null 2>&1\necho $? >{outcome}.new\nmv {outcome}.new {outcome}\n'
    )
    late.chmod(0o755)

    command = [sys.executable, "-c", DIE_AT_THE_START, sandboxes.settings.model_dump_json()]
    worker = await anyio.run_process(command, env={"PATH": str(late.parent)}, check=False)
    assert worker.returncode == -signal.SIGKILL, worker.stderr

    with anyio.fail_after(30):
        while not outcome.exists():
            await anyio.sleep(0.05)
    assert int(outcome.read_text()) != 128 + signal.SIGPIPE
