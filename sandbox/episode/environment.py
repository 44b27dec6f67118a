"""Where an agent works: a sandbox with the task's files in it, or the task's own container.

The functions on obstacles say beforehand why that cannot be set up, as far as the task and the settings show.
"""

import logging
import re
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.sandbox.episode.verification.artifacts import collect_artifacts, run_hooks
from pawbench_mcp.sandbox.episode.verification.composite import plugin_obstacles
from pawbench_mcp.sandbox.episode.verification.judge_route import why_a_judge_is_needed
from pawbench_mcp.sandbox.episode.verification.steps import SETUP_SECONDS, StepRunner, set_up_step
from pawbench_mcp.sandbox.episode.verification.verify import verify
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.containers import OpenContainer, open_container
from pawbench_mcp.sandbox.runtime.network.connecting import Network, connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.task_setup import starting_files
from pawbench_mcp.sandbox.runtime.toolkit import Installed
from pawbench_mcp.sandbox.sites.serving import Sites
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import Container, TaskStep, Tests
from pawbench_mcp.tasks.model.episode import Ending, Verification
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.hosts import ANY_HOST
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.model.variables import named_in

# A sandbox ends by itself this long after the agent's time limit. The margin is for waits, which pause the clock.
GRACE_SECONDS = 3600

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VerifierInputs:
    """What grading needs besides the workspace."""

    verification: Verification | None = None
    artifacts: Tree | None = None
    warnings: Sequence[str] = ()


@dataclass
class AgentSandbox:
    """An agent's sandbox in the shared task environment. The subclasses are for a task's own container."""

    sandbox: Sandbox
    image: str
    staged: Tree
    """The workspace as the agent finds it."""
    network: Network
    user: str
    sites: Sites | None = field(default=None, kw_only=True)

    async def stop_the_agent(self) -> list[str]:
        """Stop the agent's processes, and return any warnings."""
        await self.sandbox.stop_processes()
        return self.network.take_warnings() + (self.sites.warnings() if self.sites else [])

    async def begin_turn(self, number: int) -> None:
        """Prepare the sandbox for a turn. Turns count from 1, and the agent's clock does not run meanwhile."""

    async def end_turn(self, number: int, ending: Ending, judge: Gateway | None, trace: Trace) -> bool:
        """Return whether the next turn may begin. It is called between two turns, and not after the last."""
        return ending == "finished"

    async def collect_for_grading(self, judge: Gateway | None, trace: Trace) -> VerifierInputs:
        """Collect what grading needs from the sandbox before it is removed."""
        return VerifierInputs()


@asynccontextmanager
async def open_agent_sandbox(
    task: Task,
    sandboxes: Sandboxes,
    seconds: float,
    toolkits: Sequence[Installed],
    agent_seconds: float | None = None,
) -> AsyncGenerator[AgentSandbox]:
    """Start a sandbox with the task's files in it. Raises TaskError for a task that cannot be run as written.

    `seconds` is the task's time limit. `agent_seconds` is the agent's, if that differs.
    """
    if found := obstacles(task, sandboxes.settings):
        raise TaskError(" ".join(found))

    logger.info("Opening the %s sandbox", sandboxes.name)
    started = time.monotonic()
    lifetime = (agent_seconds or seconds) + GRACE_SECONDS
    tests = task.scaled_tests(seconds)
    if task.container and tests:
        steps = task.scaled_steps(seconds)
        opening = _in_own_container(task, task.container, tests, steps, sandboxes, lifetime, toolkits)
    else:
        opening = _in_task_environment(task, sandboxes, lifetime, toolkits)

    # If a snapshot reaches its limits, it keeps first whatever the task's messages may name.
    words = re.findall(r"[\w.-]+", task.written_messages)
    words += re.findall(r"[\w.-]+", task.written_messages, re.ASCII)  # Chinese has no spaces around a name.
    names = {word.rstrip(".") for word in words}

    async with opening as agent_sandbox:
        agent_sandbox.sandbox.keep_first = ["output", *sorted(names)]
        logger.info("The sandbox is ready after %.1f s", time.monotonic() - started)
        yield agent_sandbox
        logger.info("Closing the sandbox")


def obstacles(task: Task, settings: SandboxSettings) -> list[str]:
    """The reasons why the task cannot be run. Each gives the cause and the fix."""
    found = [task.why_unsupported] if task.unsupported else []

    withheld = withheld_variables(task, settings)
    required = [name for name, is_required in withheld.items() if is_required]
    if required:
        found.append(
            f"It needs the variables {some_of(required)}. To give them to the task's code and its agent, set them, "
            "and list them in PAWBENCH_TASK_VARIABLES."
        )
    limits, size = settings.limits, sum(entry.size for entry in task.files.values())
    if not task.container and (
        len(task.files) >= limits.snapshot_files or size >= limits.snapshot_mb * MEGABYTE
    ):
        found.append(
            f"Its starting files fill a snapshot ({limits.snapshot_files} files, {limits.snapshot_mb} MB), so the "
            "agent's work would not be graded whole. Raise snapshot_files and snapshot_mb under [limits]."
        )
    if task.plugin:
        found += plugin_obstacles([task.plugin], settings)
    return found


def obstacles_without_judge(task: Task, settings: SandboxSettings) -> list[str]:
    """The further reasons why the task cannot be run if the run has no judge."""
    reasons = [why_a_judge_is_needed(tests, set(settings.task_variables)) for tests in task.all_tests]
    return list(dict.fromkeys(filter(None, reasons)))


