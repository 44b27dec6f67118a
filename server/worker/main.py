"""A worker's life: it holds the lease while the cells run, cleans up, and says how the run ended."""

import logging
import signal
from contextlib import suppress
from functools import partial

import anyio

from ...sandbox.runtime.errors import SandboxError
from ...sandbox.runtime.sandboxes import Sandboxes
from ...store.leases import Lease, LeaseLostError, is_live
from ...store.records import RunStatus
from ...store.runs import load_run
from ...tasks.common.concurrency import background
from ..core.error_messages import explain
from ..core.settings import Settings
from .scheduler import RunStoppedError, Scheduler

HEARTBEAT_SECONDS = 1


class Heartbeat:
    """Renews the lease, which also tells readers what is being prepared, and tells us of a cancellation."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._progress = ""

    def report(self, progress: str) -> None:
        self._progress = progress[:300]

    async def beat(self) -> None:
        while True:
            await self._lease.renew(self._progress)
            await anyio.sleep(HEARTBEAT_SECONDS)


async def work(lease: Lease, settings: Settings) -> None:
    run = await load_run(lease.store, lease.run_id)
    heartbeat = Heartbeat(lease)
    sandboxes = Sandboxes(
        run.plan.sandbox, settings.for_sandboxes(lease.token), lease.store.blobs, heartbeat.report
    )
    status: RunStatus = "interrupted"
    message = ""

    try:
        async with background() as tasks:
            tasks.start_soon(heartbeat.beat)
            tasks.start_soon(_stop_on_signal)
            await _clean_up(sandboxes, lease)
            status = await Scheduler(run, lease, settings, sandboxes).run()
    except LeaseLostError:
        pass
    except RunStoppedError as stop:
        message = str(stop)
    except Exception as error:
        message = explain(error) or f"The worker failed: {error!r}. See logs/{run.id}.log in the home folder."
        logging.getLogger(__name__).exception("The worker failed")

    await _clean_up(sandboxes, lease)
    with suppress(LeaseLostError):
        await lease.release(status, message)


async def _stop_on_signal() -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        raise RunStoppedError(f"The worker was stopped by {(await anext(signals)).name}.")


async def _clean_up(sandboxes: Sandboxes, lease: Lease) -> None:
    with suppress(SandboxError):  # A dead engine is reported by the first cell that needs it.
        await sandboxes.backend.clean_up(partial(is_live, lease.store))
