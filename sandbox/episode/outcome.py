"""Runs a harness against the clock, and decides how its work ended and whose fault that was."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ...tasks.common.concurrency import background
from ..apps.running import BROWSER
from ..gateway.endpoint import serve_gateway
from ..gateway.gateway import STALL_SECONDS, Gateway
from ..gateway.spending import BudgetSpentError, Usage
from ..harnesses.base import Ending, Harness, HarnessContext, ModelConnection
from ..runtime.errors import CellError, Failure
from .clock import Clock
from .records import CellResources, CellSpec
from .turns import Turn, take_turns

PAUSE_WORTH_NOTING_SECONDS = 5


@dataclass
class AgentOutcome:
    ended_by: Ending | None = "timeout"
    failure: Failure | None = None
    is_cut_by_run_budget: bool = False
    seconds: float = 0
    startup_seconds: float = 0
    usage: Usage = field(default_factory=Usage)
    never_called_model: bool = False
    warnings: list[str] = field(default_factory=list[str])

    def fail(self, failure: Failure) -> None:
        self.ended_by, self.failure = None, failure


async def run_harness(
    harness: Harness, context: HarnessContext, spec: CellSpec, resources: CellResources
) -> AgentOutcome:
    """Raises SandboxError. Any other failure is in the outcome."""
    # A harness may do its work without our gateway, so start-up never has less time than the task.
    clock = Clock(spec.time_limit, max(spec.harness.settings.startup_seconds, spec.time_limit))
    gateway = _gateway(context, spec, resources, clock)
    if not gateway:
        clock.start()

    outcome = AgentOutcome()
    try:
        async with _until_time_is_up(clock), _connect_model(gateway, context):
            outcome.ended_by = await take_turns(harness, context, _turns(spec))
        if gateway:
            gateway.check_provider()
    except BudgetSpentError as spent:
        outcome.ended_by = "budget"
        outcome.is_cut_by_run_budget = spent.whose == "run"
    except CellError as error:
        if error.kind == "sandbox":
            raise
        outcome.fail(error.failure)

    outcome.seconds, outcome.startup_seconds = clock.seconds, clock.startup_seconds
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


def _gateway(
    context: HarnessContext, spec: CellSpec, resources: CellResources, clock: Clock
) -> Gateway | None:
    if not spec.model:
        return None
    gateway = resources.gateway(spec.model)
    gateway.budget = spec.budget
    gateway.recorder = context.recorder
    gateway.stall_seconds = min(STALL_SECONDS, spec.time_limit / 2)
    gateway.on_call = clock.start
    gateway.on_delay = clock.give_back
    return gateway


def _turns(spec: CellSpec) -> list[Turn]:
    first = spec.task.prompt
    if spec.task.apps and BROWSER in spec.harness.variants:
        first = spec.task.apps.request
    return [Turn(message=first), *spec.later_turns]


@asynccontextmanager
async def _until_time_is_up(clock: Clock) -> AsyncGenerator[None]:
    async with background() as tasks:

        async def cancel_when_up() -> None:
            await clock.wait_until_up()
            tasks.cancel_scope.cancel()

        tasks.start_soon(cancel_when_up)
        yield


@asynccontextmanager
async def _connect_model(gateway: Gateway | None, context: HarnessContext) -> AsyncGenerator[None]:
    if not gateway:
        yield
        return
    async with serve_gateway(gateway, context.sandbox) as endpoint:
        context.connection = ModelConnection(gateway, endpoint)
        yield