def withheld_variables(task: Task, settings: SandboxSettings) -> dict[str, bool]:
    """The host's variables that the task names but does not get, and whether each one is required."""
    templates: list[str] = []
    for container in task.containers:
        templates += container.env.values()
        if container.build:
            templates += container.build.arguments.values()
    for tests in task.all_tests:
        from_judge = tests.judge_variables
        templates += [template for name, template in tests.env.items() if name not in from_judge]

    named = named_in(templates)
    return {name: is_required for name, is_required in named.items() if name not in settings.task_variables}


@asynccontextmanager
async def _in_task_environment(
    task: Task, sandboxes: Sandboxes, lifetime: float, toolkits: Sequence[Installed]
) -> AsyncGenerator[AgentSandbox]:
    environment = await sandboxes.environment_for(task)
    sites = None
    if task.web:
        # Its router needs the library for certificates, which is slow to import.
        from pawbench_mcp.sandbox.runtime.network.simulated import SimulatedRouter

        sites = Sites(task.web, sandboxes.blobs)
        kind, router = "filtered", await to_thread.run_sync(SimulatedRouter, sites.hosts, sites.answer)
    else:
        kind = sandboxes.open_network if task.labels.environment == "open" else "none"
        router = InternetRouter(ANY_HOST, sandboxes.settings)

    async with (
        sandboxes.open(environment, seconds=lifetime, network=kind, toolkits=toolkits) as sandbox,
        connect_network(sandbox, router) as network,
    ):
        staged = await starting_files(task, environment, sandbox)
        await sandbox.put(staged)
        yield AgentSandbox(sandbox, str(environment), staged, network, user="", sites=sites)


@asynccontextmanager
async def _in_own_container(
    task: Task,
    container: Container,
    tests: Tests,
    steps: Sequence[TaskStep],
    sandboxes: Sandboxes,
    lifetime: float,
    toolkits: Sequence[Installed],
) -> AsyncGenerator[AgentSandbox]:
    for needed in task.containers:  # If one cannot be built, fail before the agent is paid for.
        await sandboxes.own_image(needed)

    lifetime += sum(step.tests.seconds + SETUP_SECONDS for step in steps) or tests.seconds
    async with open_container(container, sandboxes, lifetime, toolkits) as opened:
        sandbox = await opened.as_user(task.user)
        sandbox.spares_background = True  # The tests may need a server from a command that ran out of time.
        if task.files:
            await sandbox.put(task.files)
        if container.skills:
            await opened.root.put(container.skills, container.skills_dir)
        if steps:
            await set_up_step(steps[0], sandbox)
        opened.enter_phase("agent")

        staged = (await sandbox.snapshot()).tree
        tests_in_the_image = (await sandbox.snapshot(tests.folder)).tree
        image, network, user = opened.image.id, opened.network, task.user or opened.default_user
        if steps:
            runner = StepRunner(steps, opened, sandbox, sandboxes, task.files, tests_in_the_image)
            yield _SteppedSandbox(sandbox, image, staged, network, user, runner)
        else:
            yield _ContainerSandbox(
                sandbox, image, staged, network, user, opened, sandboxes, tests, tests_in_the_image
            )


@dataclass
class _ContainerSandbox(AgentSandbox):
    """A task's own container. Its tests run in it, or on the artifacts that are taken out of it."""

    container: OpenContainer
    sandboxes: Sandboxes
    tests: Tests
    tests_in_the_image: Tree

    async def stop_the_agent(self) -> list[str]:
        return await _stop_the_agent(self.container, self.tests)

    async def collect_for_grading(self, judge: Gateway | None, trace: Trace) -> VerifierInputs:
        if self.tests.container:
            artifacts = await collect_artifacts(self.tests, self.container)
            return VerifierInputs(artifacts=artifacts.tree, warnings=artifacts.warnings)

        warnings = await run_hooks(self.tests, self.container)
        verification = await verify(
            self.tests, self.container, self.sandboxes, judge, self.tests_in_the_image, trace
        )
        return VerifierInputs(verification, warnings=warnings)


@dataclass
class _SteppedSandbox(AgentSandbox):
    """The container of a task with steps. Each turn is one step."""

    runner: StepRunner

    async def stop_the_agent(self) -> list[str]:
        return await _stop_the_agent(self.runner.container, self.runner.current.tests)

    async def begin_turn(self, number: int) -> None:
        # A variant may add a message after the last step. It belongs to that step.
        self.runner.number = min(number, len(self.runner.steps))

    async def end_turn(self, number: int, ending: Ending, judge: Gateway | None, trace: Trace) -> bool:
        """As in Harbor, a step that the agent did not finish is verified like any other, and the next may follow."""
        if number >= len(self.runner.steps):
            return ending == "finished"
        return await self.runner.advance(judge, trace)

    async def collect_for_grading(self, judge: Gateway | None, trace: Trace) -> VerifierInputs:
        return VerifierInputs(await self.runner.finish(judge, trace))


async def _stop_the_agent(container: OpenContainer, tests: Tests) -> list[str]:
    """Leave the agent's background processes if tests or hooks inspect this container, as Harbor does.

    A task may ask for a server or a watcher, and its tests then expect to find that running.
    """
    is_inspected = not tests.container or bool(tests.hooks)
    return [*await container.stop_the_agent(unless_serving=is_inspected), *container.take_warnings()]
