"""A task, its labels, and the suite that holds it."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from .errors import InputError, some_of, unknown
from .files import Entry, Tree
from .frozen import Frozen

GradingType = Literal["automated", "llm_judge", "hybrid"]

Runtime = Literal["stock", "full"]
"""`stock` is bash and Python's standard library. `full` is the task environment, built on first use."""

Checker = Literal["grade", "verifier"]
"""`grade` reads the workspace and the transcript. A `verifier` reads the apps' final state."""

APPS_COMMAND = "~/bin/apps"
"""Where an agent in a sandbox finds the apps' operations."""


class Labels(Frozen):
    """PawBench's five labels, and four more that suites are sliced by. An empty one is not stated."""

    scenario: str = ""
    capabilities: tuple[str, ...] = ()
    complexity: str = ""
    modality: str = "text"
    environment: Literal["closed", "open"] = "closed"
    source: str = ""
    grading: GradingType = "automated"
    category: str = ""
    subset: str = ""
    channels: tuple[str, ...] = ()
    subcategory: str = ""


class Weights(Frozen):
    automated: float = 0.5
    llm_judge: float = 0.5


class Apps(Frozen):
    """The simulated mail and calendar in which a task is done."""

    state: Entry
    request: str
    """The prompt, less what it says about the tools. It is what an agent with a browser is asked."""
    step_limit: int
    resolution: tuple[int, int]


class Task(Frozen):
    """Everything needed to run and grade a task. Its files are named by hash, so it travels as JSON."""

    id: str
    name: str
    stem: str
    declared_id: str
    labels: Labels
    prompt: str
    timeout_seconds: float
    runtime: Runtime = "full"
    files: Tree = {}
    missing_files: tuple[str, ...] = ()
    apps: Apps | None = None

    # What follows would give the game away, and is kept from the agent.
    answer_keys: Tree = {}
    expected_behavior: str = ""
    criteria: str = ""
    rubric: str = ""
    checker: Checker = "grade"
    checks: str = ""
    solution: str = ""
    weights: Weights = Weights()

    @cached_property
    def hash(self) -> str:
        """The task's version. Defaults are left out, so that a field added later changes no hash."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def checks_call_a_model(self) -> bool:
        return "JUDGE_BASE_URL" in self.checks

    @property
    def needs_judge(self) -> bool:
        return self.labels.grading != "automated" or self.checks_call_a_model

    @property
    def warnings(self) -> list[str]:
        if not self.missing_files:
            return []
        return [f"The suite lacks files that this task declares: {some_of(self.missing_files, 5)}."]


class Problem(Frozen):
    """Why a file did not become a task."""

    file: str
    line: int | None = None
    kind: Literal["broken", "duplicate_id", "unsupported"] = "broken"
    message: str

    def __str__(self) -> str:
        return (
            f"{self.file}, line {self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"
        )


class Suite(Frozen):
    name: str
    source: str
    version: str = ""
    tasks: tuple[Task, ...]
    problems: tuple[Problem, ...] = ()


def find_task(tasks: Sequence[Task], name: str) -> Task:
    """The task with this whole id, file stem or declared id, tried in that order and in any letter case."""
    wanted = name.strip().casefold()
    for field in ("id", "stem", "declared_id"):
        found = [task for task in tasks if getattr(task, field).casefold() == wanted]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"Several tasks are called {name!r}. Name one of: {some_of(t.id for t in found)}."
            )
    raise unknown("task", name, (task.id for task in tasks))
