"""Runs and cells as they are stored."""

from datetime import datetime
from typing import Literal

from ..sandbox.gateway.spending import Budget, Usage
from ..sandbox.harnesses.base import Ending
from ..sandbox.harnesses.choice import HarnessChoice
from ..sandbox.runtime.errors import Failure
from ..tasks.common.frozen import Frozen

RunStatus = Literal["queued", "running", "finished", "cancelled", "interrupted", "over_budget"]
CellStatus = Literal["queued", "running", "scored", "needs_judge", "error", "cancelled"]

UNDER_WAY = ("queued", "running")

NO_MODEL = "none"
"""The model of a cell whose harness needs none."""


class Plan(Frozen):
    """How a run's cells are to be run. Models are held by name, so no endpoint or key is stored."""

    kind: Literal["run", "attempt", "output", "import"] = "run"
    slice: str = ""
    suite_version: str = ""
    harnesses: dict[str, HarnessChoice] = {}
    models: tuple[str, ...] = ()
    judge: str = ""
    sandbox: str = ""
    repeats: int = 1
    concurrency: int = 1
    timeout_multiplier: float = 1
    budget: Budget = Budget()
    cell_budget: Budget = Budget()


class Run(Frozen):
    id: str
    suite: str
    label: str
    plan: Plan
    status: RunStatus
    message: str
    """What the worker is preparing, or why it stopped."""
    created_at: datetime
    usage: Usage
    worker_pid: int | None

    def is_open_attempt(self, cell: "Cell") -> bool:
        """Whether the caller is still working in this cell of the run."""
        return self.plan.kind == "attempt" and cell.status in UNDER_WAY and not cell.ended_by


class Cell(Frozen):
    cell_id: str
    run_id: str
    task: str
    task_hash: str
    model: str
    harness: str
    repeat: int
    status: CellStatus = "queued"
    ended_by: Ending | None = None
    score: float | None = None
    automated: float | None = None
    judge: float | None = None
    judge_model: str | None = None
    error: Failure | None = None
    sandbox: str | None = None
    seconds: float | None = None
    steps: int | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    agent_cost_usd: float | None = None
    cost_usd: float | None = None
    """The agent's and every judge's."""
