"""A task, its labels, and the suite that holds it."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from .common.errors import InputError, some_of, unknown
from .common.files import Entry, Tree
from .common.frozen import Frozen
from .container import Container, Plugin, Solution, Tests

GradingType = Literal["automated", "llm_judge", "hybrid"]

Runtime = Literal["stock", "full"]
"""`stock` is bash and Python's standard library. `full` is the task environment, built on first use."""

Checker = Literal["grade", "verifier", "reward"]
"""`grade` reads the workspace and the transcript, `verifier` the apps' final state, `reward` what `tests` wrote."""

APPS_COMMAND = "~/bin/apps"
"""Where an agent in a sandbox finds the apps' operations."""


class Labels(Frozen):
    """PawBench's five labels, and more that suites are sliced by. An empty one is not stated."""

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
    tags: tuple[str, ...] = ()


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
    container: Container | None = None
    """The task's own, which takes the place of `runtime`."""
    user: str = ""
    """Who the agent is in that container."""
    unsupported: tuple[str, ...] = ()
    """What the task needs and we lack. Such a task counts in its suite, and is never run."""

    # What follows would give the game away, and is kept from the agent.
    answer_keys: Tree = {}
    expected_behavior: str = ""
    criteria: str = ""
    rubric: str = ""
    checker: Checker = "grade"
    checks: str = ""
    tests: Tests | None = None
    solution: str = ""
    solution_folder: Solution | None = None
    weights: Weights = Weights()

    @cached_property
    def hash(self) -> str:
        """The task's version. Defaults are left out, so that a field added later changes no hash."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def episode_inputs(self) -> tuple[object, ...]:
        """What shapes an episode. A version that differs only in the rest can grade this one's episodes."""
        carried_over = self.tests and (self.has_shared_verifier, self.tests.artifacts, self.tests.hooks)
        return self.prompt, self.files, self.apps, self.container, self.user, carried_over

    @property
    def plugin(self) -> Plugin | None:
        return self.tests and self.tests.plugin

    @property
    def checks_call_a_model(self) -> bool:
        if self.tests:
            return bool(self.plugin and self.plugin.needs_judge)
        return "JUDGE_BASE_URL" in self.checks

    @property
    def has_checks(self) -> bool:
        return bool(self.checks or self.tests)

    @property
    def has_shared_verifier(self) -> bool:
        """Its tests inspect the agent's own container, so they cannot be run again later."""
        return bool(self.tests and not self.tests.container)

    @property
    def instrument(self) -> str:
        """What grades it, in a few words."""
        if self.tests:
            return "WorkBuddy composite verifier" if self.plugin else "test.sh"
        return {"automated": "checks", "llm_judge": "judge", "hybrid": "checks and judge"}[
            self.labels.grading
        ]

    @property
    def needs_judge(self) -> bool:
        return self.labels.grading != "automated" or self.checks_call_a_model

    @property
    def takes_judge(self) -> bool:
        """A plug-in is offered the judge even if it can do without."""
        return self.needs_judge or bool(self.plugin)

    def tests_beside(self, agent_seconds: float | None) -> Tests | None:
        """Its tests, with their time lengthened as the agent's was."""
        stretch = max(1, (agent_seconds or 0) / self.timeout_seconds)
        return self.tests and self.tests.model_copy(update={"seconds": self.tests.seconds * stretch})

    @property
    def why_unsupported(self) -> str:
        return (
            f"It needs what pawbench-mcp lacks: {', '.join(self.unsupported)}. It is listed, and never run."
        )

    @property
    def warnings(self) -> list[str]:
        if self.unsupported:
            return [self.why_unsupported]
        if not self.missing_files:
            return []
        return [f"The suite lacks files that this task declares: {some_of(self.missing_files, 5)}."]


class Problem(Frozen):
    """Why a file did not become a task, or why its task cannot be run."""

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
