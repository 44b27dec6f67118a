"""`python -m pawbench_mcp.server.worker RUN_ID LEASE`, as the server starts it."""

import os
import sys

from ...tasks.common.start_up import collector_paused

with collector_paused():
    import anyio

    from ...store.database import open_store
    from ...store.leases import Lease
    from ..core.settings import load_settings
    from .main import log_to_stderr, work


async def main(run_id: str, token: str) -> None:
    settings = load_settings(os.environ)
    async with open_store(settings.home) as store:
        await work(Lease(store, run_id, token, settings.lease_seconds), settings)


log_to_stderr()
anyio.run(main, sys.argv[1], sys.argv[2])

# A thread may be waiting on a build that was abandoned, and would keep the process alive.
sys.stderr.flush()
os._exit(0)
