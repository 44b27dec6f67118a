"""Resolves names and opens connections for one sandbox, as far as its rules allow."""

import base64
import logging
import socket
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # pyright: ignore

import anyio
from anyio import to_thread
from anyio.abc import AnyByteStream
from anyio.streams.buffered import BufferedByteStream

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.hosts import (
    WORKER_NAME,
    Hosts,
    is_excepted,
    is_listed,
    is_name,
    is_public,
    is_public_name,
    is_vpn_address,
    may_look_up,
)

CONNECT_SECONDS = 15
LOOKUP_SECONDS_BEHIND_PROXY = 3
MAX_REFUSALS_KEPT = 100
MAX_NAMES = 50_000

STAND_INS = ip_network("11.77.0.0/16")
"""Addresses that a sandbox is given for names whose own it cannot use. Harnesses refuse those that look private."""

logger = logging.getLogger(__name__)


class UnreachableError(ConnectionError):
    """A host has no address, or does not answer."""


class RefusedError(UnreachableError):
    """The rules do not allow a host."""


@dataclass(eq=False)
class Connection:
    """A connection to a server outside the sandbox, with the methods of a Channel."""

    stream: AnyByteStream
    host: str
    address: str
    http_proxy_headers: list[tuple[str, str]] | None = None
    """Set if this leads to the user's proxy, which wants a request for a whole URL with these headers."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    async def send(self, data: bytes) -> None:
        await self.stream.send(data)

    async def send_eof(self) -> None:
        with suppress(NotImplementedError):  # A proxy that is reached over TLS cannot be half closed.
            await self.stream.send_eof()

    async def receive(self) -> bytes:
        try:
            return await self.stream.receive()
        except anyio.EndOfStream:
            return b""


class Router(ABC):
    """Decides where a sandbox's names and connections lead, and notes those that it refuses."""

    def __init__(self) -> None:
        self._refused: dict[str, bool] = {}
        """For each host, whether it was refused for being private."""

    @abstractmethod
    async def look_up(self, name: str) -> list[str]:
        """Return the IPv4 addresses that the sandbox should use for a name. Raises UnreachableError."""

    @abstractmethod
    def connect(self, host: str, port: int) -> AbstractAsyncContextManager[Connection]:
        """Connect to a name, or to an address that the sandbox has. Raises UnreachableError."""

    async def prepare(self, sandbox: Sandbox) -> dict[str, str]:
        """Add what the sandbox needs to use this router, and return the variables for its commands."""
        return {}

    def take_warnings(self) -> list[str]:
        """Name the hosts that were refused since this was last called."""
        refused, self._refused = self._refused, {}
        warnings: list[str] = []
        if unlisted := [host for host, is_private in refused.items() if not is_private]:
            warnings.append(f"The task's network rules refused connections to {some_of(unlisted, 8)}.")
        if private := [host for host, is_private in refused.items() if is_private]:
            warnings.append(
                f"Connections to {some_of(private, 8)} were refused, as they are not on the public internet. "
                "PAWBENCH_PRIVATE_HOSTS opens such hosts."
            )
        return warnings

    def _refusal(self, host: str, *, is_private: bool) -> RefusedError:
        logger.info("A connection to %.200r was refused", host)
        if len(self._refused) < MAX_REFUSALS_KEPT:
            self._refused[host] = is_private
        return RefusedError(f"The task's network rules do not allow {host}.")


