"""A process that waits for another's install or build says so."""

import logging

import anyio
from filelock import FileLock

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.images import Images
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit


async def test_waiting_for_an_install_names_the_toolkit_and_then_uses_that_install(tmp_path, blobs, caplog):
    caplog.set_level(logging.INFO)
    toolkit = Toolkit(name="demo", version="2", conda=(), steps=())
    reports = []

    def finish_the_other_install(report):
        reports.append(report)
        if report:
            (tmp_path / "toolkits" / key / "bin").mkdir(parents=True)
            (tmp_path / "toolkits" / key / "bin" / "demo").touch()
            (tmp_path / "receipts" / key).touch()
            other_process.release()

    sandboxes = Sandboxes("local", SandboxSettings(cache=tmp_path), blobs, finish_the_other_install)
    machine = await sandboxes.machine()
    key = toolkit.key(f"{machine.identity} {tmp_path}", machine.platform)
    other_process = FileLock(tmp_path / "receipts" / f"{key}.lock")
    other_process.acquire()

    with anyio.fail_after(60):
        installed = await sandboxes.installed(toolkit)

    assert installed.key == key
    assert [report for report in reports if report] == [
        "Waiting for another process to finish installing demo 2"
    ]
    assert reports[-1] == ""
    assert "installing demo 2" in caplog.text


def test_a_build_reports_a_wait_only_when_it_has_to_wait(tmp_path):
    images = Images(None, SandboxSettings(cache=tmp_path))
    other_process = FileLock(tmp_path / "locks" / "shared")
    reports = []

    def finish_the_other_build(report):
        reports.append(report)
        other_process.release()

    with images.lock("shared", finish_the_other_build, "the task environment"):
        assert reports == []

    other_process.acquire(blocking=False)
    with images.lock("shared", finish_the_other_build, "the task environment"):
        assert reports == ["Waiting for another build of the task environment"]
