"""`python -m pawbench_mcp.server.worker RUN_ID LEASE [SOCKET]`, as the server starts it.

SOCKET is the descriptor on which the worker may ask for further runs.
"""

import os
import sys
from socket import socket

from pawbench_mcp.tasks.common.start_up import collector_paused

with collector_paused():
    import anyio
    from anyio import to_thread

    from pawbench_mcp.server.core.reusable_workers import wait_for_run
    from pawbench_mcp.server.core.settings import Settings, load_settings
    from pawbench_mcp.server.worker.log import log_to_stderr
    from pawbench_mcp.server.worker.main import work
    from pawbench_mcp.store.database import open_store
    from pawbench_mcp.store.leases import Lease
    from pawbench_mcp.store.records import RunStatus
    from pawbench_mcp.tasks.model.masking import Secrets


async def main(run_id: str, token: str, descriptor: str = "") -> None:
    status = await work_on(run_id, token, load_settings(os.environ))
    if not descriptor:
        return

    connection = socket(fileno=int(descriptor))
    # A run that did not finish may have left threads behind, so the worker takes no other after it.
    while status == "finished" and (following := await to_thread.run_sync(wait_for_run, connection)):
        run_id, token = following
        settings = load_settings(os.environ)
        with settings.log_of(run_id).open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        status = await work_on(run_id, token, settings)


async def work_on(run_id: str, token: str, settings: Settings) -> RunStatus:
    log_to_stderr(Secrets(settings.secrets))
    async with open_store(settings.home) as store:
        return await work(Lease(store, run_id, token, settings.lease_seconds), settings)


anyio.run(lambda: main(*sys.argv[1:]))

# A thread may be waiting on a build that was abandoned, and would keep the process alive.
sys.stderr.flush()
os._exit(0)
