"""Carries a sandbox's connections to their servers. They come redirected, or as requests to an HTTP proxy."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import anyio
import h11

from pawbench_mcp.sandbox.runtime.http import with_ascii_url
from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.network.router import Connection, RefusedError, Router, UnreachableError
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.concurrency import background

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
MAX_CONNECTIONS = 256

_NOT_FORWARDED = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_CONNECTION_LOST = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)


@dataclass(frozen=True)
class _Request:
    """An HTTP request whose head has been read."""

    reader: h11.Connection
    head: h11.Request


class Relay:
    """Serves one sandbox's connections. `own_names` are those that mean its own loopback interface."""

    def __init__(self, sandbox: Sandbox, router: Router, own_names: Collection[str]) -> None:
        self._sandbox, self._router = sandbox, router
        self._own_names = {name.lower() for name in (*LOOPBACK_NAMES, *own_names)}
        self._slots = anyio.Semaphore(MAX_CONNECTIONS)

    async def serve_redirected(self, client: Channel) -> None:
        """A connection that is refused is simply closed, since it may speak any protocol."""
        address, _, port = client.target.rpartition(":")
        with suppress(*_CONNECTION_LOST, ValueError):
            async with self._slots, self._router.connect(address, int(port)) as server:
                is_read_here = server.http_proxy_headers is not None
                await _relay(client, server, await _read_request(client) if is_read_here else None)

    async def serve_as_proxy(self, client: Channel) -> None:
        """Serve CONNECT, or one request for an http:// URL."""
        try:
            request = await _read_request(client)
            is_tunnel = request.head.method == b"CONNECT"
            target = request.head.target.decode("ascii")
            url = urlsplit(f"http://{target}" if is_tunnel else target)
            host, port = (url.hostname or "").rstrip("."), url.port or (443 if is_tunnel else 80)
            if url.scheme != "http" or not 0 < len(host) < 254:
                raise ValueError(target)

            async with self._slots, self._connect(host, port) as server:
                if not is_tunnel:
                    await _relay(client, server, request)
                    return
                await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
                early = request.reader.trailing_data[0]
                if isinstance(server, Connection) and server.http_proxy_headers is not None:
                    await _relay(client, server, await _read_request(client, early))
                else:
                    await _relay(client, server, early)
        except UnreachableError as error:
            status = HTTPStatus.FORBIDDEN if isinstance(error, RefusedError) else HTTPStatus.BAD_GATEWAY
            await client.send(_response(status, str(error)))
        except (h11.RemoteProtocolError, ValueError):
            await client.send(
                _response(HTTPStatus.BAD_REQUEST, "This proxy takes CONNECT, and http:// URLs.")
            )
        except _CONNECTION_LOST:
            return

    def _connect(self, host: str, port: int) -> AbstractAsyncContextManager[Connection | Channel]:
        # Some programs ignore NO_PROXY, and ask the proxy for the gateway or a service too.
        return self._sandbox.connect(port) if host in self._own_names else self._router.connect(host, port)


def _response(status: HTTPStatus, message: str) -> bytes:
    body = f"{message}\n".encode()
    head = f"HTTP/1.1 {status} {status.phrase}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
    return head.encode() + body


async def _read_request(client: Channel, first_bytes: bytes = b"") -> _Request:
    reader = h11.Connection(h11.SERVER)
    if first_bytes:
        reader.receive_data(first_bytes)
    while (head := reader.next_event()) is h11.NEED_DATA:
        reader.receive_data(with_ascii_url(await client.receive()))
    if not isinstance(head, h11.Request):
        raise ConnectionResetError
    return _Request(reader, head)


async def _relay(client: Channel, server: Connection | Channel, start: _Request | bytes | None) -> None:
    """Copy bytes in both directions until the server has finished or the client has gone.

    `start` is what has been read from the client. If it is a request, only that request is sent on.
    """

    async def upload() -> None:
        with suppress(*_CONNECTION_LOST, ValueError):
            if isinstance(start, _Request):
                await _send_request(start, client, server)
            else:
                if start:
                    await server.send(start)
                while data := await client.receive():
                    await server.send(data)
                await server.send_eof()
        await client.ended.wait()
        tasks.cancel_scope.cancel()

    async with background() as tasks:
        tasks.start_soon(upload)
        while data := await server.receive():
            await client.send(data)


async def _send_request(request: _Request, client: Channel, server: Connection | Channel) -> None:
    """Send one request. The client's next may be for another host, so the server is asked to close after it."""
    head = request.head
    host, target = dict(head.headers).get(b"host", b"").decode("ascii"), head.target.decode("ascii")
    if not target.startswith("/"):
        url = urlsplit(target)
        host = url.netloc.rpartition("@")[2]
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")

    own_headers = [("Connection", "close")]
    if isinstance(server, Connection) and server.http_proxy_headers is not None:
        host = f"[{server.host}]" if ":" in server.host else server.host
        target = f"http://{host}{target}"
        own_headers += server.http_proxy_headers
    headers = [(name.encode(), value.encode()) for name, value in [("Host", host), *own_headers]]
    headers += [
        (name, value) for name, value in head.headers.raw_items() if name.lower() not in _NOT_FORWARDED
    ]

    writer = h11.Connection(h11.CLIENT)
    await server.send(writer.send(h11.Request(method=head.method, target=target, headers=headers)))
    while not isinstance(event := request.reader.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            await server.send(writer.send(event))
        else:
            request.reader.receive_data(await client.receive())
    if end := writer.send(event):
        await server.send(end)
