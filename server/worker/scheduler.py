"""Working through a run's cells, several at a time."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib import import_module

from anyio import Lock, sleep, to_thread

from ...sandbox.episode.records import CellResources, CellSpec, Episode
from ...sandbox.gateway.models import Model
from ...sandbox.gateway.spending import BudgetSpentError
from ...sandbox.runtime.errors import CellError, Failure
from ...sandbox.runtime.sandboxes import Sandboxes
from ...store.cells import load_episode
from ...store.leases import ConcurrencyLimits, Lease, LeaseLostError
from ...store.records import NO_MODEL, Cell, Run, RunStatus
from ...store.suites import load_task
from ...tasks.common.concurrency import together
from ...tasks.model import Task
from ..core.error_messages import explain
from ..core.models import find_judge, find_model
from ..core.settings import Settings
from .attempt import run_attempt
from .executors import Executor, LocalExecutor
from .ledger import RunLedger

CLAIM_POLL_SECONDS = 0.2


class RunStoppedError(Exception):
    """No cell could succeed until the user does something."""


class Scheduler:
    def __init__(self, run: Run, lease: Lease, settings: Settings, sandboxes: Sandboxes) -> None:
        self._run, self._lease, self._settings = run, lease, settings
        self._ledger = RunLedger(run, lease)
        self._resources = CellResources(sandboxes, self._ledger, settings.retries)
        self._claiming = Lock()
        self._is_over_budget = False

    async def run(self) -> RunStatus:
        cells_by_model = {
            name: model.max_concurrency
            for name, model in self._settings.models.items()
            if model.max_concurrency
        }
        async with self._executor() as executor:
            capacity = await executor.capacity()
            limits = ConcurrencyLimits(capacity.machine, capacity.cells, capacity.memory_mb, cells_by_model)
            async with together() as lanes:
                for _ in range(self._run.plan.concurrency):
                    lanes.start_soon(self._lane, executor, limits)
        return "over_budget" if self._is_over_budget else "finished"

    @asynccontextmanager
    async def _executor(self) -> AsyncGenerator[Executor]:
        """The caller's own work is graded here, where its sandbox is."""
        if not self._settings.ray_address or self._run.plan.kind != "run":
            yield LocalExecutor(self._resources, self._settings.max_concurrency)
            return

        await to_thread.run_sync(import_module, "ray")  # It takes seconds, and the heart must go on beating.
        from .ray_executor import on_ray

        async with on_ray(
            self._settings, self._run.plan.sandbox, self._lease.store.blobs, self._ledger
        ) as executor:
            yield executor

    async def _lane(self, executor: Executor, limits: ConcurrencyLimits) -> None:
        while cell := await self._claim(limits):
            try:
                failure = await self._run_cell(executor, cell)
            except BudgetSpentError:
                self._is_over_budget = True
                return
            except Exception as error:
                if not (failure := _cells_own(error)):
                    raise
                await self._lease.save_failure(cell.cell_id, failure)

            if failure and failure.stops_run:
                raise RunStoppedError(failure.message)

    async def _claim(self, limits: ConcurrencyLimits) -> Cell | None:
        async with self._claiming:
            while await self._lease.has_queued_cells():
                if await self._ledger.is_spent():
                    self._is_over_budget = True
                    return None
                if cell := await self._lease.claim(limits):
                    return cell
                await sleep(CLAIM_POLL_SECONDS)
        return None

    async def _run_cell(self, executor: Executor, cell: Cell) -> Failure | None:
        """The episode is stored before grading starts, so an agent that has finished is never run again."""
        task = await load_task(self._lease.store, cell.task_hash)
        episode = await load_episode(self._lease.store, cell.cell_id)
        if not (episode and episode.is_gradable):
            episode = await self._run_agent(executor, cell, task)
            await self._lease.save_episode(cell.cell_id, episode)

        if episode.is_cut_by_run_budget:
            raise BudgetSpentError("run")
        if episode.failure:
            await self._lease.save_failure(cell.cell_id, episode.failure)
            return episode.failure

        grade = await executor.grade(task, episode, self._judge_of(task))
        await self._lease.save_grade(cell.cell_id, grade)
        return grade.error

    async def _run_agent(self, executor: Executor, cell: Cell, task: Task) -> Episode:
        plan = self._run.plan
        is_attempt = plan.kind == "attempt"
        spec = CellSpec(
            task=task,
            harness=plan.harnesses[cell.harness],
            model=None if is_attempt or cell.model == NO_MODEL else find_model(cell.model, self._settings),
            seconds=task.timeout_seconds * plan.timeout_multiplier,
            budget=plan.cell_budget,
            judge=self._judge_of(task) if task.has_shared_verifier else None,
        )
        if is_attempt:
            return await run_attempt(self._lease.store, self._run, cell, spec, self._resources)
        return await executor.run_agent(spec)

    def _judge_of(self, task: Task) -> Model | None:
        name = self._run.plan.judge
        return find_judge(name, self._settings) if name and task.takes_judge else None


def _cells_own(error: Exception) -> Failure | None:
    """None for what ends the worker, such as a full disk. A fault of ours in one cell must not hold up the rest."""
    if isinstance(error, CellError):
        return error.failure
    if isinstance(error, LeaseLostError) or explain(error):
        return None

    logging.getLogger(__name__).error("A cell failed", exc_info=error)
    message = (
        f"An unexpected {type(error).__name__}. The worker's log, in the home folder's logs/, has the rest."
    )
    return Failure(kind="sandbox", message=message)
