"""The network of a task that has services or an allow-list.

One small container holds it, and the agent's container and the services join it, so they all share one loopback
interface. That needs no Docker network, and a task with no network stays without one. The same container relays
connections to the proxy, out of the agent's reach.
"""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

from ...tasks.common.errors import some_of
from ...tasks.container import MAIN_SERVICE, Container
from ...tasks.hosts import ANY_HOST, HostRules, Hosts
from .backends.base import Launch
from .errors import SandboxError
from .limits import Limits
from .proxy import LOOPBACK_NAMES, Proxy
from .sandbox import Sandbox
from .sandboxes import Sandboxes

_LIMITS = Limits(memory_mb=1024)
_LISTENING = "0A"


@dataclass
class TaskNetwork:
    holder: Sandbox
    is_direct: bool
    """Whether it is connected to a Docker network. If not, the proxy is the only way out."""
    names: list[str]
    """The services' names and aliases. All of them lead to the loopback interface."""
    proxy: Proxy | None = None
    env: dict[str, str] = field(default_factory=dict[str, str])
    """The variables that send programs to the proxy."""

    def allow(self, hosts: Hosts) -> None:
        if self.proxy:
            self.proxy.allow(hosts)

    def take_warnings(self) -> list[str]:
        """Name the hosts that were refused since this was last called."""
        if not (self.proxy and self.proxy.refused):
            return []
        refused, self.proxy.refused = self.proxy.refused, []
        return [f"The task's network rules refused connections to {some_of(refused, 8)}."]

    async def listening_ports(self) -> set[int]:
        tables = await self.holder.run(["cat", "/proc/net/tcp", "/proc/net/tcp6"], cwd="/")
        ports: set[int] = set()
        for line in tables.stdout.decode(errors="replace").splitlines():
            columns = line.split()
            if columns[3:4] == [_LISTENING]:
                ports.add(int(columns[1].rpartition(":")[2], 16))
        return ports


@asynccontextmanager
async def open_task_network(
    container: Container, main: Launch, sandboxes: Sandboxes, seconds: float
) -> AsyncGenerator[TaskNetwork]:
    """Start the network for a container. `main` is how that will be launched, and supplies an image that can run."""
    rules = _host_rules(container, sandboxes.settings.task_network)
    is_direct = container.network and not (rules or container.hosts)
    names = _names(container)
    assert main.own
    launch = replace(main, network=is_direct, limits=_LIMITS, env={}, own=replace(main.own, workspace="/"))

    async with AsyncExitStack() as stack:
        holder = await stack.enter_async_context(sandboxes.start(launch, seconds))
        network = TaskNetwork(holder, is_direct, names)
        if names:
            lines = "".join(f"127.0.0.1 {name}\n" for name in names)
            written = await holder.run(["sh", "-c", "cat >> /etc/hosts"], stdin=lines.encode())
            if written.exit_code:
                raise SandboxError(f"The services' names could not be added to /etc/hosts: {written.text}")
        if rules:
            network.proxy = Proxy(holder, rules.setup, names)
            url = await stack.enter_async_context(holder.listen(network.proxy.serve))
            network.env = _proxy_variables(url, names)
        yield network


def _host_rules(container: Container, docker_network: str) -> HostRules | None:
    """Return the rules for the proxy, or None if there is to be no proxy."""
    if not container.network or docker_network == "none":
        return None
    if container.hosts:
        return container.hosts
    if docker_network == "host" or docker_network.startswith("container:"):
        # In a network that other cells have too, their services would clash and could be reached.
        return HostRules(setup=ANY_HOST, agent=ANY_HOST, verifier=ANY_HOST)
    return None


def _names(container: Container) -> list[str]:
    if not container.services:
        return []
    names = [MAIN_SERVICE, *container.aliases]
    for service in container.services:
        names += [service.name, *service.container.aliases]
    return list(dict.fromkeys(names))


def _proxy_variables(url: str, names: list[str]) -> dict[str, str]:
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join([*LOOPBACK_NAMES, *names])}
    return variables | {name.upper(): value for name, value in variables.items()}
