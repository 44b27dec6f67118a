"""A task's own container, started as Harbor's format says: its user, folder, limits, entry point and health check."""

import logging
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

import anyio

from pawbench_mcp.sandbox.runtime.backends.base import Launch, OwnImage, task_limits
from pawbench_mcp.sandbox.runtime.network.connecting import Network, connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandbox import Account, Completed, Sandbox, SandboxPaths
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.services import HEALTH_POLL_SECONDS, Services, open_services, split_at_main
from pawbench_mcp.sandbox.runtime.toolkit import Installed, Toolkit
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.container import MAIN_SERVICE, Container, Healthcheck, Service
from pawbench_mcp.tasks.model.failure import SandboxError, TaskError
from pawbench_mcp.tasks.model.hosts import ANY_HOST, HostRules
from pawbench_mcp.tasks.model.variables import Templates, fill_all

RUNTIME = Toolkit(
    name="runtime",
    version="1",
    conda=("python=3.12",),
    steps=('python -m compileall -q -f -x "site-packages|lib2to3|idlelib|test" "$PREFIX/lib/python3.12"',),
)
"""The Python that the supervisor runs on, since the image may have none. It is not on the agent's PATH."""

UNFIT_IMAGE = (
    "The task's image must be for this processor, with bash and glibc 2.28 or newer. Alpine has neither."
)
GUEST_SCRIPT_SECONDS = 60
IDLE = ("sh", "-c", "sleep infinity")

_ACCOUNT = guest_source(__file__, "account.py")
_PROCESSES = guest_source(__file__, "processes.py")
_LOG_FOLDERS = "mkdir -p /logs/{agent,verifier,artifacts} && chmod 777 /logs/{agent,verifier,artifacts}"
_ADD_USER = (
    'id "$0" || useradd --create-home --shell /bin/bash "$0" && mkdir -p /workspace && chown -R "$0" /workspace'
    " && { git config --system --add safe.directory '*' || true; }"
)

logger = logging.getLogger(__name__)


@dataclass
class OpenContainer:
    """A task's container while it runs. `root` runs commands in it as root."""

    root: Sandbox
    launch: Launch
    network: Network
    image: OwnImage
    default_user: str
    variables: Mapping[str, str]
    home: str = ""
    """The home folder for every user, if the image or the task sets HOME."""
    entry_point: int = 0
    """The process id of the image's entry point, if one was started."""
    has_agents_processes: bool = False
    """Whether processes that the agent started in the background have been left running."""
    env: Mapping[str, str] = field(default_factory=dict[str, str])
    """The variables that the image and the task set."""
    services: Services | None = None
    host_rules: HostRules | None = None

    def enter_phase(self, phase: Literal["setup", "agent", "verifier"]) -> None:
        """Switch to the allow-list of this phase, if the container has allow-lists."""
        if self.host_rules:
            self.network.allow(getattr(self.host_rules, phase))

    def take_warnings(self) -> list[str]:
        """Name the services that have failed, and the hosts that were refused, since this was last called."""
        failures = self.services.take_failures() if self.services else []
        return failures + self.network.take_warnings()

    @asynccontextmanager
    async def with_private_folders(
        self, folders: Sequence[str], sandboxes: Sandboxes, seconds: float
    ) -> AsyncGenerator["OpenContainer"]:
        """Yield a view of this container whose commands have empty `folders` that no other process can touch.

        It is a second container, which starts with the right to mount. So it must not start from the task's image.
        Raises TamperedError.
        """
        stock = await sandboxes.environment("stock")
        launch = replace(
            self.launch,
            image=stock.image,
            network="none",
            network_of=self.root.container_id,
            env={**self.network.env, **self.env},
            private_folders=tuple(folders),
        )
        async with sandboxes.start(launch, seconds) as root:
            yield replace(self, root=root)

    async def as_user(self, user: str = "") -> Sandbox:
        found = await _run_guest_script(self.root, _ACCOUNT, user or self.default_user)
        if found.exit_code:
            raise TaskError(found.text.strip()[-500:])

        account = Account.model_validate_json(found.stdout)
        return self.root.as_account(account, home=self.home or account.home)

    def fill(self, templates: Templates) -> dict[str, str]:
        return fill_all(templates, self.variables)

    async def stop_the_agent(self, *, unless_serving: bool) -> list[str]:
        """Stop the agent's processes, but not those of the image's entry point. Returns any warnings.

        With `unless_serving`, what the agent started in the background keeps running, and a warning names it.
        The harness, and a command that was still running, have been stopped by then.
        """
        self.has_agents_processes = False
        if unless_serving:
            listed = await _run_guest_script(self.root, _PROCESSES, "list", str(self.entry_point))
            if not listed.exit_code:
                names = listed.stdout.decode(errors="replace").splitlines()
                if not names:
                    return []
                self.has_agents_processes = True
                return [
                    f"The agent's background processes were left running for the tests: {some_of(names, 8)}."
                ]
        elif self.entry_point:
            stopped = await _run_guest_script(self.root, _PROCESSES, "stop", str(self.entry_point))
            if not stopped.exit_code:
                return []

        await self.root.stop_processes()  # This works even when no process can be started.
        return []


