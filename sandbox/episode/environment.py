"""Where an agent works: a sandbox with the task's files in it, or the task's own container."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ...tasks.common.files import Tree
from ...tasks.container import Tests
from ...tasks.model import Task
from ..gateway.gateway import Gateway
from ..runtime.containers import OpenContainer, open_container
from ..runtime.errors import TaskError
from ..runtime.sandbox import Sandbox
from ..runtime.sandboxes import Installed, Sandboxes
from ..verification.artifacts import collect_artifacts
from ..verification.model import TESTS_FOLDER, Verification
from ..verification.verify import verify
from .preflight import obstacles

# A sandbox outlives its agent's clock by this much before it ends by itself, since waits stop that clock.
GRACE_SECONDS = 3600


@dataclass(frozen=True)
class VerifierInputs:
    """What grading needs besides the workspace."""

    verification: Verification | None = None
    artifacts: Tree | None = None
    warnings: Sequence[str] = ()


@dataclass
class AgentSandbox:
    sandbox: Sandbox
    image: str
    staged: Tree
    """The workspace as the agent finds it."""
    user: str

    async def stop_the_agent(self, *, has_finished: bool) -> list[str]:
        """Returns warnings."""
        await self.sandbox.stop_processes()
        return []

    async def hand_over(self, judge: Gateway | None) -> VerifierInputs:
        return VerifierInputs()


@dataclass
class ContainerSandbox(AgentSandbox):
    container: OpenContainer
    sandboxes: Sandboxes
    tests: Tests
    tests_in_the_image: Tree

    async def stop_the_agent(self, *, has_finished: bool) -> list[str]:
        """A task may ask for a server, and its tests or hooks then expect to find that running."""
        is_inspected = not self.tests.container or bool(self.tests.hooks)
        return await self.container.stop_the_agent(unless_serving=has_finished and is_inspected)

    async def hand_over(self, judge: Gateway | None) -> VerifierInputs:
        if self.tests.container:
            artifacts = await collect_artifacts(self.tests, self.container)
            return VerifierInputs(artifacts=artifacts.tree, warnings=artifacts.warnings)
        return VerifierInputs(
            await verify(self.tests, self.container, self.sandboxes, judge, self.tests_in_the_image)
        )


@asynccontextmanager
async def open_agent_sandbox(
    task: Task, sandboxes: Sandboxes, seconds: float, toolkits: Sequence[Installed]
) -> AsyncGenerator[AgentSandbox]:
    """`seconds` is the agent's time. Raises TaskError for a task that cannot be run as it is written."""
    if found := obstacles(task, sandboxes.settings):
        raise TaskError(" ".join(found))

    tests, lifetime = task.tests_beside(seconds), seconds + GRACE_SECONDS
    if not (task.container and tests):
        environment = await sandboxes.environment(task.runtime)
        network = task.labels.environment == "open"
        async with sandboxes.open(
            environment, seconds=lifetime, network=network, toolkits=toolkits
        ) as sandbox:
            await sandbox.put(task.files)
            yield AgentSandbox(sandbox, str(environment), task.files, user="")
        return

    if tests.container:  # Better to fail now than after the agent has been paid for.
        await sandboxes.own_image(tests.container)

    async with open_container(task.container, sandboxes, lifetime + tests.seconds, toolkits) as container:
        sandbox = await container.as_user(task.user)
        if task.files:
            await sandbox.put(task.files)
        staged, in_the_image = await sandbox.snapshot(), await sandbox.snapshot(TESTS_FOLDER)
        yield ContainerSandbox(
            sandbox,
            container.image.id,
            staged.tree,
            task.user or container.default_user,
            container,
            sandboxes,
            tests,
            in_the_image.tree,
        )
