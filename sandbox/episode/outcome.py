"""Runs a harness against the clock, and decides how its work ended and whose fault that was."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.clock import Clock, until_time_is_up
from pawbench_mcp.sandbox.episode.environment import AgentSandbox
from pawbench_mcp.sandbox.episode.forks import OriginTimekeeper
from pawbench_mcp.sandbox.episode.probes import Prober
from pawbench_mcp.sandbox.episode.publishing import keep_publishing
from pawbench_mcp.sandbox.episode.toolsets import Browsing
from pawbench_mcp.sandbox.episode.turns import TurnLoop
from pawbench_mcp.sandbox.episode.user import SimulatedUser, User
from pawbench_mcp.sandbox.episode.variants import AppliedVariants
from pawbench_mcp.sandbox.gateway import provider
from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import STALL_SECONDS, Gateway, StepLimitError
from pawbench_mcp.sandbox.gateway.replay import RecordEndedError, Replay
from pawbench_mcp.sandbox.gateway.script import StuckError
from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, ModelConnection
from pawbench_mcp.sandbox.harnesses.choice import lacks_room
from pawbench_mcp.sandbox.harnesses.skills import OutcomeKnownError, SkillWatch
from pawbench_mcp.sandbox.runtime.sandbox import SandboxPaths
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.episode import Ending, Progress
from pawbench_mcp.tasks.model.failure import CellError, Failure
from pawbench_mcp.tasks.model.harness import BROWSER
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.usage import Usage

PAUSE_WORTH_NOTING_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentRun:
    """An agent in its sandbox, ready to start."""

    spec: CellSpec
    resources: CellResources
    harness: Harness
    context: HarnessContext
    agent_sandbox: AgentSandbox
    variants: AppliedVariants
    skills: SkillWatch
    browsing: Browsing
    replay: Replay | None
    prober: Prober | None
    judge: Gateway | None
    """For a verifier that runs in the agent's container."""

    @property
    def workspace_path(self) -> str:
        """The workspace's path as grading knows it, which is the same for every backend."""
        return self.context.sandbox.workspace if self.spec.task.kind.has_own_image else SandboxPaths.workspace


@dataclass
class AgentOutcome:
    """How the agent's work ended, and what it used."""

    ended_by: Ending | None
    failure: Failure | None = None
    is_cut_by_run_budget: bool = False
    seconds: float = 0
    startup_seconds: float = 0
    usage: Usage = field(default_factory=Usage)
    user_usage: Usage = field(default_factory=Usage)
    user_messages: tuple[str, ...] = ()
    never_called_model: bool = False
    warnings: list[str] = field(default_factory=list[str])

    def fail(self, failure: Failure) -> None:
        self.ended_by, self.failure = None, failure


async def run_harness(run: AgentRun) -> AgentOutcome:
    """Let the agent work until it is done or reaches a limit. Raises SandboxError; other failures are returned."""
    spec, context = run.spec, run.context

    # 1. Set up the clock, the model's gateway and the user.
    # A harness may do its work without our gateway, so start-up never has less time than the task.
    clock = Clock(spec.time_limit, max(spec.harness.settings.startup_seconds, spec.time_limit))
    gateway = _agents_gateway(run, spec.model, clock) if spec.model else None
    user_gateway = run.resources.gateway(spec.user_model) if spec.user_model else None
    user = _choose_user(spec, user_gateway)
    turns = TurnLoop(
        run.harness,
        context,
        run.agent_sandbox,
        clock,
        run.resources.blobs,
        judge=run.judge,
        time_multiplier=None if spec.agent_seconds else spec.seconds / spec.task.timeout_seconds,
        checks_promised_files=run.variants.checks_promised_files,
        lacks_room=bool(spec.model and lacks_room(spec.harness, spec.model, spec.task.prompt)),
    )

    # 2. Take turns. The time limit cancels the block, and every other limit raises an error of its own.
    outcome = AgentOutcome(ended_by="timeout")
    try:
        async with until_time_is_up(clock), _serving(run, gateway), _watching(run, clock):
            outcome.ended_by = await turns.run(user)
        if gateway:
            gateway.check_provider()
    except BudgetSpentError as spent:
        outcome.ended_by = "budget"
        outcome.is_cut_by_run_budget = spent.whose == "run"
    except StepLimitError:
        outcome.ended_by = "step_limit"
    except OutcomeKnownError:
        outcome.ended_by = "outcome_known"
    except _DiskLimitError:
        outcome.ended_by = "disk_limit"
    except StuckError:
        outcome.ended_by = "context_limit"
    except RecordEndedError:
        # A replay that runs out of replies ends as its origin did, if a limit stopped that.
        assert spec.fork
        if spec.fork.ended_by in ("timeout", "step_limit", "budget", "context_limit"):
            outcome.ended_by = spec.fork.ended_by
        else:
            outcome.ended_by = "step_limit"
            outcome.warnings.append(
                f"The agent asked for more replies than {spec.fork.cell_id} has, so it was stopped. "
                "Fork at a step to let the model go on."
            )
    except CellError as error:
        if error.kind == "sandbox":
            raise
        outcome.fail(error.failure)
    finally:
        await run.resources.leave_places()

    # 3. Add up what was used, and gather the warnings.
    outcome.seconds, outcome.startup_seconds = clock.seconds, clock.startup_seconds
    outcome.user_messages = tuple(user.said)
    outcome.warnings += context.warnings
    if user_gateway:
        outcome.user_usage = user_gateway.usage
    if gateway:
        outcome.usage = gateway.usage
        outcome.never_called_model = not gateway.calls
        outcome.warnings += gateway.notes
    if outcome.never_called_model:
        outcome.warnings.append("The harness never called the model. Its log may say why.")
    if clock.paused_seconds > PAUSE_WORTH_NOTING_SECONDS:
        outcome.warnings.append(
            f"The worker was paused for {clock.paused_seconds:.0f} s, which did not count against the time limit."
        )

    ending = f"{outcome.failure.kind} error" if outcome.failure else outcome.ended_by
    calls = gateway.calls if gateway else 0
    logger.info("The agent ended after %.1f s and %d model calls: %s", outcome.seconds, calls, ending)
    return outcome


