"""A task, with its kind, its turns and its labels, and the suite that holds it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import Field

from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.container import Container, Plugin, Solution, TaskStep, Tests
from pawbench_mcp.tasks.model.files import Entry, Tree
from pawbench_mcp.tasks.model.skills import SkillCase
from pawbench_mcp.tasks.model.unmet_needs import unmet_needs
from pawbench_mcp.tasks.model.web import Web

MAX_SIMULATED_TURNS = 16

APPS_COMMAND = "~/bin/apps"
"""Where an agent in a sandbox finds the apps' operations."""

APPS_ORIGIN = "http://apps.test"
"""Where a browser finds the apps' pages."""

STEP_LIMIT = 100
RESOLUTION = (1280, 800)
"""The actions and the screen of an agent with a browser, unless its task sets others."""

GradingType = Literal["automated", "llm_judge", "hybrid"]

Runtime = Literal["stock", "full"]
"""`stock` is bash and Python's standard library. `full` is the task environment, built on first use."""

Checker = Literal["grade", "tests", "verifier", "reward", "probe", "graders", "trigger"]
"""`grade` reads the workspace and the transcript, `tests` runs a repository's own, `verifier` reads the apps' final
state, `reward` what Harbor's tests wrote, and `probe` what the script that played the model saw. `graders` and
`trigger` are for a skill's evals."""

_TEST_FILE = re.compile(
    r"""(^|/) ( (tests?|__tests__|specs?|testdata|__snapshots__) (/|$)
              | (test_[^/]*\.py | [^/]*_test\.\w+ | [^/]*\.(test|spec)\.[cm]?[jt]sx?) $
              | (tests?\.(py|[cm]?js) | conftest\.py) $ )""",
    re.VERBOSE,
)

_INSTRUMENTS = {"automated": "checks", "llm_judge": "judge", "hybrid": "checks and judge"}


@dataclass(frozen=True)
class TaskKind:
    """What follows from a kind of task. Other code asks `Task.kind`, and does not work these out again."""

    how_graded: str
    """What grading examines, in words that complete "This task is graded"."""
    grades_submitted_files: bool = False
    """An answer and some files are enough to grade it, so `grade_output` can."""
    has_own_image: bool = False
    """It needs Docker. Its image decides the workspace's path and first contents, and all of the container counts."""


WORKSPACE = TaskKind("on its workspace", grades_submitted_files=True)
WEB = TaskKind("on its workspace and its requests to a simulated web")
CONVERSATION = TaskKind("on a conversation of several turns")
APPS = TaskKind("on its mail and calendar")
TRIGGER = TaskKind("on whether its agent opens a skill")
CONTAINER = TaskKind("in its own container", has_own_image=True)


class FileEdit(Frozen):
    """A change that the user makes to a file, just before a turn."""

    path: str
    """Relative to the workspace, or absolute in a task that has its own container."""
    action: Literal["create", "overwrite", "append", "edit", "delete"]
    content: str = ""
    old: str = ""
    """For `edit`: the text whose first occurrence is replaced by `new`."""
    new: str = ""


class Turn(Frozen):
    """What the user says and does in one turn of a conversation."""

    message: str
    new_session: bool = False
    """Start a fresh conversation, over the files that the earlier turns left."""
    edits: tuple[FileEdit, ...] = ()
    seconds: float | None = None
    """A time limit for this turn alone. The task's limit covers all its turns."""
    solution_folder: Solution | None = None
    """The reference solution for this turn alone."""


class Persona(Frozen):
    """A user who is played by a model. The agent never sees these fields."""

    description: str
    background: dict[str, str] = {}
    """What else the user knows, by the name of its file."""
    max_turns: int = MAX_SIMULATED_TURNS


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
    is_gated: bool = Field(default=True, exclude_if=bool)
    """Whether the judge's part counts only if the checks went well."""


class Apps(Frozen):
    """The simulated mail and calendar in which a task is done."""

    state: Entry
    request: str
    """The prompt without its description of the tools. An agent with a browser gets this one."""
    step_limit: int
    resolution: tuple[int, int]


class RepositoryTests(Frozen):
    """A command that runs a project's tests, and the names of those that count. With no names, all count."""

    command: str
    files: Tree = {}
    """These take the place of all test files in the agent's workspace. If there are none, the starting ones do."""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


