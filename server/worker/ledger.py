"""Tracking what a run has spent against its budget."""

from pawbench_mcp.sandbox.gateway.spending import Admission, CallsUnderWay
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import Run
from pawbench_mcp.tasks.model.usage import Usage


class RunLedger:
    """Writes each charge through to the store, so that a worker's death forgets nothing that was paid."""

    def __init__(self, run: Run, lease: Lease) -> None:
        self.budget, self.usage = run.plan.budget, run.usage
        self._lease = lease
        self._under_way = CallsUnderWay()

    @property
    def is_spent(self) -> bool:
        return self.budget.is_spent(self.usage)

    async def admit(self, call: str, model: str, most: Usage) -> Admission:
        return self._under_way.admit(call, model, most, self.budget, self.usage)

    async def charge(self, call: str, usage: Usage) -> None:
        self.usage += usage
        self._under_way.end(call, usage)
        if usage != Usage():
            await self._lease.charge(usage)
