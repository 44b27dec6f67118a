"""The worker holds a run's lease while its cells run, cleans up, and records how the run ended."""

import logging
import signal
from contextlib import suppress
from functools import partial

import anyio

from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.worker.scheduler import RegradeStoppedError, RunStoppedError, Scheduler
from pawbench_mcp.store.leases import Lease, LeaseLostError, is_live
from pawbench_mcp.store.records import RunStatus
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.failure import SandboxError

HEARTBEAT_SECONDS = 1

logger = logging.getLogger(__name__)


class Heartbeat:
    """Renews the lease every second. Each renewal publishes the progress, and fails if the run was cancelled."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._progress = ""

    def report(self, progress: str) -> None:
        self._progress = progress[:300]

    async def beat(self) -> None:
        while True:
            await self._lease.renew(self._progress)
            await anyio.sleep(HEARTBEAT_SECONDS)


async def work(lease: Lease, settings: Settings) -> RunStatus:
    run = await load_run(lease.store, lease.run_id)
    heartbeat = Heartbeat(lease)
    sandboxes = Sandboxes(
        run.plan.sandbox, settings.for_sandboxes(lease.token), lease.store.blobs, heartbeat.report
    )
    status: RunStatus = "interrupted"
    message = ""
    plan = run.plan
    logger.info("%s: started on %s, in %s, %d at a time", run.id, run.suite, plan.sandbox, plan.concurrency)

    try:
        async with background() as tasks:
            tasks.start_soon(heartbeat.beat)
            tasks.start_soon(_stop_on_signal)
            await _clean_up(sandboxes, lease)
            status = await Scheduler(run, lease, settings, sandboxes).run()
    except LeaseLostError:
        message = "The run was cancelled, or another worker took it over."
    except RegradeStoppedError as stop:
        status, message = "cancelled", str(stop)
    except RunStoppedError as stop:
        message = str(stop)
    except Exception as error:
        message = explain(error) or f"The worker failed: {error!r}. See logs/{run.id}.log in the home folder."
        logger.exception("The worker failed")

    await _clean_up(sandboxes, lease)
    logger.info("%s: %s. %s", run.id, status, message)
    with suppress(LeaseLostError):
        await lease.release(status, message)
    return status


async def _stop_on_signal() -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        raise RunStoppedError(f"The worker was stopped by {(await anext(signals)).name}.")


async def _clean_up(sandboxes: Sandboxes, lease: Lease) -> None:
    with suppress(SandboxError):  # A dead engine is reported by the first cell that needs it.
        await sandboxes.backend.clean_up(partial(is_live, lease.store))
