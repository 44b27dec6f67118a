"""The inputs of a cell: what is to be run, and what the machine provides for that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from pawbench_mcp.sandbox.gateway.failures import Throttle
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.spending import Ledger
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.episode import Fork, Progress
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.options import CellOptions
from pawbench_mcp.tasks.model.task import Task, Turn
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Budget


class CellSpec(CellOptions):
    """Which model and harness run which task, and with how much time and money."""

    task: Task
    harness: HarnessChoice
    model: Model | None = None
    seconds: float
    """The task's time limit, times the run's multiplier."""
    budget: Budget = Budget()
    judge: Model | None = None
    """For a verifier that runs in the agent's container, before that is removed."""
    agent_seconds: float | None = None
    """The agent's time limit, where that is not `seconds`. It leaves the verifier's limit as it is."""
    later_turns: tuple[Turn, ...] = ()
    """What the user says after the task's own turns."""
    user_model: Model | None = None
    """Plays the task's persona."""
    user_messages: tuple[str, ...] = ()
    """What the simulated user says first, because it said so in the episode that this one repeats."""
    fork: Fork | None = None
    cell_id: str = ""
    """The name under which its progress is published."""

    @property
    def calls_a_provider(self) -> bool:
        is_played = self.task.is_probe or (self.fork and self.fork.is_replay)
        return bool(self.judge or self.user_model or (self.model and not is_played))

    @property
    def time_limit(self) -> float:
        return self.agent_seconds or self.seconds


class ProgressBoard(Protocol):
    """Where the cells of a run publish what they have done so far, for others to read."""

    async def publish(
        self, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
    ) -> None:
        """`steps` holds the new and changed steps by number. `has_files` answers a request for the files."""
        ...

    async def are_files_wanted(self, cell_id: str) -> bool: ...


class Places(Protocol):
    """One cell's places at the models that take only so many cells at once. Other models need none."""

    def has(self, *models: Model | None) -> bool: ...

    async def take(self, *models: Model | None) -> None:
        """Wait for a place at all of them, and keep those in place of any others. Raises BudgetSpentError."""
        ...

    async def leave(self) -> None: ...


@dataclass(frozen=True)
class CellResources:
    """What the machine that runs a cell provides."""

    sandboxes: Sandboxes
    ledger: Ledger
    retries: Retries
    throttles: dict[tuple[str, str], Throttle] = field(default_factory=dict[tuple[str, str], Throttle])
    board: ProgressBoard | None = None
    places: Places | None = None

    def gateway(self, model: Model) -> Gateway:
        """Make a gateway with no limits of its own, as a judge or a simulated user needs."""
        take_place = partial(self.take_places, model)
        return Gateway(
            model, self.retries, self.ledger, throttle=self.throttle_for(model), take_place=take_place
        )

    async def take_places(self, *models: Model | None) -> None:
        """Wait for the places that the cell lacks. Meanwhile its sandboxes do not use up their lifetimes."""
        if self.places and not self.places.has(*models):
            async with background() as tasks:
                tasks.start_soon(self.sandboxes.keep_prolonging)
                await self.places.take(*models)

    async def leave_places(self) -> None:
        if self.places:
            await self.places.leave()

    def throttle_for(self, model: Model) -> Throttle:
        """All gateways to a model share one throttle."""
        return self.throttles.setdefault((model.model, model.base_url), Throttle())

    @property
    def blobs(self) -> Blobs:
        return self.sandboxes.blobs
