"""What a caller asks to run, and the draft of the run that is planned from it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.api.operation import Dollars, SliceText, SuiteName, Wait
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.model.options import CellOptions, Count, StepLimit, Unset
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.model.usage import Budget

Only = Literal["failed", "errored"]
Until = Literal["settled"]
Multiplier = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_HARNESS_NAMES = (
    "builtin (default), qwenpaw, openclaw, hermes, claude-code, codex, gemini-cli, opencode, qwen-code, pi, "
    "codebuddy, oracle, noop, or the user's own; each as name[@version][+variant]"
)


class RunRequest(CellOptions):
    """The arguments of the `start_run` tool and the flags of the `run` command. A new one goes at the end.

    One that is left out comes from the run in `like`, or else from the settings.
    """

    suite: SuiteName = ""
    slice: SliceText = ""
    tasks: list[str] | Unset = None
    models: Annotated[
        list[str] | Unset, Field(description="LiteLLM names or aliases. Default: PAWBENCH_MODEL")
    ] = None
    harnesses: Annotated[list[str] | Unset, Field(description=_HARNESS_NAMES)] = None
    judge: Annotated[str, Field(description="A model. Default: JUDGE_MODEL")] = ""
    repeats: Count | Unset = None
    concurrency: Count | Unset = None
    timeout_multiplier: Multiplier | Unset = None
    max_cost_usd: Dollars = None
    max_tokens: Count | Unset = None
    max_cell_cost_usd: Dollars = None
    max_cell_tokens: Count | Unset = None
    label: str = ""
    like: Annotated[str, Field(description="A run to copy; the other arguments narrow or override it")] = ""
    only: Annotated[Only | Unset, Field(description="With like: just those cells")] = None
    dry_run: Annotated[
        bool, Field(description="Show the cells, installs and estimate, and start nothing")
    ] = False
    wait_seconds: Wait = 0
    max_steps: StepLimit = None  # Inherited, and named here only for its place in the client's method.
    user_model: Annotated[str, Field(description="Plays a task's user. Default: the judge")] = ""
    sample: Annotated[Count | Unset, Field(description="Run this many tasks, stratified")] = None
    seed: int = 0
    until: Annotated[Until | Unset, Field(description="Stop once two sides are clear, or race up to 12")] = (
        None
    )
    chosen_from: Annotated[str, Field(description="The run whose results chose these tasks")] = ""

    @property
    def budget(self) -> Budget:
        return Budget(usd=self.max_cost_usd, tokens=self.max_tokens)

    @property
    def cell_budget(self) -> Budget:
        return Budget(usd=self.max_cell_cost_usd, tokens=self.max_cell_tokens)


@dataclass(frozen=True)
class Draft:
    """A run that has been planned but not stored."""

    suite: Suite
    plan: Plan
    tasks: list[Task]
    cells: list[PlannedCell]
    sandboxes: Sandboxes
    notes: tuple[str, ...] = ()
    """What has changed since the run that it copies."""
