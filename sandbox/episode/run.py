"""The first half of a cell: the agent works on the task, and what it did and left is recorded."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from anyio import to_thread

from ...tasks.common.files import Tree, file_entry, save_tree
from ...tasks.model import Task
from ..apps.running import BROWSER, run_apps
from ..gateway import provider
from ..gateway.endpoint import serve_gateway
from ..gateway.gateway import STALL_SECONDS, Gateway
from ..gateway.spending import BudgetSpentError, Usage
from ..gateway.trace.recorder import Recorder
from ..harnesses.base import Ending, Harness, HarnessContext, ModelConnection
from ..runtime.errors import BuildError, CellError, Failure, ProviderError, TaskError
from ..runtime.sandbox import Sandbox, SandboxPaths
from .environment import AgentSandbox, VerifierInputs, open_agent_sandbox
from .records import CellResources, CellSpec, Episode, EpisodeEnvironment
from .turns import Turn, take_turns


@dataclass
class _AgentOutcome:
    ended_by: Ending | None = "timeout"
    failure: Failure | None = None
    is_cut_by_run_budget: bool = False
    seconds: float = 0
    usage: Usage | None = None
    warning: str = ""


async def run_agent(spec: CellSpec, resources: CellResources, harness: Harness | None = None) -> Episode:
    """Raises SandboxError and TaskError. `harness` stands in for the chosen one, for an agent driven from outside."""
    try:
        return await _run_in_sandbox(spec, resources, harness)
    except BuildError as error:
        return await to_thread.run_sync(_unbuilt, spec.task, error, resources)


async def _run_in_sandbox(spec: CellSpec, resources: CellResources, harness: Harness | None) -> Episode:
    task, sandboxes = spec.task, resources.sandboxes
    toolkit = None if harness else await to_thread.run_sync(spec.harness.toolkit, resources.blobs)
    harness = harness or await to_thread.run_sync(spec.harness.harness, resources.blobs)
    installed = [await sandboxes.installed(toolkit)] if toolkit else []
    if spec.model or spec.judge:
        await provider.warm_up()

    async with (
        open_agent_sandbox(task, sandboxes, spec.seconds, installed, spec.agent_seconds) as agent_sandbox,
        run_apps(task.apps, spec.harness.variants, agent_sandbox.sandbox, resources.blobs) as apps,
    ):
        sandbox = agent_sandbox.sandbox
        context = HarnessContext(
            task,
            sandbox,
            Recorder(task.prompt),
            staged=agent_sandbox.staged,
            task_variables=sandboxes.settings.task_variables,
            variants=spec.harness.variants,
            prefix=installed[0].prefix if installed else "",
            env={name: os.environ[name] for name in spec.harness.settings.pass_env if name in os.environ},
            apps=apps,
        )
        outcome = await _against_the_clock(harness, context, spec, resources)

        on_processes = await agent_sandbox.stop_the_agent(has_finished=outcome.ended_by == "finished")
        on_processes += await sandbox.limit_warnings()
        snapshot = await sandbox.snapshot()
        logs = (await sandbox.snapshot(sandbox.home, only=harness.logs)).tree if harness.logs else {}
        verifier_inputs = await _hand_over(agent_sandbox, outcome, spec, resources)

    app_files = await apps.record() if apps else {}

    def record() -> Episode:
        output: Tree = {"output.log": file_entry(resources.blobs, bytes(context.log))} if context.log else {}
        is_at_home = sandbox.workspace == sandbox.home
        workspace = (
            _less_harness_files(snapshot.tree, agent_sandbox.staged, harness) if is_at_home else snapshot.tree
        )
        warnings = [
            *task.warnings,
            *snapshot.warnings,
            *on_processes,
            *verifier_inputs.warnings,
            outcome.warning,
        ]
        trace = context.recorder.finish(resources.blobs).with_screens(context.screens)
        return Episode(
            ended_by=outcome.ended_by,
            staged=save_tree(resources.blobs, agent_sandbox.staged),
            workspace=save_tree(resources.blobs, workspace),
            trace=trace.save(resources.blobs),
            steps=sum(len(step.tool_calls) for step in trace.steps),
            logs=save_tree(resources.blobs, logs | output),
            apps=app_files,
            verification=verifier_inputs.verification,
            artifacts=verifier_inputs.artifacts or {},
            setting=EpisodeEnvironment(
                task_hash=task.hash,
                sandbox=sandboxes.name,
                image=agent_sandbox.image,
                network=task.labels.environment == "open",
                harness_version=spec.harness.version,
                model=spec.model.model if spec.model else "",
                timeout_seconds=spec.time_limit,
                task_seconds=spec.seconds if spec.agent_seconds else None,
                limits=sandbox.limits,
                way_in=apps.way_in if apps else None,
                browser=apps.browser if apps else "",
                workspace=sandbox.workspace if task.kind.has_own_image else SandboxPaths.workspace,
                user=agent_sandbox.user,
                shared_verifier=task.has_shared_verifier,
            ),
            seconds=round(outcome.seconds, 3),
            usage=outcome.usage or Usage(),
            warnings=tuple(filter(None, warnings)),
            failure=outcome.failure,
            is_cut_by_run_budget=outcome.is_cut_by_run_budget,
            saw_grading=harness.uses_solution,
        )

    return await to_thread.run_sync(record)


async def _hand_over(
    agent_sandbox: AgentSandbox, outcome: _AgentOutcome, spec: CellSpec, resources: CellResources
) -> VerifierInputs:
    if outcome.failure or outcome.is_cut_by_run_budget:
        return VerifierInputs()
    try:
        return await agent_sandbox.hand_over(
            spec.judge and Gateway(spec.judge, resources.retries, resources.ledger)
        )
    except TaskError as error:
        outcome.failure = error.failure
    except ProviderError as error:
        outcome.failure = error.failure.model_copy(update={"kind": "judge"})
    return VerifierInputs()


def _less_harness_files(workspace: Tree, staged: Tree, harness: Harness) -> Tree:
    """Where the agent works in its home folder, the harness keeps its state there too."""
    own = tuple({path.partition("/")[0] for path in harness.logs if path.startswith(".")})
    return {path: entry for path, entry in workspace.items() if path in staged or not path.startswith(own)}


def _unbuilt(task: Task, error: BuildError, resources: CellResources) -> Episode:
    nothing = save_tree(resources.blobs, {})
    return Episode(
        ended_by=None,
        staged=nothing,
        workspace=nothing,
        trace=Recorder(task.prompt).finish(resources.blobs).save(resources.blobs),
        logs=save_tree(
            resources.blobs, {"build.log": file_entry(resources.blobs, (error.log or str(error)).encode())}
        ),
        setting=EpisodeEnvironment(task_hash=task.hash, sandbox=resources.sandboxes.name),
        failure=error.failure,
    )


async def _against_the_clock(
    harness: Harness, context: HarnessContext, spec: CellSpec, resources: CellResources
) -> _AgentOutcome:
    outcome = _AgentOutcome()
    clock = anyio.move_on_after(spec.time_limit)

    def stop_the_clock_for(seconds: float) -> None:
        clock.deadline += seconds

    gateway = None
    if spec.model:
        gateway = Gateway(
            spec.model,
            resources.retries,
            resources.ledger,
            spec.budget,
            context.recorder,
            on_delay=stop_the_clock_for,
            stall_seconds=min(STALL_SECONDS, spec.time_limit / 2),
        )

    try:
        with clock:
            async with _connect_model(gateway, context.sandbox) as context.connection:
                outcome.ended_by = await take_turns(harness, context, _turns(spec, context))
        if gateway:
            gateway.check_provider()
    except BudgetSpentError as spent:
        outcome.ended_by, outcome.is_cut_by_run_budget = "budget", spent.whose == "run"
    except CellError as error:
        if error.kind == "sandbox":
            raise
        outcome.ended_by, outcome.failure = None, error.failure

    outcome.seconds = max(0, spec.time_limit - (clock.deadline - anyio.current_time()))
    if gateway:
        outcome.usage = gateway.usage
        outcome.warning = "" if gateway.calls else "The harness never called the model. Its log may say why."
    return outcome


def _turns(spec: CellSpec, context: HarnessContext) -> list[Turn]:
    first = spec.task.prompt
    if spec.task.apps and BROWSER in context.variants:
        first = spec.task.apps.request
    return [Turn(message=first), *spec.later_turns]


@asynccontextmanager
async def _connect_model(gateway: Gateway | None, sandbox: Sandbox) -> AsyncGenerator[ModelConnection | None]:
    if not gateway:
        yield None
        return
    async with serve_gateway(gateway, sandbox) as endpoint:
        yield ModelConnection(gateway, endpoint)