class InternetRouter(Router):
    """A connection needs a host on the task's list, at a public address or at one that the user has opened."""

    def __init__(self, allowed: Hosts, settings: SandboxSettings) -> None:
        super().__init__()
        self._allowed, self._private = allowed, settings.private_hosts
        self._proxies: dict[str, str] = {}
        for name, value in sorted(settings.downloads.items()):
            if name.lower().endswith("_proxy"):
                self._proxies[name.lower().removesuffix("_proxy")] = value
        self._names_of = defaultdict[str, dict[str, None]](dict)
        """The names for which the sandbox has been given each address."""
        self._stand_ins: dict[str, str] = {}
        self._left_to_proxy: set[str] = set()
        self._open: list[Connection] = []
        self._lookups = anyio.CapacityLimiter(8)

    def allow(self, hosts: Hosts) -> None:
        """Replace the allow-list, and close the connections that the new one does not allow."""
        self._allowed = hosts
        for connection in self._open:
            if not is_listed(connection.host, connection.address, hosts):
                connection.scope.cancel()

    async def look_up(self, name: str) -> list[str]:
        if len(self._names_of) >= MAX_NAMES:
            raise UnreachableError("Too many names have been looked up.")
        addresses = await self._allowed_addresses(name, port=None)
        usable = [address for address in addresses if "." in address and is_public(address)]
        if not usable or self._proxy_for(name, 443) or self._proxy_for(name, 80):
            usable = [self._stand_ins.setdefault(name, str(STAND_INS[len(self._stand_ins) + 1]))]
        for address in usable:
            self._names_of[address][name] = None
        return usable

    @asynccontextmanager
    async def connect(self, host: str, port: int) -> AsyncGenerator[Connection]:
        names = list(self._names_of.get(host, ()))
        if names and ip_address(host) in STAND_INS:
            host, names = names[0], []

        if listed := [name for name in names if is_listed(name, host, self._allowed)]:
            host, addresses = listed[-1], self._permitted(listed[-1], [host], port)
        else:
            addresses = await self._allowed_addresses(host, port)

        if proxy := self._proxy_for(host, port):
            connection = await _open_through(proxy, host, addresses, port)
        else:
            connection = await _open(host, addresses, port)
        async with connection.stream:
            with connection.scope:
                self._open.append(connection)
                self.allow(self._allowed)  # The list may have changed while the connection was being made.
                try:
                    yield connection
                finally:
                    self._open.remove(connection)

    async def _allowed_addresses(self, host: str, port: int | None) -> list[str]:
        """Resolve a host once. The connection goes to these addresses, so a second answer cannot lead elsewhere.

        The list is empty for a name that only the user's proxy can resolve.
        """
        if not may_look_up(host, self._allowed):
            raise self._refusal(host, is_private=False)
        if host == WORKER_NAME:
            return self._permitted(host, ["127.0.0.1"], port)

        proxy_may_resolve = (
            self._proxy_for(host, port or 443) and is_public_name(host) and is_listed(host, "", self._allowed)
        )
        if host not in self._left_to_proxy:
            # Behind a proxy, the machine's resolver may never answer, and the sandbox's waits only a few seconds.
            with anyio.move_on_after(LOOKUP_SECONDS_BEHIND_PROXY if proxy_may_resolve else None):
                found = await to_thread.run_sync(
                    _resolve, host, abandon_on_cancel=True, limiter=self._lookups
                )
                if found:
                    return self._permitted(host, found, port)

        if proxy_may_resolve:
            self._left_to_proxy.add(host)
            return []
        raise UnreachableError(f"The name {host} could not be resolved.")

    def _permitted(self, host: str, addresses: list[str], port: int | None) -> list[str]:
        listed = [address for address in addresses if is_listed(host, address, self._allowed)]
        permitted: list[str] = []
        for address in listed:
            is_outside = is_public(address) and not _is_on_own_link(address)
            # Some VPNs answer every name with an address of their own, and then connect to the name.
            is_behind_vpn = is_vpn_address(address) and is_public_name(host)
            if is_outside or is_behind_vpn or is_excepted(host, address, port, self._private):
                permitted.append(address)
        if not permitted:
            raise self._refusal(host, is_private=bool(listed))
        return permitted

    def _proxy_for(self, host: str, port: int) -> SplitResult | None:
        """Return the user's proxy for a host. One that the user has opened as private is reached directly."""
        url = self._proxies.get("http" if port == 80 else "https")
        if not url or proxy_bypass_environment(host, self._proxies):
            return None
        if is_excepted(host, "" if is_name(host) else host, port, self._private):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")


def _resolve(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _is_on_own_link(address: str) -> bool:
    """Tell whether a public address is this machine's own, or with IPv6 its LAN's. No packet is sent."""
    target = ip_address(address)
    family = socket.AF_INET if target.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        own_link = ip_network((probe.getsockname()[0], 32 if target.version == 4 else 64), strict=False)
        return target in own_link
    return False


async def _open(host: str, addresses: list[str], port: int) -> Connection:
    for address in addresses:
        with suppress(OSError), anyio.move_on_after(CONNECT_SECONDS):
            return Connection(await anyio.connect_tcp(address, port), host, address)
    raise UnreachableError(f"{host} does not answer on port {port}.")


async def _open_through(proxy: SplitResult, host: str, addresses: list[str], port: int) -> Connection:
    """Connect through the user's proxy, by name, since its rules go by names. Most allow no tunnel to port 80."""
    headers: list[tuple[str, str]] = []
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"))
    address = addresses[0] if addresses else ""

    with suppress(OSError, ValueError), anyio.fail_after(CONNECT_SECONDS):
        if proxy.scheme == "https":
            stream = await anyio.connect_tcp(
                proxy.hostname or "", proxy.port or 443, tls=True, tls_standard_compatible=False
            )
        else:
            stream = await anyio.connect_tcp(proxy.hostname or "", proxy.port or 80)
        if port == 80:
            return Connection(stream, host, address, headers)

        tunnel = BufferedByteStream(stream)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", *map(": ".join, headers), "", ""]
        try:
            await tunnel.send("\r\n".join(lines).encode())
            reply = await tunnel.receive_until(b"\r\n\r\n", 65536)
            if reply.split()[1:2] == [b"200"]:
                return Connection(tunnel, host, address)
        except (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
            logger.info("The proxy %s broke off", proxy.hostname)
        await anyio.aclose_forcefully(stream)
    raise UnreachableError(f"The proxy {proxy.hostname} did not connect to {host} on port {port}.")
