"""Runs a harness against the clock, and decides how its work ended and whose fault that was."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pawbench_mcp.sandbox.apps.running import BROWSER
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.clock import Clock
from pawbench_mcp.sandbox.episode.environment import AgentSandbox
from pawbench_mcp.sandbox.episode.forks import OriginsTime
from pawbench_mcp.sandbox.episode.publishing import Publisher
from pawbench_mcp.sandbox.episode.turns import ScriptedUser, SimulatedUser, TurnLoop, until_time_is_up
from pawbench_mcp.sandbox.episode.variants import AppliedVariants
from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import STALL_SECONDS, Gateway, StepLimitError
from pawbench_mcp.sandbox.gateway.replay import RecordEndedError, Replay
from pawbench_mcp.sandbox.gateway.spending import BudgetSpentError
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, ModelConnection
from pawbench_mcp.sandbox.harnesses.choice import lacks_room
from pawbench_mcp.sandbox.runtime.sandbox import SandboxPaths
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.episode import Ending, Progress
from pawbench_mcp.tasks.model.failure import CellError, Failure
from pawbench_mcp.tasks.model.task import Turn
from pawbench_mcp.tasks.model.usage import Usage

PAUSE_WORTH_NOTING_SECONDS = 5


class _DiskLimitError(Exception):
    pass


@dataclass
class AgentOutcome:
    ended_by: Ending | None = "timeout"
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


@dataclass(frozen=True)
class AgentRun:
    """An agent in its sandbox, ready to start."""

    spec: CellSpec
    resources: CellResources
    harness: Harness
    context: HarnessContext
    agent_sandbox: AgentSandbox
    variants: AppliedVariants
    replay: Replay | None
    judge: Gateway | None
    """For a verifier that runs in the agent's container."""

    @property
    def workspace_path(self) -> str:
        """The workspace's path as grading knows it, which is the same for every backend."""
        return self.context.sandbox.workspace if self.spec.task.kind.has_own_image else SandboxPaths.workspace


async def run_harness(run: AgentRun) -> AgentOutcome:
    """Raises SandboxError. Any other failure is in the outcome."""
    spec = run.spec
    # A harness may do its work without our gateway, so start-up never has less time than the task.
    clock = Clock(spec.time_limit, max(spec.harness.settings.startup_seconds, spec.time_limit))
    gateway = _gateway(run, clock)
    user_gateway = run.resources.gateway(spec.user_model) if spec.user_model else None
    user = _user(spec, user_gateway)
    loop = _turn_loop(run, clock)

    outcome = AgentOutcome()
    try:
        async with until_time_is_up(clock), _connect_model(gateway, run.context), _watching(run, clock):
            outcome.ended_by = await loop.run(user)
        if gateway:
            gateway.check_provider()
    except BudgetSpentError as spent:
        outcome.ended_by = "budget"
        outcome.is_cut_by_run_budget = spent.whose == "run"
    except StepLimitError:
        outcome.ended_by = "step_limit"
    except _DiskLimitError:
        outcome.ended_by = "disk_limit"
    except RecordEndedError:
        _end_replay(outcome, spec)
    except CellError as error:
        if error.kind == "sandbox":
            raise
        outcome.fail(error.failure)

    outcome.seconds, outcome.startup_seconds = clock.seconds, clock.startup_seconds
    outcome.warnings += run.context.warnings
    if isinstance(user, SimulatedUser):
        outcome.user_messages = tuple(user.said)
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
    return outcome


def _gateway(run: AgentRun, clock: Clock) -> Gateway | None:
    spec = run.spec
    if not spec.model:
        return None
    gateway = run.resources.gateway(run.variants.model_for(spec.model))
    gateway.budget = spec.fork.left_of(spec.budget) if spec.fork else spec.budget
    gateway.max_steps = spec.max_steps
    gateway.recorder = run.context.recorder
    gateway.changes = run.variants.changes
    gateway.replay = run.replay
    gateway.stall_seconds = min(STALL_SECONDS, spec.time_limit / 2)
    gateway.on_call = clock.start
    gateway.on_delay = clock.give_back
    run.context.recorder.used_seconds = lambda: round(clock.seconds, 2)
    if spec.fork and run.replay:
        run.replay.timekeeper = OriginsTime(spec.fork, run.replay.record, clock)
    return gateway


def _user(spec: CellSpec, gateway: Gateway | None) -> ScriptedUser | SimulatedUser:
    """With no model to play a persona, the user says the task's written messages."""
    task = spec.task
    turns = [*task.scripted_turns, *spec.later_turns]
    if task.apps and BROWSER in spec.harness.variants:
        turns[0] = Turn(message=task.apps.request)

    if task.persona and (gateway or spec.fork):
        return SimulatedUser(task.persona, turns, gateway, spec.user_messages)
    return ScriptedUser(turns)


def _turn_loop(run: AgentRun, clock: Clock) -> TurnLoop:
    spec = run.spec
    return TurnLoop(
        run.harness,
        run.context,
        run.agent_sandbox,
        clock,
        run.resources.blobs,
        judge=run.judge,
        time_multiplier=None if spec.agent_seconds else spec.seconds / spec.task.timeout_seconds,
        checks_promised_files=run.variants.checks_promised_files,
        lacks_room=bool(spec.model and lacks_room(spec.harness, spec.model, spec.task.prompt)),
    )


def _end_replay(outcome: AgentOutcome, spec: CellSpec) -> None:
    """A replay that runs out of replies ends as its origin did, if a limit stopped that."""
    assert spec.fork
    if spec.fork.ended_by in ("timeout", "step_limit", "budget", "context_limit"):
        outcome.ended_by = spec.fork.ended_by
        return
    outcome.ended_by = "step_limit"
    outcome.warnings.append(
        f"The agent asked for more replies than {spec.fork.cell_id} has, so it was stopped. "
        "Fork at a step to let the model go on."
    )


@asynccontextmanager
async def _watching(run: AgentRun, clock: Clock) -> AsyncGenerator[None]:
    """Publish the agent's progress, and stop it if it writes too much."""

    async def stop_at_disk_limit() -> None:
        await run.context.sandbox.wait_for_disk_limit()
        raise _DiskLimitError

    async with background() as tasks:
        if run.context.sandbox.container_id:
            tasks.start_soon(stop_at_disk_limit)
        if run.resources.board:
            publisher = Publisher(
                run.resources.board, run.spec.cell_id, run.context, run.variants.files, clock
            )
            start = Progress(workspace_path=run.workspace_path, saw_grading=run.harness.uses_solution)
            tasks.start_soon(publisher.keep_publishing, start)
        yield


@asynccontextmanager
async def _connect_model(gateway: Gateway | None, context: HarnessContext) -> AsyncGenerator[None]:
    if not gateway:
        yield
        return
    async with serve_gateway(gateway, context.sandbox) as endpoint:
        context.connection = ModelConnection(gateway, endpoint)
        yield
