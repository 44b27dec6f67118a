"""An HTTP proxy that enforces a task's allow-list.

It runs in the worker, and a supervisor relays the connections to it. The task's containers have no other way out,
so a program that ignores the proxy reaches nothing.
"""

import logging
import socket
from collections.abc import AsyncGenerator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import SocketStream

from ...tasks.common.concurrency import background
from ...tasks.hosts import Hosts, may_connect, may_look_up
from .link import Channel
from .sandbox import Sandbox

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
CONNECT_SECONDS = 15
MAX_CONNECTIONS = 256
MAX_REFUSALS_KEPT = 100

_NOT_FORWARDED = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_CONNECTION_LOST = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)

logger = logging.getLogger(__name__)


class _RefusalError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> bytes:
        body = f"{self}\n".encode()
        head = (
            f"HTTP/1.1 {self.status} {self.status.phrase}\r\ncontent-length: {len(body)}\r\nconnection: close"
        )
        return f"{head}\r\n\r\n".encode() + body


@dataclass(frozen=True)
class _Request:
    host: str
    port: int
    is_tunnel: bool
    first_bytes: bytes
    """What to send to the server before anything else from the client."""


@dataclass(eq=False)
class _Outside:
    """A connection to a server outside the sandbox, with the methods of a Channel."""

    stream: SocketStream
    host: str
    address: str
    scope: anyio.CancelScope

    async def send(self, data: bytes) -> None:
        await self.stream.send(data)

    async def send_eof(self) -> None:
        await self.stream.send_eof()

    async def receive(self) -> bytes:
        try:
            return await self.stream.receive()
        except anyio.EndOfStream:
            return b""


class Proxy:
    """Serves CONNECT and plain HTTP. `own_names` are those that mean the sandbox's own loopback."""

    def __init__(self, sandbox: Sandbox, allowed: Hosts, own_names: Collection[str]) -> None:
        self.refused: list[str] = []
        self._sandbox, self._allowed = sandbox, allowed
        self._own_names = {name.lower() for name in (*LOOPBACK_NAMES, *own_names)}
        self._open: list[_Outside] = []
        self._clients = 0

    def allow(self, hosts: Hosts) -> None:
        """Replace the allow-list, and close the connections that the new one does not allow."""
        self._allowed = hosts
        for connection in self._open:
            if not may_connect(connection.host, connection.address, hosts):
                connection.scope.cancel()

    async def serve(self, client: Channel) -> None:
        self._clients += 1
        try:
            with suppress(*_CONNECTION_LOST):
                request = await _read_request(client)
                if self._clients > MAX_CONNECTIONS:
                    raise _RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections are open.")
                async with self._connect(request.host, request.port) as server:
                    await _relay(request, client, server)
        except _RefusalError as refusal:
            await client.send(refusal.response())
        finally:
            self._clients -= 1

    @asynccontextmanager
    async def _connect(self, host: str, port: int) -> AsyncGenerator[_Outside | Channel]:
        # Some programs ignore NO_PROXY, and ask the proxy for the gateway or a service too.
        means_the_worker = host == "127.0.0.1" and may_connect(host, host, self._allowed)
        if host in self._own_names and not means_the_worker:
            async with self._sandbox.connect(port) as channel:
                yield channel
            return

        stream, address = await _open_first(host, await self._allowed_addresses(host), port)
        async with stream:
            with anyio.CancelScope() as scope:
                connection = _Outside(stream, host, address, scope)
                self._open.append(connection)
                self.allow(self._allowed)  # The list may have changed while the connection was being made.
                try:
                    yield connection
                finally:
                    self._open.remove(connection)

    async def _allowed_addresses(self, host: str) -> list[str]:
        """Resolve the host once. The connection goes to these addresses, so a second answer cannot lead elsewhere."""
        addresses: list[str] = []
        if may_look_up(host, self._allowed):
            for address in await _resolve(host):
                if may_connect(host, address, self._allowed):
                    addresses.append(address)
        if addresses:
            return addresses

        logger.info("The allow-list refused %.200r", host)
        if host not in self.refused and len(self.refused) < MAX_REFUSALS_KEPT:
            self.refused.append(host)
        raise _RefusalError(HTTPStatus.FORBIDDEN, f"The task's network rules do not allow {host}.")


async def _read_request(client: Channel) -> _Request:
    connection = h11.Connection(h11.SERVER)
    try:
        while (head := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await client.receive())
        if not isinstance(head, h11.Request):
            raise ConnectionResetError
        return _parse(head, connection.trailing_data[0])
    except (h11.RemoteProtocolError, ValueError):
        raise _RefusalError(
            HTTPStatus.BAD_REQUEST, "This proxy takes CONNECT, and requests for http:// URLs."
        ) from None


def _parse(head: h11.Request, rest: bytes) -> _Request:
    is_tunnel = head.method == b"CONNECT"
    target = head.target.decode("ascii")
    url = urlsplit(f"http://{target}" if is_tunnel else target)
    host = (url.hostname or "").rstrip(".")
    if url.scheme != "http" or not 0 < len(host) < 254:
        raise ValueError(target)
    if is_tunnel:
        return _Request(host, url.port or 443, True, rest)

    # The client's next request may be for another host, so the server is asked to end the connection after this one.
    path = url.path or "/"
    if url.query:
        path += f"?{url.query}"
    lines = [
        b"%s %s HTTP/%s" % (head.method, path.encode(), head.http_version),
        b"Host: " + url.netloc.rpartition("@")[2].encode(),
        b"Connection: close",
    ]
    for name, value in head.headers.raw_items():
        if name.lower() not in _NOT_FORWARDED:
            lines.append(name + b": " + value)
    return _Request(host, url.port or 80, False, b"\r\n".join([*lines, b"", rest]))


async def _resolve(host: str) -> list[str]:
    try:
        found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise _RefusalError(HTTPStatus.BAD_GATEWAY, f"The name {host} could not be resolved.") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


async def _open_first(host: str, addresses: list[str], port: int) -> tuple[SocketStream, str]:
    for address in addresses:
        with suppress(OSError), anyio.move_on_after(CONNECT_SECONDS):
            return await anyio.connect_tcp(address, port), address
    raise _RefusalError(HTTPStatus.BAD_GATEWAY, f"{host} does not answer on port {port}.")


async def _relay(request: _Request, client: Channel, server: _Outside | Channel) -> None:
    """Copy bytes in both directions until the server has finished or the client has gone."""

    async def upload() -> None:
        with suppress(*_CONNECTION_LOST):
            if request.first_bytes:
                await server.send(request.first_bytes)
            while data := await client.receive():
                await server.send(data)
            await server.send_eof()
        while await client.receive():  # Unread bytes would hold up the other connections on the same link.
            pass

    if request.is_tunnel:
        await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
    async with background() as tasks:
        tasks.start_soon(upload)
        while client.result is None and (data := await server.receive()):
            await client.send(data)
