"""What a task brings when it has an image of its own: its containers, its tests, its steps and its solution."""

import hashlib
import shlex
from collections.abc import Sequence
from typing import Literal

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.hosts import HostRules
from pawbench_mcp.tasks.model.variables import Purpose, Templates, judge_variables, named_in

MAIN_SERVICE = "main"
"""The service in which the agent works."""

TESTS_FOLDER = "/tests"

Dependencies = dict[str, Literal["service_started", "service_healthy", "service_completed_successfully"]]
"""The services that must come first, and the state that each must have reached."""


class Build(Frozen):
    dockerfile: str
    context: Tree = {}
    arguments: Templates = {}
    target: str = ""
    seconds: float = 600


class Healthcheck(Frozen):
    command: str
    seconds: float = 120
    """How long the command has to succeed, over all tries."""

    @staticmethod
    def from_docker(test: Sequence[str]) -> "Healthcheck | None":
        """Read the `test` of an image or a compose file."""
        kind, *words = test or ["NONE"]
        if kind == "CMD":
            return Healthcheck(command=shlex.join(words))
        if kind == "CMD-SHELL":
            return Healthcheck(command=" ".join(words))
        return None


class McpServer(Frozen):
    """An MCP server that an agent is given, by its task or by a variant.

    It has a `command`, which runs in the agent's sandbox, or a `url`, which is reached from there.
    """

    name: str
    transport: Literal["stdio", "streamable-http", "sse"] = "stdio"
    command: str = ""
    """The program alone. No shell reads it."""
    args: tuple[str, ...] = ()
    url: str = ""
    headers: dict[str, str] = {}


class Container(Frozen):
    """A container, from a `build` or a ready `image`. What is left empty is as the image says."""

    build: Build | None = None
    image: str = ""
    workdir: str = ""
    user: str = ""
    env: Templates = {}
    network: bool = True
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    skills_dir: str = ""
    skills: Tree = {}
    """They go to `skills_dir` before the agent starts, for a task whose image does not hold its skills."""
    new_user: str = ""
    """An account to add if the image lacks it. It is given /workspace."""
    mcp_servers: tuple[McpServer, ...] = ()
    hosts: HostRules | None = None
    """With this, the container has no network of its own, and reaches these hosts through a proxy."""
    services: tuple["Service", ...] = ()
    """The containers that run beside this one, each after those that it depends on."""
    depends_on: Dependencies = {}
    aliases: tuple[str, ...] = ()
    """The names by which other services reach it, besides its service's name."""

    @property
    def with_services(self) -> list["Container"]:
        """This container, and then those of its services."""
        return [self, *(service.container for service in self.services)]


class Service(Frozen):
    """A container beside the agent's, such as a database. It runs its image's own command."""

    name: str
    container: Container
    files: Tree = {}
    """Copies of the task's files that the compose file mounts. Their paths are relative to `/`."""
    health_test: tuple[str, ...] = ()
    """As a compose file writes it. Without one, the image's health check applies."""
    health_seconds: float = 180
    keeps_stdin_open: bool = False


class Artifact(Frozen):
    """A file or folder that is carried over to a separate verifier, at the same absolute path."""

    path: str
    exclude: tuple[str, ...] = ()
    service: str = MAIN_SERVICE


class Hook(Frozen):
    """A command that writes state into an artifact once the agent has ended."""

    command: str
    seconds: float = 60
    user: str = ""
    service: str = MAIN_SERVICE


class Plugin(Frozen):
    """A WorkBuddy data set's own verifier. It runs outside any sandbox."""

    fingerprint: str
    """Of the data set's shared files. The user allows a plug-in by it."""
    files: Tree
    """The data set, cut down to this task."""
    task_folder: str
    needs_judge: bool = False

    @property
    def has_script_verifier(self) -> bool:
        """Whether the task counts its checks in a tests/verifier.py, as most of the Code subset's do."""
        return f"{self.task_folder}/tests/verifier.py" in self.files


def fingerprint_of(code: Tree) -> str:
    """Hash a plug-in's code. The user allows a plug-in by this value."""
    listing = repr(sorted((path, entry.digest, entry.target) for path, entry in code.items()))
    return hashlib.sha256(listing.encode()).hexdigest()[:32]


class Tests(Frozen):
    """The tests that score a task, or one of its steps, by writing a reward."""

    files: Tree = {}
    """They go to /tests. Empty if the verifier's image holds them."""
    env: Templates = {}
    user: str = ""
    seconds: float = 600
    container: Container | None = None
    """Where they run. None is the agent's own container."""
    artifacts: tuple[Artifact, ...] = ()
    hooks: tuple[Hook, ...] = ()
    plugin: Plugin | None = None
    """What runs in place of test.sh."""
    reads_variables: tuple[str, ...] = ()
    """The variables for a model that the tests' code reads, and that `env` does not declare."""
    reward_key: str = ""
    """Which number in reward.json is the score, if the suite's settings say."""
    folder: str = TESTS_FOLDER
    """Where test.sh is run from. If that is not /tests, the files go to both."""
    command: str = ""
    """What is run in that folder, in place of test.sh in the working directory."""

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys([TESTS_FOLDER, self.folder]))

    @property
    def judge_variables(self) -> dict[str, Purpose]:
        """The variables that are pointed at the run's judge. A plug-in has a route of its own."""
        return {} if self.plugin else judge_variables(self.env, self.reads_variables)

    @property
    def required_for_judge(self) -> list[str]:
        """The host's variables without which the tests cannot start, unless a judge takes their place."""
        named = named_in(self.env.get(name, "") for name in self.judge_variables)
        return [name for name, is_required in named.items() if is_required]

    @property
    def needs_judge(self) -> bool:
        """Tests that only might read a provider's key, such as a project's own, do not need one."""
        if self.plugin:
            return self.plugin.needs_judge
        return bool(self.required_for_judge) or any("JUDGE_" in name for name in self.judge_variables)

    def with_time_multiplied(self, multiplier: float) -> "Tests":
        return self.model_copy(update={"seconds": self.seconds * multiplier})


class TaskStep(Frozen):
    """One of a task's steps. Its prompt, its time limit and its solution are in the turn with the same number."""

    name: str
    tests: Tests
    files: Tree = {}
    """They go into the working directory before the step. A setup.sh among them is then run."""
    healthcheck: Healthcheck | None = None
    min_reward: dict[str, float] = {}
    """The rewards, by key, that the step must reach for the next one to begin."""
    hosts: HostRules | None = None
    """In place of the container's, if that has any."""

    def with_tests(self, tests: Tests) -> "TaskStep":
        return self.model_copy(update={"tests": tests})


class Solution(Frozen):
    """A reference solution: a folder with a solve.sh."""

    files: Tree
    """They go to /solution, for the oracle alone."""
    env: Templates = {}
    folder: str = "/solution"
    """Where the script expects its files. If that is not /solution, they go to both."""
