"""Let builds and installs reach a proxy or a mirror on this machine's loopback, which in a container is its own.

The host's network would do that too, but would open every other local port to a task's Dockerfile.
"""

import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from docker.errors import NotFound

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.engine import forward, is_remote
from pawbench_mcp.sandbox.runtime.environment import on_loopback

DESKTOP_HOST = "host.docker.internal"
"""How a container in a virtual machine on this computer reaches the computer's loopback."""

logger = logging.getLogger(__name__)

Address = tuple[str, int]


@contextmanager
def reachable_downloads(api: Any, settings: SandboxSettings) -> Generator[dict[str, str]]:
    """Yield the download variables as a container on the build network needs them. Does blocking I/O."""
    variables = dict(settings.downloads)
    local = on_loopback(variables)
    if not local or (settings.build_network == "host" and not is_remote(api)):
        yield variables
        return

    with ExitStack() as relays:
        routes = {target: _route(api, settings, target, relays) for target in set(local.values())}
        for name, target in local.items():
            route, is_proxy = routes[target], name.lower().endswith("_proxy")
            if route:
                variables[name] = _with_address(variables[name], route)
            elif is_proxy:  # A mirror stays, so that no package comes from a public index in its place.
                logger.warning(
                    "The engine cannot reach this machine's loopback, so builds do without %s", name
                )
                del variables[name]
            if route and not is_proxy:
                exempt = [variables.get("no_proxy") or variables.get("NO_PROXY"), route[0]]
                variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, exempt))
        yield variables


def _with_address(value: str, address: Address) -> str:
    url = urlsplit(value if "://" in value else f"http://{value}")
    login, at, _ = url.netloc.rpartition("@")
    return url._replace(netloc=f"{login}{at}{address[0]}:{address[1]}").geturl()


def _route(api: Any, settings: SandboxSettings, target: Address, relays: ExitStack) -> Address | None:
    """Return the address at which the build network reaches `target`, or None if it cannot."""
    if is_remote(api):
        return None
    if sys.platform == "darwin" or "Docker Desktop" in api.info()["OperatingSystem"]:
        return DESKTOP_HOST, target[1]

    network = "bridge" if settings.build_network in ("", "default") else settings.build_network
    subnets: list[dict[str, str]] = []
    with suppress(NotFound):
        subnets = api.inspect_network(network)["IPAM"]["Config"] or []
    for subnet in subnets:
        with suppress(OSError, ValueError):  # A rootless engine's gateway is no address of this machine.
            clients = ipaddress.IPv4Network(subnet["Subnet"])
            # An engine may not name the gateway until its first restart.
            gateway = subnet.get("Gateway") or str(clients[1])
            return relays.enter_context(_relay(gateway, clients, target))
    return None


@contextmanager
def _relay(gateway: str, clients: ipaddress.IPv4Network, target: Address) -> Generator[Address]:
    def carry(client: socket.socket) -> None:
        try:
            forward(client, *target)
        except OSError as error:
            logger.info("A build's connection to %s:%d broke: %s", *target, error)

    def accept() -> None:
        with suppress(OSError):  # The listener has been shut down.
            while True:
                client, (address, _) = listener.accept()
                if ipaddress.IPv4Address(address) in clients:
                    threading.Thread(target=carry, args=(client,), daemon=True).start()
                else:
                    client.close()

    with socket.create_server((gateway, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()
        finally:
            listener.shutdown(socket.SHUT_RDWR)
