"""The first half of a cell: the agent works on the task, and what it did and left is recorded."""

import logging
import os
import re
from contextlib import AsyncExitStack

from anyio import to_thread

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.environment import VerifierInputs, open_agent_sandbox
from pawbench_mcp.sandbox.episode.forks import report_fork
from pawbench_mcp.sandbox.episode.outcome import AgentOutcome, AgentRun, run_harness
from pawbench_mcp.sandbox.episode.probes import Prober
from pawbench_mcp.sandbox.episode.skills import run_scaffold, unknown_outcome, watch_skills
from pawbench_mcp.sandbox.episode.toolsets import offer_toolsets
from pawbench_mcp.sandbox.episode.variants import AppliedVariants
from pawbench_mcp.sandbox.gateway.replay import Replay
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.harnesses.choice import adapter_of, toolkit_of
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.failure import BuildError, Failure, InternalError, ProviderError, TaskError
from pawbench_mcp.tasks.model.files import Tree, changes, file_entry, save_tree
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace

PACKAGES_LOG = "harness-packages.txt"

_STATE_FOLDER = re.compile(r"\.(config/|cache/|local/\w+/)?[^/]+")
"""Where a program keeps its state in a home folder."""

logger = logging.getLogger(__name__)


async def run_agent(spec: CellSpec, resources: CellResources, harness: Harness | None = None) -> Episode:
    """Run the agent in a new sandbox, and return its episode. Raises SandboxError and TaskError.

    `harness` is used in place of the spec's, for an agent that is driven from outside.
    """
    logger.info("Running %s on %s, with a limit of %g s", spec.harness.label, spec.task.id, spec.time_limit)
    try:
        return await _run_in_sandbox(spec, resources, harness)
    except BuildError as error:
        return await to_thread.run_sync(_failed_build, spec.task, error, resources)


async def _run_in_sandbox(spec: CellSpec, resources: CellResources, harness: Harness | None) -> Episode:
    task, sandboxes, blobs = spec.task, resources.sandboxes, resources.blobs

    # 1. Find the harness, and install it if this is its first use.
    toolkit = None
    if not harness:
        toolkit = await to_thread.run_sync(toolkit_of, spec.harness, blobs)
        harness = await to_thread.run_sync(adapter_of, spec.harness, blobs)
    installed = [await sandboxes.installed(toolkit)] if toolkit else []
    packages = await sandboxes.packages_of(installed[0]) if installed else b""

    # 2. For a fork, load the replies that its origin got.
    replay = None
    if spec.fork:
        record = await to_thread.run_sync(Trace.load, blobs, spec.fork.trace)
        replay = Replay(record, spec.fork.step, spec.fork.hint)

    # 3. Open the sandbox, with the task's files and apps, and apply the variants.
    apps = await to_thread.run_sync(RunningApps, task.apps, blobs) if task.apps else None
    async with AsyncExitStack() as stack:
        agent_sandbox = await stack.enter_async_context(
            open_agent_sandbox(task, sandboxes, spec.seconds, installed, spec.agent_seconds)
        )
        await run_scaffold(task, agent_sandbox)
        context = HarnessContext(
            task,
            agent_sandbox.sandbox,
            Recorder(task.prompt),
            staged=agent_sandbox.staged,
            task_variables=sandboxes.settings.task_variables,
            variants=spec.harness.variants,
            prefix=installed[0].prefix if installed else "",
            env={name: os.environ[name] for name in spec.harness.settings.pass_env if name in os.environ},
            apps=apps,
            sites=agent_sandbox.sites,
        )
        browsing = await stack.enter_async_context(offer_toolsets(spec, context, blobs))
        variants = AppliedVariants(spec.harness.definitions, context, blobs)
        prober = Prober(task, harness, agent_sandbox.sandbox) if task.is_probe else None
        await variants.apply(await to_thread.run_sync(prober.skills, blobs) if prober else {})
        skills = await watch_skills(context, variants.skills, blobs)

        # 4. Let the agent work.
        judge = resources.gateway(spec.judge) if spec.judge else None
        run = AgentRun(
            spec,
            resources,
            harness,
            context,
            agent_sandbox,
            variants,
            skills,
            browsing,
            replay,
            prober,
            judge,
        )
        outcome = await run_harness(run)

        # 5. Store what it did and left, before the sandbox is removed.
        episode = await _record_episode(run, outcome, packages)

    # 6. Store the apps' state and the web requests, now that nothing can change them.
    app_files = await apps.record() if apps else {}
    web_requests = await context.sites.save() if context.sites else None
    return episode.model_copy(update={"apps": app_files, "web_requests": web_requests})


