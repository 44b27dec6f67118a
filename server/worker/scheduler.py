"""The scheduler claims a run's cells and runs several of them at a time."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib import import_module

from anyio import Condition, Lock, sleep, to_thread

from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.probes import probe_model
from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.server.core.models import describe_model, find_judge, find_model
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.worker.attempt import AttemptExecutor
from pawbench_mcp.server.worker.configuring import record_configurations
from pawbench_mcp.server.worker.early_stop import FailureStreaks, SequentialTest
from pawbench_mcp.server.worker.executors import Executor, LocalExecutor, RunLedger
from pawbench_mcp.server.worker.log import logging_for_cell
from pawbench_mcp.server.worker.places import CellPlaces
from pawbench_mcp.store.cells import (
    count_earlier_failures,
    is_queued_for_trial,
    is_regrading_scores,
    load_cells,
    load_episode,
)
from pawbench_mcp.store.leases import ConcurrencyLimits, Lease, LeaseLostError
from pawbench_mcp.store.records import NO_MODEL, Cell, Run, RunStatus
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.concurrency import background, task_group
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import CellError, Failure
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.task import Task

CLAIM_POLL_SECONDS = 0.2

logger = logging.getLogger(__name__)


class RunStoppedError(Exception):
    """No cell could succeed until the user does something."""


class RegradeStoppedError(RunStoppedError):
    """The same, in a regrade of cells that have scores. It is given up, so that those scores count again."""


class Scheduler:
    def __init__(self, run: Run, lease: Lease, settings: Settings, sandboxes: Sandboxes) -> None:
        self._run = run
        self._lease = lease
        self._settings = settings
        self._ledger = RunLedger(run, lease)
        self._resources = CellResources(sandboxes, self._ledger, settings.retries, board=lease)
        self._claiming = Lock()
        self._place_freed = Condition()
        self._is_over_budget = False
        self._is_regrading_scores = False
        self._sequential_test: SequentialTest | None = None

    async def run(self) -> RunStatus:
        """Run every queued cell, and return the status that the run ends with."""
        await record_configurations(self._lease, self._run.plan, self._settings)
        self._is_regrading_scores = await is_regrading_scores(self._lease.store, self._run.id)
        await self._start_sequential_test()
        async with self._executor() as executor:
            limits = await self._concurrency_limits(executor)
            streaks = FailureStreaks(await count_earlier_failures(self._lease.store, self._run.id))
            async with self._resources.sandboxes.spares.kept(), task_group() as tasks:
                for _ in range(self._run.plan.concurrency):
                    tasks.start_soon(self._run_cells, executor, limits, streaks)
        return "over_budget" if self._is_over_budget else "finished"

    async def _start_sequential_test(self) -> None:
        plan = self._run.plan
        if plan.sides and not plan.settled and not self._is_regrading_scores:
            cells = await load_cells(self._lease.store, self._run.id)
            self._sequential_test = SequentialTest(self._lease, plan, cells)

    @asynccontextmanager
    async def _executor(self) -> AsyncGenerator[Executor]:
        plan, settings, store = self._run.plan, self._settings, self._lease.store
        if plan.traits.is_interactive:
            yield AttemptExecutor(self._resources, settings.max_concurrency, store=store, run=self._run)
        elif plan.traits.runs_harnesses and settings.ray_address:
            # The import takes seconds, and would hold up the heartbeat if it ran on the event loop.
            await to_thread.run_sync(import_module, "ray")
            from pawbench_mcp.server.worker.ray_executor import on_ray

            async with on_ray(settings, plan.sandbox, store.blobs, self._ledger, self._lease) as executor:
                yield executor
        else:
            yield LocalExecutor(self._resources, settings.max_concurrency)

    async def _concurrency_limits(self, executor: Executor) -> ConcurrencyLimits:
        capacity = await executor.capacity()
        models = self._settings.models
        by_model = {name: model.max_concurrency for name, model in models.items() if model.max_concurrency}
        return ConcurrencyLimits(
            capacity.machine, capacity.cpus, capacity.cells, capacity.memory_mb, by_model
        )

    async def _run_cells(
        self, executor: Executor, limits: ConcurrencyLimits, streaks: FailureStreaks
    ) -> None:
        """Run cells one after another until none is left."""
        while cell := await self._claim(limits):
            streaks.note_start(cell)
            with logging_for_cell(cell.cell_id):
                logger.info("claimed, with model %s and harness %s", cell.model, cell.harness)
                try:
                    failure = await self._run_cell(executor, cell)
                except BudgetSpentError:
                    logger.info("stopped, because the run's budget is spent")
                    self._is_over_budget = True
                    return
                except Exception as error:
                    failure = _as_cell_failure(error)
                    if not failure:
                        raise
                    await self._lease.save_failure(cell.cell_id, failure)

                if failure:
                    logger.warning("%s error. %s", failure.kind, failure.message)
                    await self._stop_if_hopeless(cell, failure, streaks)

    async def _stop_if_hopeless(self, cell: Cell, failure: Failure, streaks: FailureStreaks) -> None:
        if failure.stops_run and self._is_regrading_scores:
            raise RegradeStoppedError(failure.message)
        if failure.stops_run:
            raise RunStoppedError(failure.message)

        if alike := streaks.note_failure(cell, failure):
            for cell_id, earlier in alike.items():  # With this mark, resume_run tries them again.
                await self._lease.save_failure(cell_id, earlier.model_copy(update={"stops_run": True}))
            raise RunStoppedError(
                f"{len(alike)} cells of {cell.model} all failed in the same way, so the run was stopped. "
                f"{failure.message}"
            )

    async def _claim(self, limits: ConcurrencyLimits) -> Cell | None:
        """Wait until the limits allow another cell, and claim it. None means that no more will be run."""
        async with self._claiming:
            has_waited = False
            while await self._has_cells_left():
                if self._ledger.is_spent:
                    self._is_over_budget = True
                    return None
                if self._sequential_test and await self._sequential_test.must_wait():
                    if self._is_over_budget:  # The cell that the round waits for has been given up.
                        return None
                    await sleep(CLAIM_POLL_SECONDS)
                    continue
                # A cell that has begun keeps its task in the run, so none starts ahead past a checkpoint.
                tasks_ahead = self._sequential_test.certain_tasks if self._sequential_test else None
                if cell := await self._lease.claim(limits, tasks_ahead):
                    if not await self._lease.has_queued_cells():
                        self._resources.sandboxes.spares.stop_replacing()
                    return cell
                if not has_waited:
                    logger.info("The next cell waits for memory, or for a limit on concurrency")
                    has_waited = True
                await sleep(CLAIM_POLL_SECONDS)
        return None

    async def _has_cells_left(self) -> bool:
        if self._sequential_test and await self._lease.has_queued_cells():
            await self._sequential_test.decide()
        return await self._lease.has_queued_cells()

    async def _run_cell(self, executor: Executor, cell: Cell) -> Failure | None:
        """Run the agent and grade its work.

        The episode is stored before grading starts, so an agent that has finished is never run again.
        """
        task = await load_task(self._lease.store, cell.task_hash)
        is_trial = await is_queued_for_trial(self._lease.store, cell.cell_id)
        judge = self._judge_of(task, is_trial=is_trial)
        episode = await load_episode(self._lease.store, cell.cell_id)

        async with background() as tasks:
            if judge:
                tasks.start_soon(executor.warm_up)
            if not (episode and episode.is_gradable):
                spec = self._spec(cell, task)
                if spec.calls_a_provider:
                    tasks.start_soon(executor.warm_up)
                async with self._places_of(cell, is_trial=is_trial) as places:
                    episode = await executor.run_agent(spec, places)
                await self._lease.save_episode(cell.cell_id, episode)
                _log_episode(episode)
            async with self._places_of(cell, is_trial=is_trial) as places:
                return await self._grade(executor, cell, task, episode, judge, places)

    @asynccontextmanager
    async def _places_of(self, cell: Cell, *, is_trial: bool) -> AsyncGenerator[CellPlaces]:
        """Let the cell take places at the models that it calls, until the block ends."""
        plan = self._run.plan
        names = [plan.trial_judge if is_trial else plan.judge]
        if not plan.is_replay:
            names += [cell.model, plan.user_model]
        aliases = {name: model for name, model in self._settings.models.items() if name in names}

        places = CellPlaces(self._lease, self._ledger, self._place_freed, cell.cell_id, aliases)
        try:
            yield places
        finally:
            await places.leave()

    async def _grade(
        self,
        executor: Executor,
        cell: Cell,
        task: Task,
        episode: Episode,
        judge: Model | None,
        places: CellPlaces,
    ) -> Failure | None:
        if episode.is_cut_by_run_budget:
            raise BudgetSpentError("run")
        if episode.failure:
            await self._lease.save_failure(cell.cell_id, episode.failure)
            return episode.failure

        if self._run.plan.is_imported:
            # Its sender must not choose which of this user's secrets the checks get.
            episode = episode.model_copy(update={"masked": ()})
        harness = self._run.plan.harnesses.get(cell.harness)
        grade = await executor.grade(task, episode, judge, harness.secrets if harness else {}, places)
        await self._lease.save_grade(cell.cell_id, grade)
        logger.info("%s, score %s, automated %s", grade.status, grade.score, grade.automated)
        return grade.error

    def _spec(self, cell: Cell, task: Task) -> CellSpec:
        plan = self._run.plan
        return CellSpec(
            task=task,
            harness=plan.harnesses[cell.harness],
            model=probe_model(task) if task.is_probe else self._model_of(cell),
            seconds=task.timeout_seconds * plan.timeout_multiplier,
            agent_seconds=plan.agent_seconds,
            budget=plan.cell_budget,
            judge=self._judge_of(task) if task.has_shared_verifier else None,
            user_model=self._user_model_of(cell, task),
            user_messages=plan.fork.user_messages if plan.fork else (),
            fork=plan.fork,
            cell_id=cell.cell_id,
            **plan.given_options(),
        )

    def _model_of(self, cell: Cell) -> Model | None:
        plan = self._run.plan
        if not plan.traits.runs_harnesses or cell.model == NO_MODEL:
            return None
        if plan.is_replay:
            return describe_model(cell.model, self._settings)
        return find_model(cell.model, self._settings)

    def _user_model_of(self, cell: Cell, task: Task) -> Model | None:
        """`oracle` and `noop` cannot answer what a model makes up, so they get the task's written messages."""
        plan = self._run.plan
        if not (task.persona and plan.user_model) or cell.model == NO_MODEL or plan.is_replay:
            return None
        return find_judge(plan.user_model, self._settings)

    def _judge_of(self, task: Task, *, is_trial: bool = False) -> Model | None:
        name = self._run.plan.trial_judge if is_trial else self._run.plan.judge
        return find_judge(name, self._settings) if name and task.takes_judge else None


def _log_episode(episode: Episode) -> None:
    ending = episode.ended_by or "an error"
    took = f"{episode.seconds:.1f} s, {episode.steps} steps and {episode.usage.tokens} tokens"
    logger.info("the agent ended (%s) after %s", ending, took)
    for warning in episode.warnings:
        logger.warning("%s", warning)


def _as_cell_failure(error: Exception) -> Failure | None:
    """Turn an exception into one cell's failure. None means that it ends the worker, as a full disk does."""
    if isinstance(error, CellError):
        return error.failure
    if isinstance(error, LeaseLostError) or explain(error):
        return None

    # A bug of ours in one cell must not stop the other cells.
    logger.error("A cell failed", exc_info=error)
    message = (
        f"An unexpected {type(error).__name__}, which is a bug in pawbench-mcp. "
        "The worker's log, in the home folder's logs/, has the rest."
    )
    return Failure(kind="internal", message=message)
