"""Start a task's services in order, wait until they are ready, and take files out of them.

One small container holds the task's network, and the agent's container and the services join it. So they all share one
loopback interface, no Docker network is needed, and a task with no network stays without one.
"""

import logging
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.runtime.backends.base import (
    Launch,
    OwnImage,
    RunningService,
    ServiceLaunch,
    task_limits,
)
from pawbench_mcp.sandbox.runtime.network.connecting import Network, connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandbox import KILLED, Completed, Sandbox, Snapshot
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.sandbox.runtime.tarballs import read_tarball
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import MAIN_SERVICE, Container, Dependencies, Service
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.failure import SandboxError, TaskError
from pawbench_mcp.tasks.model.hosts import ANY_HOST
from pawbench_mcp.tasks.model.variables import fill_all

SECONDS_TO_LISTEN = 5
SECONDS_TO_COMPLETE = 600
POLL_SECONDS = 0.1
HEALTH_POLL_SECONDS = 0.25

_NETWORK_OWNER_LIMITS = Limits(memory_mb=1024)
_LISTENING = "0A"
_PORT_IS_TAKEN = re.compile(r"address (?:already )?in use|EADDRINUSE", re.IGNORECASE)

logger = logging.getLogger(__name__)


@dataclass
class _StartedService:
    service: Service
    running: RunningService
    health_command: Sequence[str]
    """Empty if the service has no health check, or has passed it."""
    is_failure_reported: bool = False

    @property
    def output_tail(self) -> str:
        return f"The service's output ends: {self.running.output.strip()[-500:]}"

    def why_failed(self) -> str:
        """Say how the service ended, or return an empty string unless it ended with an error."""
        running, name = self.running, self.service.name
        if not running.exit_code:
            return ""
        if _PORT_IS_TAKEN.search(running.output):
            return (
                f"The service {name} needs a port that is already in use. A task's services share one network "
                f"address, so give each a port of its own. {self.output_tail}"
            )
        return f"The service {name} exited with code {running.exit_code}. {self.output_tail}"


@dataclass
class Services:
    """The services beside one container. They run until `stack` is closed."""

    network_owner: Sandbox
    """The small container that holds the network."""
    names: list[str]
    """The services' names and aliases. All of them lead to the loopback interface."""
    network: Network
    sandboxes: Sandboxes
    stack: AsyncExitStack
    _started: dict[str, _StartedService] = field(default_factory=dict[str, _StartedService])

    async def start(self, services: Sequence[Service]) -> None:
        """Start each service once those that it depends on are ready. Raises TaskError if one fails."""
        for service in services:
            await self.wait_for(service.container.depends_on)
            logger.info("Starting the service %s", service.name)
            ports = await self._listening_ports()
            started = await self._launch(service)
            self._started[service.name] = started

            # A health check cannot show a clash of ports, since the other service would answer it.
            with anyio.move_on_after(SECONDS_TO_LISTEN):
                while started.running.exit_code is None and await self._listening_ports() <= ports:
                    await anyio.sleep(POLL_SECONDS)
            self._raise_if_one_failed()

    async def wait_for(self, dependencies: Dependencies) -> None:
        for name, condition in dependencies.items():
            if name == MAIN_SERVICE:
                continue
            started = self._started[name]
            if condition == "service_healthy":
                await self._wait_until_healthy(started)
                if started.health_command:
                    raise TaskError(
                        f"The service {name} exited before its health check passed. {started.output_tail}"
                    )
            elif condition == "service_completed_successfully":
                await self._wait_until_completed(started)

    async def wait_until_ready(self) -> None:
        for started in self._started.values():
            await self._wait_until_healthy(started)
        self._raise_if_one_failed()
        logger.info("The services are ready")

    def take_failures(self) -> list[str]:
        """Describe the services that have failed since this was last called."""
        failures: list[str] = []
        for started in self._started.values():
            reason = started.why_failed()
            if reason and not started.is_failure_reported:
                started.is_failure_reported = True
                failures.append(reason)
        return failures

    async def run(self, name: str, command: str, user: str, seconds: float) -> Completed:
        with anyio.move_on_after(seconds):
            return await self._started[name].running.run(["sh", "-c", command], user)
        return Completed(KILLED, b"", timed_out=True)

    async def snapshot(self, name: str, path: str) -> Snapshot:
        """Store a file or a folder of a service. Paths in the tree are relative to `/`."""
        most_bytes = self.sandboxes.settings.limits.snapshot_mb * MEGABYTE
        not_taken = f"{path} was not taken from the service {name}, because"
        with tempfile.SpooledTemporaryFile(MEGABYTE) as tarball:
            reason = await self._started[name].running.download(path, tarball, most_bytes)
            if reason:
                return Snapshot({}, [f"{not_taken} {reason}."])
            tarball.seek(0)
            try:
                tree = await to_thread.run_sync(read_tarball, tarball, self.sandboxes.blobs)
            except tarfile.TarError:
                return Snapshot({}, [f"{not_taken} it changed while it was read."])

        folder = posixpath.dirname(path).lstrip("/")
        return Snapshot({posixpath.join(folder, inner): entry for inner, entry in tree.items()}, [])

    async def _listening_ports(self) -> set[int]:
        tables = await self.network_owner.run(["cat", "/proc/net/tcp", "/proc/net/tcp6"], cwd="/")
        ports: set[int] = set()
        for line in tables.stdout.decode(errors="replace").splitlines():
            columns = line.split()
            if columns[3:4] == [_LISTENING]:
                ports.add(int(columns[1].rpartition(":")[2], 16))
        return ports

    async def _launch(self, service: Service) -> _StartedService:
        sandboxes, container = self.sandboxes, service.container
        image = await sandboxes.own_image(container)
        launch = ServiceLaunch(
            service,
            image.id,
            task_limits(container, sandboxes.settings.limits, (await sandboxes.machine()).cpus),
            env=self.network.env | fill_all(container.env, sandboxes.settings.task_variables),
            beside=self.network_owner.container_id,
        )
        running = await self.stack.enter_async_context(
            sandboxes.backend.launch_service(launch, sandboxes.blobs)
        )
        return _StartedService(service, running, _health_command(service, image))

    async def _wait_until_healthy(self, started: _StartedService) -> None:
        """Wait until the service has passed its health check, or has exited without an error. Raises TaskError."""
        if not started.health_command:
            return
        service, output = started.service, ""
        logger.info("Waiting for the health check of the service %s", service.name)
        with anyio.move_on_after(service.health_seconds) as deadline:
            while started.running.exit_code is None:
                result = await started.running.run(started.health_command)
                if not result.exit_code:
                    started.health_command = ()
                    return
                output = result.text
                await anyio.sleep(HEALTH_POLL_SECONDS)

        self._raise_if_one_failed()
        if deadline.cancelled_caught:
            raise TaskError(
                f"The health check of the service {service.name} did not pass within {service.health_seconds:g} s. "
                f"{output.strip()[-500:]} {started.output_tail}"
            )

    async def _wait_until_completed(self, started: _StartedService) -> None:
        logger.info("Waiting for the service %s to complete", started.service.name)
        with anyio.move_on_after(SECONDS_TO_COMPLETE) as deadline:
            while started.running.exit_code is None:
                await anyio.sleep(POLL_SECONDS)
        if deadline.cancelled_caught:
            raise TaskError(
                f"The service {started.service.name} did not complete within {SECONDS_TO_COMPLETE} s."
            )
        self._raise_if_one_failed()

    def _raise_if_one_failed(self) -> None:
        for started in self._started.values():
            if reason := started.why_failed():
                raise TaskError(reason)