class WrongSolution(Frozen):
    """A plausible mistake that the task's checks must not give full marks. Only an audit runs it."""

    name: str
    script: str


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
    setup: str = ""
    """Bash that installs what the task needs. It runs once, among the task's files and with the network."""
    apps: Apps | None = None
    web: Web | None = None
    container: Container | None = None
    """The task's own container. If it has one, `runtime` is not used."""
    user: str = ""
    """Who the agent is in that container."""
    unsupported: tuple[str, ...] = ()
    """What the task needs and we lack. Such a task counts in its suite, and is never run."""
    turns: tuple[Turn, ...] = ()
    """Every turn of a conversation. The first one's message is `prompt`. Empty for a task that is only a prompt."""
    persona: Persona | None = None
    """With this, a model writes the user's messages after the first, and those in `turns` only guide it."""

    # The agent never sees the fields below, since they reveal the answer.
    answer_keys: Tree = {}
    expected_behavior: str = ""
    criteria: str = ""
    rubric: str = ""
    checker: Checker = "grade"
    checks: str = ""
    tests: Tests | None = None
    repository_tests: RepositoryTests | None = None
    solution: str = ""
    solution_folder: Solution | None = None
    weights: Weights = Weights()
    wrong_solutions: tuple[WrongSolution, ...] = ()
    steps: tuple[TaskStep, ...] = ()
    """One for each turn, in a task whose tests run after every turn. `tests` is then the last step's."""
    step_scoring: Literal["mean", "final"] = "mean"
    skill_case: SkillCase | None = None
    ignored_keys: tuple[str, ...] = ()
    """Settings of the task that have no effect here. It is run without them."""

    @cached_property
    def hash(self) -> str:
        """The task's version. Defaults are left out, so that a field added later changes no hash.

        Wrong solutions and ignored keys are left out too. They affect no episode and no grade, so they make no
        result outdated.
        """
        left_out = {"wrong_solutions", "ignored_keys"}
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @property
    def kind(self) -> TaskKind:
        if self.container:
            return CONTAINER
        if self.apps:
            return APPS
        if self.is_trigger:
            return TRIGGER
        if self.web:
            return WEB
        return CONVERSATION if self.is_conversation else WORKSPACE

    @property
    def episode_inputs(self) -> tuple[object, ...]:
        """The parts that affect an episode. A version that differs only elsewhere can grade the same episodes."""
        carried_over = None
        if self.tests:
            carried_over = (self.has_shared_verifier, self.tests.artifacts, self.tests.hooks)
        conversation = (self.turns, self.persona, self.steps)
        start = (self.prompt, self.files, self.setup, self.apps, self.web, self.container, self.user)
        if case := self.skill_case:
            start += (case.scaffold, case.scaffold_files, self.is_trigger and case.skills)
        return *start, carried_over, conversation

    @property
    def judge_inputs(self) -> tuple[object, ...]:
        """The parts that a verdict depends on. A version that differs only elsewhere can keep the same verdicts."""
        return self.rubric, self.criteria, self.expected_behavior

    @property
    def scripted_turns(self) -> tuple[Turn, ...]:
        """The turns as they are written. There is at least one."""
        return self.turns or (Turn(message=self.prompt),)

    @property
    def needs_isolation(self) -> bool:
        return bool(self.setup or self.web)

    @property
    def can_use_web(self) -> bool:
        """Whether its agent can reach the internet, or a simulated web."""
        return self.labels.environment == "open" or bool(self.web)

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.persona)

    @property
    def written_messages(self) -> str:
        """All that the user is written to say, as one text. For a task of one turn, it is the prompt."""
        return "\n\n".join(turn.message for turn in self.scripted_turns)

    @property
    def continues_a_session(self) -> bool:
        """Whether a harness has to take a further message in the same conversation."""
        return bool(self.persona) or any(not turn.new_session for turn in self.turns[1:])

    @property
    def all_tests(self) -> list[Tests]:
        """The tests of every step, or else the task's own."""
        if self.steps:
            return [step.tests for step in self.steps]
        return [self.tests] if self.tests else []

    @property
    def containers(self) -> list[Container]:
        """The agent's container, the verifiers' and their services', where the task has its own."""
        containers: list[Container] = []
        for owner in (self, *self.all_tests):
            if owner.container:
                containers += owner.container.with_services
        return containers

    @property
    def plugin(self) -> Plugin | None:
        return self.tests.plugin if self.tests else None

    @property
    def checks_call_a_model(self) -> bool:
        if self.tests:
            return any(tests.needs_judge for tests in self.all_tests)
        return "JUDGE_BASE_URL" in self.checks

    @property
    def has_checks(self) -> bool:
        has_graders = self.skill_case and self.skill_case.graders
        has_tests = self.tests or self.repository_tests
        return bool(self.checks or has_tests or self.is_probe or self.is_trigger or has_graders)

    @property
    def is_trigger(self) -> bool:
        """Whether it only asks if the agent opens a skill, and so stops as soon as that is known."""
        return self.checker == "trigger"

    @property
    def is_probe(self) -> bool:
        """Whether it is a probe of `check_harness`, in which a script plays the model. The id names the script."""
        return self.checker == "probe"

    @property
    def has_shared_verifier(self) -> bool:
        """Whether its tests inspect the agent's own container or run between steps, and so cannot be run again."""
        return bool(self.steps or (self.tests and not self.tests.container))

    @property
    def instrument(self) -> str:
        """What grades the task, in a few words."""
        if self.tests:
            return "WorkBuddy composite verifier" if self.plugin else "test.sh"
        return _INSTRUMENTS[self.labels.grading]

    @property
    def needs_judge(self) -> bool:
        return self.labels.grading != "automated" or self.checks_call_a_model

    @property
    def can_wait_for_judge(self) -> bool:
        """Whether a judge can be added later. A verifier that calls one needs it while the container runs."""
        return self.needs_judge and not self.tests

    @property
    def takes_judge(self) -> bool:
        """Whether grading is given the judge. A verifier that may call one gets it even if it can do without."""
        return self.needs_judge or any(tests.plugin or tests.judge_variables for tests in self.all_tests)

    def scaled_tests(self, agent_seconds: float | None) -> Tests | None:
        """The task's tests, with their time limit multiplied as the task's was to give `agent_seconds`."""
        if not self.tests:
            return None
        return self.tests.with_time_multiplied(self._time_multiplier(agent_seconds))

    def scaled_steps(self, agent_seconds: float | None) -> list[TaskStep]:
        """The task's steps, with their tests' time limits multiplied as in `scaled_tests`."""
        multiplier = self._time_multiplier(agent_seconds)
        return [step.with_tests(step.tests.with_time_multiplied(multiplier)) for step in self.steps]

    def _time_multiplier(self, agent_seconds: float | None) -> float:
        return max(1, (agent_seconds or 0) / self.timeout_seconds)

    def with_reward_key(self, key: str) -> "Task":
        """Return the version of this task whose score is that key of reward.json."""
        if not self.tests or self.tests.reward_key == key:
            return self
        change = {"reward_key": key}
        steps = [step.with_tests(step.tests.model_copy(update=change)) for step in self.steps]
        # `model_copy` would keep the cached hash.
        fields = {name: getattr(self, name) for name in Task.model_fields}
        return Task.model_validate(fields | {"tests": self.tests.model_copy(update=change), "steps": steps})

    @property
    def why_unsupported(self) -> str:
        needs = ", ".join(self.unsupported)
        return f"It needs what pawbench-mcp lacks: {needs}. It is listed, and never run."

    @property
    def what_is_ignored(self) -> str:
        keys = some_of(self.ignored_keys, 8)
        return f"It is run without these settings, which have no effect here: {keys}."

    @property
    def warnings(self) -> list[str]:
        if self.unsupported:
            return [self.why_unsupported]

        warnings: list[str] = []
        if self.missing_files:
            missing = some_of(self.missing_files, 5)
            warnings.append(f"The suite lacks files that this task declares: {missing}.")
        if self.ignored_keys:
            warnings.append(self.what_is_ignored)
        if not (self.kind.has_own_image or self.setup):
            warnings += unmet_needs(self.written_messages, self.files)
        return warnings


class Problem(Frozen):
    """Why a file did not become a task, or why its task cannot be run as it is written."""

    file: str
    line: int | None = None
    kind: Literal["broken", "duplicate_id", "unsupported", "ignored_key"] = "broken"
    message: str

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}, line {self.line}: {self.message}"
        return f"{self.file}: {self.message}"


class Suite(Frozen):
    name: str
    source: str
    version: str = ""
    tasks: tuple[Task, ...]
    problems: tuple[Problem, ...] = ()


def find_task(tasks: Sequence[Task], name: str) -> Task:
    """Find a task by its id, file stem or declared id, in that order and in any letter case. Raises InputError."""
    wanted = name.strip().casefold()
    for field in ("id", "stem", "declared_id"):
        found = [task for task in tasks if getattr(task, field).casefold() == wanted]
        if len(found) == 1:
            return found[0]
        if found:
            ids = some_of(task.id for task in found)
            raise InputError(f"Several tasks are called {name!r}. Name one of: {ids}.")
    raise unknown("task", name, (task.id for task in tasks))
