"""A download through an open task's network, against one from loopback.

    python -m benchmarks.network

It needs root, since its servers are in network namespaces of its own, which have no route out.
"""

import os
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import anyio

from benchmarks.measuring import medians, report
from pawbench_mcp.sandbox.runtime.network.connecting import connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.hosts import ANY_HOST
from tests.support.internet import is_offline, offline_command, open_internet

MEGABYTES = 200
ROUNDS = 5


def curl(host):
    return [
        "curl",
        "--silent",
        "--fail",
        "--output",
        "/dev/null",
        f"http://{host}/zeros/{MEGABYTES * 1_000_000}",
    ]


async def open_sandbox(stack, sandboxes, network):
    environment = await sandboxes.environment("stock")
    sandbox = await stack.enter_async_context(sandboxes.open(environment, seconds=600, network=network))
    await stack.enter_async_context(connect_network(sandbox, InternetRouter(ANY_HOST, sandboxes.settings)))
    return sandbox


async def start_one(sandboxes, network):
    async with AsyncExitStack() as stack:
        await (await open_sandbox(stack, sandboxes, network)).run("true")


async def download(sandbox):
    assert (await sandbox.run(curl("site.example"))).exit_code == 0


async def main(folder):
    settings = load_settings({**os.environ, "PAWBENCH_HOME": str(folder)}).for_sandboxes()
    for backend in ("docker", "bubblewrap"):
        sandboxes = Sandboxes(backend, settings, BlobFolder(folder))
        async with AsyncExitStack() as stack:
            seconds = await medians(
                ROUNDS,
                loopback=partial(anyio.run_process, curl("127.0.0.1:8080")),
                relayed=partial(download, await open_sandbox(stack, sandboxes, network="filtered")),
                closed=partial(start_one, sandboxes, network="none"),
                open=partial(start_one, sandboxes, network="filtered"),
            )
        speeds = MEGABYTES / seconds["relayed"], MEGABYTES / seconds["loopback"]
        report(f"{backend} download / loopback", *speeds, "MB/s", "none")
        report(f"{backend} open sandbox / closed", seconds["open"], seconds["closed"], "s", "none")


if __name__ == "__main__":
    if not is_offline():
        os.execvp("unshare", offline_command(sys.executable, "-m", "benchmarks.network"))
    with tempfile.TemporaryDirectory() as scratch, open_internet(Path(scratch)):
        anyio.run(main, Path(scratch))