def _agents_gateway(run: AgentRun, model: Model, clock: Clock) -> Gateway:
    """Make the gateway that records the agent's calls, enforces its limits and keeps its clock."""
    spec, resources, recorder = run.spec, run.resources, run.context.recorder
    recorder.used_seconds = lambda: round(clock.seconds, 2)
    recorder.waited_seconds = clock.waited_seconds
    if spec.fork and run.replay:
        run.replay.timekeeper = OriginTimekeeper(spec.fork, run.replay.record, clock)

    # Between two turns, the cell must not have to give up its place in order to wait for another model.
    models = (model, spec.user_model, spec.judge if spec.task.steps else None)

    async def take_place() -> None:
        with clock.waiting():
            if spec.calls_a_provider:
                await provider.warm_up()  # Otherwise the import would count against the agent's time.
            if model.max_concurrency:
                await resources.take_places(*models)

    return Gateway(
        run.variants.model_for(model),
        resources.retries,
        resources.ledger,
        throttle=resources.throttle_for(model),
        budget=spec.fork.left_of(spec.budget) if spec.fork else spec.budget,
        max_steps=spec.max_steps,
        recorder=recorder,
        changes=run.variants.changes,
        replay=run.prober.model if run.prober else run.replay,
        stall_seconds=min(STALL_SECONDS, spec.time_limit / 2),
        take_place=take_place,
        on_call=clock.start,
        on_request=run.skills.see,
        on_delay=clock.give_back,
    )


def _choose_user(spec: CellSpec, gateway: Gateway | None) -> User:
    """With no model to play a persona, the user says the task's written messages."""
    task = spec.task
    turns = [*task.scripted_turns, *spec.later_turns]
    if task.apps and BROWSER in spec.harness.variants:
        turns[0] = turns[0].model_copy(update={"message": task.apps.request})

    if task.persona and (gateway or spec.fork):
        return SimulatedUser(task.persona, turns, gateway, spec.user_messages)
    return User(turns)


@asynccontextmanager
async def _serving(run: AgentRun, gateway: Gateway | None) -> AsyncGenerator[None]:
    """Serve the gateway inside the sandbox, and tell the harness where it is."""
    if not gateway:
        yield
        return
    context = run.context
    async with serve_gateway(
        gateway, context.sandbox, calls_can_wait=not run.harness.has_own_timers
    ) as endpoint:
        context.connection = ModelConnection(gateway, endpoint)
        yield


@asynccontextmanager
async def _watching(run: AgentRun, clock: Clock) -> AsyncGenerator[None]:
    """Publish the agent's progress, and stop it if it writes too much or has used all its browser's actions."""
    context, board = run.context, run.resources.board

    async def stop_at_disk_limit() -> None:
        await context.sandbox.wait_for_disk_limit()
        raise _DiskLimitError

    async def stop_at_limit_of_actions() -> None:
        await run.browsing.has_run_out.wait()
        raise StepLimitError

    async with background() as tasks:
        tasks.start_soon(stop_at_limit_of_actions)
        if context.sandbox.container_id:
            tasks.start_soon(stop_at_disk_limit)
        if board:
            start = Progress(workspace_path=run.workspace_path, saw_grading=run.harness.uses_solution)
            tasks.start_soon(
                keep_publishing, board, run.spec.cell_id, start, context, run.variants.files, clock
            )
        yield


class _DiskLimitError(Exception):
    """The agent has written more than the sandbox allows."""
