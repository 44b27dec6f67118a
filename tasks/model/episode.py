"""An episode: what an agent did in one cell, what it left, and the conditions under which it worked."""

import hashlib
import json
from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import (
    Blobs,
    Entry,
    FileRef,
    TraceRef,
    Tree,
    TreeRef,
    file_entry,
    read_bytes,
)
from pawbench_mcp.tasks.model.skills import SkillUse
from pawbench_mcp.tasks.model.trace import Thread
from pawbench_mcp.tasks.model.usage import Budget, Usage

RESULTS_FOLDER = "/logs/verifier"
OUTPUT_FILE = "test-stdout.txt"

LIVE_APPS, LIVE_WEB = "/apps", "/web"
"""The keys of the apps' state and the web requests in an open attempt's saved workspace. Files' paths are relative."""

Ending = Literal[
    "finished",
    "timeout",
    "step_limit",
    "budget",
    "disk_limit",
    "context_limit",
    "prompt_too_long",
    "harness_crash",
    "outcome_known",
]

WayIn = Literal["tools", "browser"]


class Limits(Frozen):
    """The `[limits]` table of `config.toml`. Each default is well above what PawBench's tasks need."""

    memory_mb: PositiveInt = 4096
    cpus: PositiveFloat | None = None
    processes: PositiveInt = 2048
    file_mb: PositiveInt = 1024
    disk_mb: PositiveInt = 4096
    output_kb: PositiveInt = 1024
    snapshot_mb: PositiveInt = 512
    snapshot_files: PositiveInt = 50_000
    check_seconds: PositiveInt = 600


Outcome = Literal["passed", "failed", "measured", "not_probed"]


class Observation(Frozen):
    """What a probe saw of one of a harness's behaviours."""

    check: str
    outcome: Outcome
    detail: str
    value: int | None = None


class EpisodeEnvironment(Frozen):
    """The conditions under which the agent worked."""

    task_hash: str
    sandbox: str = ""
    image: str = ""
    network: bool = False
    harness_version: str = ""
    harness_packages: FileRef = ""
    """The list of the packages in the harness's installation. Each line has a name, a space and the version."""
    model: str = ""
    timeout_seconds: float | None = None
    task_seconds: float | None = None
    """The task's own limit, given only if the agent had another. The verifier's limit follows from it."""
    limits: Limits | None = None
    way_in: WayIn | None = None
    """How the agent reached the apps, if the task has them."""
    browser: str = ""
    workspace: str = "/workspace"
    user: str = ""
    shared_verifier: bool = False
    """The tests ran in the agent's own container, which the agent could change at will."""


class Verification(Frozen):
    """What one run of a task's tests left."""

    results: Tree = {}
    """The files in `RESULTS_FOLDER`, including what the tests printed."""
    fault: str = ""
    """Why the verifier failed. If this is set, any reward among the results is ignored."""
    judge_model: str | None = None
    """Set if the verifier called the judge."""
    usage: Usage = Usage()
    is_out_of_memory: bool = False
    """Whether a process was killed for lack of memory while the tests ran."""
    warnings: tuple[str, ...] = ()
    lacked_judge: bool = False
    """The tests read the variables for a model, and nothing was behind them."""
    steps: tuple["Verification", ...] = ()
    """In a task with steps, one for each step whose tests were run. They hold the results."""
    has_failed_set_up: bool = False
    """Only in stored episodes. The step after those could not be set up."""


class Fork(Frozen):
    """Where a cell takes up the trace of an earlier one."""

    cell_id: str
    """The origin."""
    trace: TraceRef
    ended_by: Ending | None = None
    step: int | None = None
    """The first step that the model generates anew. None makes it a replay, which never calls the model."""
    hint: str = ""
    user_messages: tuple[str, ...] = ()
    """What a simulated user said after the task's prompt, and before that step."""
    origin_seconds: float | None = None
    """All the time that the origin used."""
    spent: Usage = Usage()
    """What the origin had spent before that step."""

    def left_of(self, budget: Budget) -> Budget:
        return Budget(
            usd=None if budget.usd is None else budget.usd - self.spent.priced_usd,
            tokens=None if budget.tokens is None else budget.tokens - self.spent.tokens,
        )

    @property
    def is_replay(self) -> bool:
        return self.step is None

    @property
    def summary(self) -> str:
        """A few words that differ between any two forks that are not repeats of each other."""
        if self.is_replay:
            return f"replay of {self.cell_id}"
        hint = f" with hint {hashlib.sha256(self.hint.encode()).hexdigest()[:8]}" if self.hint else ""
        return f"{self.cell_id} from step {self.step}{hint}"