async def _record_episode(run: AgentRun, outcome: AgentOutcome, packages: bytes) -> Episode:
    """Stop the agent, and store its files, logs and trace. Tests that need its container run here too."""
    agent_sandbox, harness, context = run.agent_sandbox, run.harness, run.context
    sandbox, blobs = agent_sandbox.sandbox, run.resources.blobs

    logger.info("Stopping the agent's processes")
    sandbox_warnings = await agent_sandbox.stop_the_agent()
    sandbox_warnings += await sandbox.limit_warnings()
    await run.variants.files.remove()
    sandbox_warnings += run.variants.warnings()

    logger.info("Taking a snapshot of the workspace")
    snapshot = await sandbox.snapshot()
    workspace = snapshot.tree
    if sandbox.workspace == sandbox.home:
        workspace = _without_harness_files(workspace, context.staged, harness)
    logs = (await sandbox.snapshot(sandbox.home, only=harness.logs)).tree if harness.logs else {}
    trace = await to_thread.run_sync(context.recorder.finish, blobs)
    trace = trace.with_screens(context.screens)
    logger.info("The snapshot holds %d files and folders", len(workspace))

    if failure := _failure_to_start(run, outcome, workspace):
        logger.info("The harness failed to start")
        outcome.fail(failure)
    if not outcome.failure and not outcome.is_cut_by_run_budget:
        outcome.failure = unknown_outcome(context.task, run.skills.uses, outcome.ended_by)

    verifier_inputs = VerifierInputs()
    if not outcome.failure and not outcome.is_cut_by_run_budget:
        try:
            verifier_inputs = await agent_sandbox.collect_for_grading(run.judge, trace)
        except (TaskError, InternalError) as error:
            outcome.failure = error.failure
        except ProviderError as error:
            outcome.failure = error.failure.model_copy(update={"kind": "judge"})

    warnings = [*context.task.warnings, *snapshot.warnings, *sandbox_warnings]
    warnings += [*verifier_inputs.warnings, *outcome.warnings]
    fork_report = None
    if run.spec.fork and run.replay:
        fork_report, fork_warnings = await to_thread.run_sync(report_fork, run.spec.fork, run.replay, trace)
        warnings += fork_warnings

    if context.log:
        logs["output.log"] = await to_thread.run_sync(file_entry, blobs, bytes(context.log))
    if packages:
        logs[PACKAGES_LOG] = await to_thread.run_sync(file_entry, blobs, packages)
    return Episode(
        ended_by=outcome.ended_by,
        staged=await to_thread.run_sync(save_tree, blobs, context.staged),
        workspace=await to_thread.run_sync(save_tree, blobs, workspace),
        trace=await to_thread.run_sync(trace.save, blobs),
        steps=sum(len(step.tool_calls) for step in trace.steps),
        logs=await to_thread.run_sync(save_tree, blobs, logs),
        verification=verifier_inputs.verification,
        artifacts=verifier_inputs.artifacts or {},
        setting=_environment(run, logs[PACKAGES_LOG].digest if packages else ""),
        seconds=round(outcome.seconds, 3),
        startup_seconds=round(outcome.startup_seconds, 3),
        usage=outcome.usage,
        user_usage=outcome.user_usage,
        user_messages=outcome.user_messages,
        fork=fork_report,
        observations=run.prober.observations(outcome.ended_by) if run.prober else (),
        skills=run.skills.uses if context.connection and not outcome.never_called_model else None,
        saw_grading=harness.uses_solution,
        warnings=tuple(warnings),
        failure=outcome.failure,
        is_cut_by_run_budget=outcome.is_cut_by_run_budget,
    )


def _without_harness_files(workspace: Tree, staged: Tree, harness: Harness) -> Tree:
    """Leave out the harness's state, for an agent whose workspace is its home folder."""
    prefixes: tuple[str, ...] = ()
    for path in harness.logs:
        if folder := _STATE_FOLDER.match(path):
            # A harness may keep a file beside its folder, as `.claude.json` is beside `.claude`.
            prefixes += (f"{folder[0]}/", f"{folder[0]}.")

    kept: Tree = {}
    for path, entry in workspace.items():
        if path in staged or not f"{path}/".startswith(prefixes):
            kept[path] = entry
    return kept


def _failure_to_start(run: AgentRun, outcome: AgentOutcome, workspace: Tree) -> Failure | None:
    """Blame the sandbox if the harness died or hung before it called the model or changed a file."""
    if not outcome.never_called_model or outcome.ended_by not in ("harness_crash", "timeout"):
        return None
    if any(change != "unchanged" for change in changes(run.context.staged, workspace).values()):
        return None

    what = "exited before it called the model"
    if outcome.ended_by == "timeout":
        what = f"did not call the model within {outcome.seconds:.0f} s (its startup_seconds in config.toml)"
    log = run.context.log[-1000:].decode(errors="replace").strip() or "(nothing)"
    message = f"{run.spec.harness.label} failed to start: it {what}. Its output ends: {log}"
    return Failure(kind="sandbox", message=message)


def _environment(run: AgentRun, harness_packages: str) -> EpisodeEnvironment:
    spec, agent_sandbox = run.spec, run.agent_sandbox
    task, sandbox, browser = spec.task, agent_sandbox.sandbox, run.browsing.version
    way_in = "browser" if browser else "tools"
    return EpisodeEnvironment(
        task_hash=task.hash,
        sandbox=run.resources.sandboxes.name,
        image=agent_sandbox.image,
        network=task.labels.environment == "open",
        harness_version=spec.harness.version,
        harness_packages=harness_packages,
        model=spec.model.model if spec.model else "",
        timeout_seconds=spec.time_limit,
        task_seconds=spec.seconds if spec.agent_seconds else None,
        limits=sandbox.limits,
        way_in=way_in if task.apps else None,
        browser=browser,
        workspace=run.workspace_path,
        user=agent_sandbox.user,
        shared_verifier=task.has_shared_verifier,
    )


def _failed_build(task: Task, error: BuildError, resources: CellResources) -> Episode:
    """An episode that holds only the log of the image's build. Does blocking I/O."""
    blobs = resources.blobs
    nothing = save_tree(blobs, {})
    log = file_entry(blobs, (error.log or str(error)).encode())
    return Episode(
        ended_by=None,
        staged=nothing,
        workspace=nothing,
        trace=Recorder(task.prompt).finish(blobs).save(blobs),
        logs=save_tree(blobs, {"build.log": log}),
        setting=EpisodeEnvironment(task_hash=task.hash, sandbox=resources.sandboxes.name),
        failure=error.failure,
    )
