"""The first half of a cell: the agent works on the task, and what it did and left is recorded."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from anyio import to_thread

from ..tasks.files import Tree, file_entry, save_tree
from ..tasks.model import Task
from .apps.running import run_apps
from .episode import Casting, Episode, Means, Setting
from .errors import BuildError, CellError, Failure, ProviderError, TaskError
from .gateway import provider
from .gateway.endpoint import serve_gateway
from .gateway.gateway import STALL_SECONDS, Gateway
from .gateway.spending import BudgetSpentError, Usage
from .harnesses.base import Assignment, Ending, Harness, Line
from .sandbox import Places, Sandbox
from .trace.recorder import Recorder
from .workplace import Handover, Workplace, open_workplace


@dataclass
class _Course:
    ended_by: Ending | None = "timeout"
    failure: Failure | None = None
    is_cut_by_run_budget: bool = False
    seconds: float = 0
    usage: Usage | None = None
    warning: str = ""


async def play(casting: Casting, means: Means, harness: Harness | None = None) -> Episode:
    """Raises SandboxError and TaskError. `harness` stands in for the chosen one, for an agent driven from outside."""
    try:
        return await _play(casting, means, harness)
    except BuildError as error:
        return await to_thread.run_sync(_unbuilt, casting.task, error, means)


async def _play(casting: Casting, means: Means, harness: Harness | None) -> Episode:
    task, sandboxes = casting.task, means.sandboxes
    toolkit = None if harness else await to_thread.run_sync(casting.harness.toolkit, means.blobs)
    harness = harness or await to_thread.run_sync(casting.harness.harness, means.blobs)
    installed = [await sandboxes.installed(toolkit)] if toolkit else []
    if casting.model or casting.judge:
        await provider.warm_up()

    async with (
        open_workplace(task, sandboxes, casting.seconds, installed) as workplace,
        run_apps(task.apps, casting.harness.variants, workplace.sandbox, means.blobs) as apps,
    ):
        sandbox = workplace.sandbox
        assignment = Assignment(
            task,
            sandbox,
            Recorder(task.prompt),
            staged=workplace.staged,
            task_variables=sandboxes.settings.task_variables,
            variants=casting.harness.variants,
            prefix=installed[0].prefix if installed else "",
            env={name: os.environ[name] for name in casting.harness.settings.pass_env if name in os.environ},
            apps=apps,
        )
        course = await _against_the_clock(harness, assignment, casting, means)

        on_processes = await workplace.stop_the_agent(has_finished=course.ended_by == "finished")
        on_processes += await sandbox.limit_warnings()
        snapshot = await sandbox.snapshot()
        logs = (await sandbox.snapshot(sandbox.home, only=harness.logs)).tree if harness.logs else {}
        handover = await _hand_over(workplace, course, casting, means)

    app_files = await apps.record() if apps else {}

    def record() -> Episode:
        output: Tree = (
            {"output.log": file_entry(means.blobs, bytes(assignment.log))} if assignment.log else {}
        )
        is_at_home = sandbox.workspace == sandbox.home
        workspace = (
            _less_harness_files(snapshot.tree, workplace.staged, harness) if is_at_home else snapshot.tree
        )
        warnings = [*task.warnings, *snapshot.warnings, *on_processes, *handover.warnings, course.warning]
        trace = assignment.recorder.finish(means.blobs).with_screens(assignment.screens)
        return Episode(
            ended_by=course.ended_by,
            staged=save_tree(means.blobs, workplace.staged),
            workspace=save_tree(means.blobs, workspace),
            trace=trace.save(means.blobs),
            steps=sum(len(step.tool_calls) for step in trace.steps),
            logs=save_tree(means.blobs, logs | output),
            apps=app_files,
            verification=handover.verification,
            artifacts=handover.artifacts or {},
            setting=Setting(
                task_hash=task.hash,
                sandbox=sandboxes.name,
                image=workplace.image,
                network=task.labels.environment == "open",
                harness_version=casting.harness.version,
                model=casting.model.model if casting.model else "",
                timeout_seconds=casting.seconds,
                limits=sandbox.limits,
                way_in=apps.way_in if apps else None,
                browser=apps.browser if apps else "",
                workspace=sandbox.workspace if task.container else Places.workspace,
                user=workplace.user,
                shared_verifier=task.has_shared_verifier,
            ),
            seconds=round(course.seconds, 3),
            usage=course.usage or Usage(),
            warnings=tuple(filter(None, warnings)),
            failure=course.failure,
            is_cut_by_run_budget=course.is_cut_by_run_budget,
            saw_grading=harness.uses_solution,
        )

    return await to_thread.run_sync(record)


async def _hand_over(workplace: Workplace, course: _Course, casting: Casting, means: Means) -> Handover:
    if course.failure or course.is_cut_by_run_budget:
        return Handover()
    try:
        return await workplace.hand_over(
            casting.judge and Gateway(casting.judge, means.retries, means.ledger)
        )
    except TaskError as error:
        course.failure = error.failure
    except ProviderError as error:
        course.failure = error.failure.model_copy(update={"kind": "judge"})
    return Handover()


def _less_harness_files(workspace: Tree, staged: Tree, harness: Harness) -> Tree:
    """Where the agent works in its home folder, the harness keeps its state there too."""
    own = tuple({path.partition("/")[0] for path in harness.logs if path.startswith(".")})
    return {path: entry for path, entry in workspace.items() if path in staged or not path.startswith(own)}


def _unbuilt(task: Task, error: BuildError, means: Means) -> Episode:
    nothing = save_tree(means.blobs, {})
    return Episode(
        ended_by=None,
        staged=nothing,
        workspace=nothing,
        trace=Recorder(task.prompt).finish(means.blobs).save(means.blobs),
        logs=save_tree(
            means.blobs, {"build.log": file_entry(means.blobs, (error.log or str(error)).encode())}
        ),
        setting=Setting(task_hash=task.hash, sandbox=means.sandboxes.name),
        failure=error.failure,
    )


async def _against_the_clock(
    harness: Harness, assignment: Assignment, casting: Casting, means: Means
) -> _Course:
    course = _Course()
    clock = anyio.move_on_after(casting.seconds)

    def stop_the_clock_for(seconds: float) -> None:
        clock.deadline += seconds

    gateway = None
    if casting.model:
        gateway = Gateway(
            casting.model,
            means.retries,
            means.ledger,
            casting.budget,
            assignment.recorder,
            on_delay=stop_the_clock_for,
            stall_seconds=min(STALL_SECONDS, casting.seconds / 2),
        )

    try:
        with clock:
            async with _line(gateway, assignment.sandbox) as assignment.line:
                course.ended_by = await harness.play(assignment)
        if gateway:
            gateway.check_provider()
    except BudgetSpentError as spent:
        course.ended_by, course.is_cut_by_run_budget = "budget", spent.whose == "run"
    except CellError as error:
        if error.kind == "sandbox":
            raise
        course.ended_by, course.failure = None, error.failure

    course.seconds = max(0, casting.seconds - (clock.deadline - anyio.current_time()))
    if gateway:
        course.usage = gateway.usage
        course.warning = "" if gateway.calls else "The harness never called the model. Its log may say why."
    return course


@asynccontextmanager
async def _line(gateway: Gateway | None, sandbox: Sandbox) -> AsyncGenerator[Line | None]:
    if not gateway:
        yield None
        return
    async with serve_gateway(gateway, sandbox) as endpoint:
        yield Line(gateway, endpoint)