class ResultDifference(Frozen):
    """A tool result that is not as it was in the origin. The excerpts start shortly before the difference."""

    step: int
    origin_step: int
    recorded: str
    now: str


class ForkReport(Frozen):
    """How closely a fork followed its origin."""

    origin: str
    step: int | None = None
    replies_served: int = 0
    first_difference: ResultDifference | None = None
    """Among the results of recorded calls. If there is none, the harness most likely rebuilt the same state."""


class WebRequest(Frozen):
    """A request to a task's simulated web."""

    method: str
    url: str
    status: int = 0
    """It is 0 if the client left before the answer."""
    body: str = ""


def save_web_requests(blobs: Blobs, requests: Sequence[WebRequest]) -> Entry:
    fields = [request.model_dump() for request in requests]
    return file_entry(blobs, json.dumps(fields, indent=1, ensure_ascii=False).encode(errors="replace"))


def read_web_requests(blobs: Blobs, saved: Entry | None) -> list[WebRequest]:
    return list(map(WebRequest.model_validate, json.loads(read_bytes(blobs, saved.digest)))) if saved else []


class Episode(Frozen):
    """All that grading needs, so that a cell can be graded again without its agent. Files are named by blob."""

    ended_by: Ending | None
    staged: TreeRef
    workspace: TreeRef
    trace: TraceRef
    logs: TreeRef = ""
    apps: Tree = {}
    """The apps' final state, and how it differs from the task's."""
    web_requests: Entry | None = None
    """In a task with a simulated web. `read_web_requests` reads them."""
    verification: Verification | None = None
    """What a shared verifier left."""
    artifacts: Tree = {}
    """What a separate verifier is given."""
    setting: EpisodeEnvironment
    seconds: float = 0
    startup_seconds: float = 0
    """How long the harness took to make its first model call. `seconds` and the time limit start after that."""
    steps: int = 0
    """How many tool calls the agent made."""
    usage: Usage = Usage()
    warnings: tuple[str, ...] = ()
    failure: Failure | None = None
    """A failure that was not the agent's fault. Such an episode is never graded."""
    is_cut_by_run_budget: bool = False
    saw_grading: bool = False
    """The agent had the reference solution, or had asked to see how the task is graded."""
    user_usage: Usage = Usage()
    """The simulated user's. It is no part of `usage`."""
    user_messages: tuple[str, ...] = ()
    """What the simulated user said after the task's prompt."""
    fork: ForkReport | None = None
    masked: tuple[str, ...] = ()
    """The names of the secrets that were masked in its files. Grading puts those back."""
    observations: tuple[Observation, ...] = ()
    """Only a probe has them."""
    skills: tuple[SkillUse, ...] | None = None
    """Each skill that the agent could have opened. It is None if its calls to a model were not watched."""

    @property
    def is_gradable(self) -> bool:
        return not (self.failure or self.is_cut_by_run_budget)

    @property
    def can_be_regraded(self) -> bool:
        return self.is_gradable and not self.setting.shared_verifier


class Progress(Frozen):
    """An episode that is still running. Its steps are published apart, one by one, so that each is stored once."""

    threads: tuple[Thread, ...] = ()
    trace_length: int = 0
    steps: int = 0
    """How many tool calls the agent has made."""
    usage: Usage = Usage()
    seconds: float = 0
    activity: str = ""
    active_at: float = 0
    """When the trace last grew, as a Unix time."""
    staged: TreeRef = ""
    workspace: TreeRef = ""
    """The files as they were when a reader last asked for them."""
    workspace_step: int = 0
    """How long the trace was then. It is 0 if they have not been saved."""
    workspace_path: str = "/workspace"
    saw_grading: bool = False

    @property
    def missing_changes(self) -> str:
        """Say why a stopped agent's latest changes to the files are unknown, or return "" if they are known."""
        if self.workspace_step >= self.trace_length:
            return ""
        if not self.workspace_step:
            return "The agent was stopped before its files were saved, so its changes are unknown."
        return f"The files were last saved at step {self.workspace_step}, so any later changes are missing."