async def open_services(
    container: Container, main: Launch, sandboxes: Sandboxes, seconds: float, stack: AsyncExitStack
) -> Services:
    """Start the container that holds the network. `main` is how the agent's will be launched, and supplies an image."""
    assert main.own_paths
    paths = replace(main.own_paths, workspace="/")
    launch = replace(main, limits=_NETWORK_OWNER_LIMITS, env={}, own_paths=paths)
    network_mode = sandboxes.settings.task_network.partition(":")[0]
    if launch.network == "direct" and network_mode in ("host", "container"):
        # In a network that other cells have too, their services would clash and could be reached.
        launch = replace(launch, network="filtered")
    network_owner = await stack.enter_async_context(sandboxes.start(launch, seconds))

    names = [MAIN_SERVICE, *container.aliases]
    for service in container.services:
        names += [service.name, *service.container.aliases]
    names = list(dict.fromkeys(names))
    allowed = container.hosts.setup if container.hosts else ANY_HOST
    network = await stack.enter_async_context(
        connect_network(network_owner, InternetRouter(allowed, sandboxes.settings), names)
    )

    lines = "".join(f"127.0.0.1 {name}\n" for name in names)
    written = await network_owner.run(["sh", "-c", "cat >> /etc/hosts"], stdin=lines.encode())
    if written.exit_code:
        raise SandboxError(f"The services' names could not be added to /etc/hosts: {written.text}")
    return Services(network_owner, names, network, sandboxes, stack)


def split_at_main(services: Sequence[Service]) -> tuple[list[Service], list[Service]]:
    """Return the services that start before the agent's container, and those that depend on it."""
    before: list[Service] = []
    after: list[Service] = []
    late_names = {MAIN_SERVICE}
    for service in services:
        if late_names.isdisjoint(service.container.depends_on):
            before.append(service)
        else:
            after.append(service)
            late_names.add(service.name)
    return before, after


def _health_command(service: Service, image: OwnImage) -> Sequence[str]:
    match service.health_test:
        case ("CMD", *words):
            return words
        case ("CMD-SHELL", *words):
            return ["sh", "-c", " ".join(words)]
        case () if image.healthcheck:
            return ["sh", "-c", image.healthcheck.command]
        case _:
            return ()
