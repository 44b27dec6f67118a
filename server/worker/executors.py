"""Where cells run, and the account that they draw on. Every executor calls `run_agent` and `grade`."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import anyio

from pawbench_mcp.grading.grade import grade
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec, Places, ProgressBoard
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.spending import Admission, CallsUnderWay
from pawbench_mcp.sandbox.runtime.backends.base import USABLE_MEMORY
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.records import Run
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.episode import Episode, Progress
from pawbench_mcp.tasks.model.failure import CellError, SandboxError
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.masking import MaskedBlobs, Secrets
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Usage

MAX_SANDBOX_RETRIES = 2

T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capacity:
    machine: str
    cpus: int
    cells: int
    memory_mb: int


class Executor(Protocol):
    """Runs the two halves of a cell. When a call returns, the blobs that it made are in the worker's store."""

    async def capacity(self) -> Capacity: ...

    async def warm_up(self) -> None:
        """Get ready to call a model. This runs beside a cell, so that its first call need not wait."""
        ...

    async def run_agent(self, spec: CellSpec, places: Places) -> Episode: ...

    async def grade(
        self, task: Task, episode: Episode, judge: Model | None, tokens: Mapping[str, str], places: Places
    ) -> Grade:
        """`tokens` are the secrets of the harness that made the episode."""
        ...


@dataclass(frozen=True)
class _MaskedBoard:
    board: ProgressBoard
    secrets: Secrets

    async def publish(
        self, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
    ) -> None:
        masked_steps = {number: self.secrets.mask_model(step) for number, step in steps.items()}
        await self.board.publish(
            cell_id, self.secrets.mask_model(progress), masked_steps, has_files=has_files
        )

    async def are_files_wanted(self, cell_id: str) -> bool:
        return await self.board.are_files_wanted(cell_id)


@dataclass(frozen=True)
class LocalExecutor:
    resources: CellResources
    most_cells: int = 1

    async def capacity(self) -> Capacity:
        machine = await self.resources.sandboxes.machine()
        return Capacity("here", machine.cpus, self.most_cells, int(machine.memory_mb * USABLE_MEMORY))

    async def warm_up(self) -> None:
        await provider.warm_up()

    async def run_agent(self, spec: CellSpec, places: Places | None = None) -> Episode:
        settings = self.resources.sandboxes.settings
        secrets = Secrets(spec.harness.secrets | settings.secrets)
        # A fork or a resumed attempt starts from stored work, in which these may have been masked.
        passed = [*spec.harness.settings.pass_env, *(settings.task_variables if spec.task.container else ())]
        had = [name for name in passed if name in settings.secrets.values()]
        resources, blobs = self._for_cell(secrets, spec.task, had, places)
        episode = await self._in_a_working_sandbox(lambda: self._run_agent(spec, resources), secrets)

        if blobs.masked:
            warning = f"These secrets were masked in what is stored: {some_of(sorted(blobs.masked), 5)}."
            changes = {"masked": tuple(sorted(blobs.masked)), "warnings": (*episode.warnings, warning)}
            episode = episode.model_copy(update=changes)
        return secrets.mask_model(episode)

    async def grade(
        self,
        task: Task,
        episode: Episode,
        judge: Model | None,
        tokens: Mapping[str, str],
        places: Places | None = None,
    ) -> Grade:
        secrets = Secrets({**tokens, **self.resources.sandboxes.settings.secrets})
        resources, _ = self._for_cell(secrets, task, episode.masked, places)
        result = await self._in_a_working_sandbox(lambda: grade(task, episode, judge, resources), secrets)
        return secrets.mask_model(result)

    async def _run_agent(self, spec: CellSpec, resources: CellResources) -> Episode:
        return await run_agent(spec, resources)

    def _for_cell(
        self, secrets: Secrets, task: Task, had: Sequence[str], places: Places | None
    ) -> tuple[CellResources, MaskedBlobs]:
        """Return resources through which one cell can store and publish no secret."""
        resources = self.resources
        blobs = MaskedBlobs(resources.blobs, secrets, had, {entry.digest for entry in task.files.values()})
        board = _MaskedBoard(resources.board, secrets) if resources.board else None
        sandboxes = resources.sandboxes.with_blobs(blobs)
        return replace(resources, sandboxes=sandboxes, board=board, places=places), blobs

    async def _in_a_working_sandbox(self, step: Callable[[], Awaitable[T]], secrets: Secrets) -> T:
        """Run `step`, and retry it after a sandbox failure. There are few retries, since each may cost money."""
        retries = self.resources.retries
        failures = 0
        while True:
            try:
                return await step()
            except CellError as error:
                error.failure = secrets.mask_model(error.failure)
                error.args = (error.failure.message,)
                failures += 1
                if error.failure.stops_run or not isinstance(error, SandboxError):
                    raise
                if failures > min(retries.count, MAX_SANDBOX_RETRIES):
                    await self.resources.sandboxes.probe()  # If none can start, that stops the run.
                    raise
                logger.warning("The sandbox failed, so the step is tried again: %s", error)
            await anyio.sleep(retries.wait(failures))


class RunLedger:
    """Writes each charge through to the store, so that a worker's death forgets nothing that was paid."""

    def __init__(self, run: Run, lease: Lease) -> None:
        self.budget, self.usage = run.plan.budget, run.usage
        self._lease = lease
        self._under_way = CallsUnderWay()

    @property
    def is_spent(self) -> bool:
        return self.budget.is_spent(self.usage)

    async def admit(self, call: str, model: str, most: Usage) -> Admission:
        return self._under_way.admit(call, model, most, self.budget, self.usage)

    async def charge(self, call: str, usage: Usage) -> None:
        self.usage += usage
        self._under_way.end(call, usage)
        if usage != Usage():
            await self._lease.charge(usage)
