"""Looking at workers and sandboxes from outside."""

import os
import signal
import sqlite3
from contextlib import closing

import anyio
import docker

from pawbench_mcp.server.core.settings import load_settings


def query(home, sql):
    with closing(sqlite3.connect(home / "pawbench.db")) as store, store:
        return store.execute(sql).fetchall()


async def kill_worker(mcp, run_id, how=signal.SIGKILL):
    """Return the run once it shows as interrupted."""
    os.kill((await mcp.until(run_id, lambda run: run["worker_pid"]))["worker_pid"], how)
    return await mcp.until(run_id, lambda run: run["status"] == "interrupted")


def containers(environment):
    """Those of this home."""
    owner = load_settings(environment).for_sandboxes().owner
    with closing(docker.from_env()) as client:
        return client.api.containers(all=True, filters={"label": f"pawbench.owner={owner}"})


async def has_process(pattern):
    """Processes in bubblewrap, and in an engine on this host, are among the host's own."""
    return (await anyio.run_process(["pgrep", "-f", pattern], check=False)).returncode == 0


async def eventually(is_so):
    with anyio.fail_after(60):
        while not await is_so():
            await anyio.sleep(0.1)