@asynccontextmanager
async def open_container(
    container: Container, sandboxes: Sandboxes, seconds: float, toolkits: Sequence[Installed] = ()
) -> AsyncGenerator[OpenContainer]:
    """Start a task's container and wait until it is healthy.

    Raises TaskError if the task is at fault, and SandboxError if the engine is.
    """
    variables = sandboxes.settings.task_variables
    image = await sandboxes.own_image(container)
    runtime = await sandboxes.installed(RUNTIME)
    launch = Launch(
        image.id,
        sandboxes.backend.network_for(bool(container.hosts)) if container.network else "none",
        task_limits(container, sandboxes.settings.limits, (await sandboxes.machine()).cpus),
        {toolkit.key: toolkit.prefix for toolkit in (runtime, *toolkits)},
        own_paths=SandboxPaths(
            container.workdir or image.workdir, home="/tmp", python=f"{runtime.prefix}/bin/python"
        ),
        env=image.env | fill_all(container.env, variables),
    )

    async with AsyncExitStack() as stack:
        services = None
        first_services, last_services = split_at_main(container.services)
        try:
            if container.services:
                services = await open_services(container, launch, sandboxes, seconds, stack)
                network = services.network
                launch = replace(
                    launch,
                    network="none",
                    network_of=services.network_owner.container_id,
                    env=image.env | network.env | fill_all(container.env, variables),
                )
                root = await stack.enter_async_context(sandboxes.start(launch, seconds))
            else:
                root = await stack.enter_async_context(sandboxes.start(launch, seconds))
                allowed = container.hosts.setup if container.hosts else ANY_HOST
                network = await stack.enter_async_context(
                    connect_network(root, InternetRouter(allowed, sandboxes.settings))
                )
        except SandboxError as error:
            if re.search(r"no such file|GLIBC|exec format", str(error)):
                raise TaskError(f"{UNFIT_IMAGE} {error}") from error
            raise

        await _run_or_fail(root, ["bash", "-c", _LOG_FOLDERS], UNFIT_IMAGE)
        if container.new_user:
            await _run_or_fail(
                root, ["bash", "-c", _ADD_USER, container.new_user], "The agent's user could not be added."
            )

        opened = OpenContainer(
            root,
            launch,
            network,
            image,
            default_user=container.user or image.user,
            variables=variables,
            home=launch.env.get("HOME", ""),
            env=launch.env,
            services=services,
            host_rules=container.hosts,
        )
        if services:
            await services.start(first_services)
            await services.wait_for(container.depends_on)
        await _start_main(opened, container, last_services)
        yield opened


async def wait_until_healthy(sandbox: Sandbox, check: Healthcheck, name: str) -> None:
    """Repeat a check until it passes. Raises TaskError, which begins with its `name`, if time runs out."""
    logger.info("%s has %g s to pass", name, check.seconds)
    output = ""
    with anyio.move_on_after(check.seconds):
        while True:
            result = await sandbox.run(check.command, merge=True)
            if result.exit_code == 0:
                return
            output = result.text
            await anyio.sleep(HEALTH_POLL_SECONDS)
    raise TaskError(f"{name} did not pass within {check.seconds:g} s. {output[-500:]}".strip())


async def _start_main(opened: OpenContainer, container: Container, dependents: Sequence[Service]) -> None:
    """Start the container's entry point and the services that depend on it, and wait until everything is healthy."""
    entrypoint = container.entrypoint
    if entrypoint is None:
        entrypoint = opened.image.entrypoint
    if entrypoint or container.command:
        logger.info("Starting the image's entry point")
        sandbox = await opened.as_user()
        command = [*entrypoint, *(container.command or IDLE)]
        started = await _run_guest_script(sandbox, _PROCESSES, "start", *command, cwd=sandbox.workspace)
        if started.exit_code:
            raise TaskError(f"The image's entry point failed: {started.text.strip()[-1000:]}")
        opened.entry_point = int(started.stdout)

    async def wait_for_main() -> None:
        if healthcheck := container.healthcheck or opened.image.healthcheck:
            await wait_until_healthy(await opened.as_user(), healthcheck, "The task's health check")

    if opened.services:
        conditions = {service.container.depends_on.get(MAIN_SERVICE) for service in dependents}
        if "service_healthy" in conditions:
            await wait_for_main()
        await opened.services.start(dependents)
        await opened.services.wait_until_ready()
    await wait_for_main()


async def _run_or_fail(sandbox: Sandbox, command: Sequence[str], failure_message: str) -> None:
    result = await sandbox.run(command, merge=True)
    if result.exit_code:
        raise TaskError(f"{failure_message} {result.text.strip()[-500:]}")


async def _run_guest_script(sandbox: Sandbox, source: str, *arguments: str, cwd: str = "/") -> Completed:
    """Run Python source in the sandbox. It runs in / by default, since the agent may have removed the workspace."""
    command = [sandbox.python, "-I", "-S", "-c", source, *arguments]
    return await sandbox.run(command, cwd=cwd, seconds=GUEST_SCRIPT_SECONDS)
