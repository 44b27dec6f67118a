"""A run that has been planned but not stored."""

from dataclasses import dataclass

from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.model.task import Suite, Task


@dataclass(frozen=True)
class Draft:
    suite: Suite
    plan: Plan
    tasks: list[Task]
    cells: list[PlannedCell]
    sandboxes: Sandboxes
