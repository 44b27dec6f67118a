"""Tracking what a run has spent against its budget."""

from ...sandbox.gateway.spending import Usage
from ...store.leases import Lease
from ...store.records import Run


class RunLedger:
    """Writes each charge through to the store, so that a worker's death forgets nothing that was paid."""

    def __init__(self, run: Run, lease: Lease) -> None:
        self.budget, self.usage = run.plan.budget, run.usage
        self._lease = lease

    async def charge(self, usage: Usage) -> None:
        self.usage += usage
        await self._lease.charge(usage)

    async def is_spent(self) -> bool:
        return self.budget.is_spent(self.usage)
