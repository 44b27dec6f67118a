"""A cell's places at the models that have a `max_concurrency`.

A cell takes all the places that it needs at once, and holds none while it waits. So no two cells wait for each other.
"""

import logging
from collections.abc import Mapping

import anyio

from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError
from pawbench_mcp.server.worker.executors import RunLedger
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.tasks.model.llm import Model

POLL_SECONDS = 0.2
"""Only a place that another worker frees is found by polling."""

logger = logging.getLogger(__name__)


class CellPlaces:
    def __init__(
        self,
        lease: Lease,
        ledger: RunLedger,
        freed: anyio.Condition,
        cell_id: str,
        aliases: Mapping[str, Model],
    ) -> None:
        """`aliases` are those that the cell may call. The cells of a worker share `freed`."""
        self._lease, self._ledger, self._freed = lease, ledger, freed
        self._cell_id, self._aliases = cell_id, aliases
        self._asked: dict[str, int] = {}
        self._held: dict[str, int] = {}
        self._taking = anyio.Lock()

    def has(self, *models: Model | None) -> bool:
        return self._limits_of(models).keys() <= self._held.keys()

    async def take(self, *models: Model | None) -> None:
        async with self._taking:  # A harness may make several calls at once.
            if self.has(*models):
                return
            limits = self._limits_of(models)
            if limits != self._asked:
                await self.leave()
                self._asked = limits

            if not await self._lease.take_places(self._cell_id, limits):
                await self._wait_for(limits)
            self._held = limits

    async def leave(self) -> None:
        if not self._asked:
            return
        self._asked, self._held = {}, {}
        with anyio.CancelScope(shield=True):
            await self._lease.leave_places(self._cell_id)
            async with self._freed:
                self._freed.notify_all()

    async def _wait_for(self, limits: Mapping[str, int]) -> None:
        logger.info("Waiting for a place at %s", " and ".join(limits))
        started = anyio.current_time()
        while not await self._lease.take_places(self._cell_id, limits):
            if self._ledger.is_spent:
                raise BudgetSpentError("run")
            with anyio.move_on_after(POLL_SECONDS):
                async with self._freed:
                    await self._freed.wait()
        logger.info("Got the place after %.1f s", anyio.current_time() - started)

    def _limits_of(self, models: tuple[Model | None, ...]) -> dict[str, int]:
        limits: dict[str, int] = {}
        for name, model in self._aliases.items():
            if model.max_concurrency and model in models:
                limits[name] = model.max_concurrency
        return limits
