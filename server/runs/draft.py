"""A run that has been planned but not stored."""

from dataclasses import dataclass

from ...sandbox.runtime.sandboxes import Sandboxes
from ...store.records import Plan
from ...store.runs import PlannedCell
from ...tasks.model import Suite, Task


@dataclass(frozen=True)
class Draft:
    suite: Suite
    plan: Plan
    tasks: list[Task]
    cells: list[PlannedCell]
    sandboxes: Sandboxes
