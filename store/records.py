"""Runs and cells as they are stored."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Ending, Fork
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import FileVersion
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.options import CellOptions
from pawbench_mcp.tasks.model.usage import Budget, Usage
from pawbench_mcp.tasks.slices import split_of

RunStatus = Literal["queued", "running", "finished", "cancelled", "interrupted", "over_budget"]
CellStatus = Literal["queued", "running", "scored", "needs_judge", "error", "cancelled"]

UNDER_WAY = ("queued", "running")

NO_MODEL = "none"
"""The model of a cell whose harness needs none."""


@dataclass(frozen=True)
class RunTraits:
    """What a kind of run does. Other code asks these questions, and does not compare kinds."""

    runs_harnesses: bool = False
    """Its agents are harnesses that call the named models. Such a run can be copied, and can use Ray."""
    is_callers_work: bool = False
    """It has one cell, in which the caller is the agent."""
    is_interactive: bool = False
    """The caller sends commands to a live sandbox."""
    has_traces: bool = True
    is_ranked: bool = True
    """Leaderboards include it even when it is not named."""
    has_scores: bool = True
    """False for the probes of a harness check, which measure no work. They are left out even when they are named."""


RunKind = Literal["run", "attempt", "output", "import", "fork", "job", "check"]
_TRAITS: dict[RunKind, RunTraits] = {
    "run": RunTraits(runs_harnesses=True),
    "attempt": RunTraits(is_callers_work=True, is_interactive=True),
    "output": RunTraits(is_callers_work=True, is_ranked=False),
    "import": RunTraits(has_traces=False),
    "fork": RunTraits(runs_harnesses=True, is_ranked=False),
    "job": RunTraits(),
    "check": RunTraits(is_ranked=False, has_scores=False),
}


class Sides(Frozen):
    """The pairs of a model and a harness that a run compares. With more than two, it is a race."""

    baseline: tuple[str, str]
    candidate: tuple[str, str]
    rivals: tuple[tuple[str, str], ...] = ()
    """A race's other candidates."""

    @property
    def candidates(self) -> list[tuple[str, str]]:
        return [self.candidate, *self.rivals]


class Round(Frozen):
    """A round of a race that has been decided."""

    task_count: int
    dropped: tuple[tuple[str, str], ...]


class Look(Frozen):
    """A change that is run on a study's test tasks. All of this is settled before the run starts."""

    pair: tuple[str, str]
    number: int
    """How many looks the study has had, with all of this run's."""
    weight: int = 1
    """What it adds to that number: one for each subset, or 0 if it only gives more cells to what was tried before."""
    not_held_out: tuple[str, ...] = ()
    """The test tasks that were read before the change was written, or whose answers it holds."""
    follows_search: bool = False
    """The study had tried changes before, so the dev tasks may have chosen this one."""

    def is_held_out(self, task: str) -> bool:
        return split_of(task) == "test" and task not in self.not_held_out

    def is_fair(self, task: str) -> bool:
        """Tell whether a gain on this task is evidence for the change."""
        return self.is_held_out(task) or (split_of(task) == "dev" and not self.follows_search)


class EarlierJudge(Frozen):
    name: str
    replaced_at: float


class Plan(CellOptions):
    """How a run's cells are to be run. Models are held by name, so no key is stored."""

    kind: RunKind = "run"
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
    agent_seconds: float | None = None
    """The agent's time limit, where that is not the task's. An attempt has one."""
    trial: int = 0
    """The number of the latest trial, which is a regrade whose grades do not count."""
    trial_judge: str = ""
    user_model: str = ""
    """Plays the user in tasks that have a persona. It is empty if the suite has none."""
    fork: Fork | None = None
    control: str = ""
    """The run that forks the same cell with no change, if one was started with this one."""
    expected_cell_seconds: float | None = None
    """From earlier runs, for an estimate of the time left."""
    sides: Sides | None = None
    """For a run that stops once its comparison is settled."""
    settled: str = ""
    """Why such a run stopped early, if it did."""
    rounds: tuple[Round, ...] = ()
    looks: tuple[Look, ...] | None = None
    """None in a run that was made before looks were counted, or by another program."""
    fills_gaps_of: str = ""
    """The run whose errors it reruns with the same settings. That is no new look."""
    answers: dict[str, tuple[str, ...]] = {}
    """By a harness's label, the tasks whose answers its variants hold."""
    chosen_from: str = ""
    """The run whose results chose this one's tasks. Such tasks were picked for failing, so they improve by chance."""
    from_bundle: bool = False
    """It was run in another home folder. Here it can be read, reviewed and regraded, but its agents never run."""
    earlier_judge: EarlierJudge | None = None
    """During a regrade. It is the run's judge again if the regrade is given up before any verdict."""
    imported_from: tuple[FileVersion, ...] = ()
    """The versions of the run file or the submission that the run has taken results from, oldest first."""

    @property
    def traits(self) -> RunTraits:
        if self.from_bundle:
            return replace(_TRAITS[self.kind], runs_harnesses=False, is_interactive=False)
        return _TRAITS[self.kind]

    @property
    def is_imported(self) -> bool:
        return self.from_bundle or self.kind in ("import", "job")

    @property
    def is_race(self) -> bool:
        return bool(self.sides and self.sides.rivals)

    @property
    def finalists(self) -> list[tuple[str, str]]:
        """The candidates that no round has dropped."""
        dropped = {pair for decided in self.rounds for pair in decided.dropped}
        return [pair for pair in self.sides.candidates if pair not in dropped] if self.sides else []

    def look_of(self, pair: tuple[str, str]) -> Look | None:
        return next((look for look in self.looks or () if look.pair == pair), None)

    def settings_as_arguments(self) -> dict[str, Any]:
        """Return the judge and the limits as arguments for `start_run`. Those that were not set are left out."""
        settings = {
            "judge": self.judge,
            "user_model": self.user_model,
            **self.given_options(),
            "max_cost_usd": self.budget.usd,
            "max_tokens": self.budget.tokens,
            "max_cell_cost_usd": self.cell_budget.usd,
            "max_cell_tokens": self.cell_budget.tokens,
            "timeout_multiplier": None if self.timeout_multiplier == 1 else self.timeout_multiplier,
        }
        return {name: value for name, value in settings.items() if value}

    @property
    def is_replay(self) -> bool:
        return bool(self.fork and self.fork.is_replay)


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
    is_readable: bool = True
    """False if the stored plan is damaged. Such a run can only be listed and deleted."""

    def require_readable(self) -> None:
        if not self.is_readable:
            raise InputError(f"{self.id} cannot be used. {self.message}")

    def require_scores(self) -> None:
        if not self.plan.traits.has_scores:
            raise InputError(
                f"{self.id} is a harness check, which has no task results. check_harness(run_id='{self.id}') shows it."
            )

    def is_open_attempt(self, cell: "Cell") -> bool:
        """Whether the caller is still working in this cell of the run."""
        return self.plan.traits.is_interactive and cell.status in UNDER_WAY and not cell.ended_by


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
    """The agent's, the simulated user's and every judge's."""
    user_cost_usd: float | None = 0
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's prompt cache. None if it was not recorded."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was spent on reasoning."""
    estimated_calls: int = 0
    """The agent's calls whose tokens were estimated, because the provider did not count them."""
    configuration_id: str | None = None
    overridden: bool = False
    """A reviewer set the score."""
    self_judged: bool = False
    """A caller did the work, and a caller gave the judge's part."""
    is_retry: bool = False
    """The caller submitted this work after feedback on the same task."""
