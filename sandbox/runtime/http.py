"""HTTP/1.1 on a connection that a sandbox's supervisor has relayed. The host opens no port for it."""

import json
import re
import string
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol
from urllib.parse import quote_from_bytes

import anyio
import h11

from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.limits import MEGABYTE

MAX_BODY_BYTES = 64 * MEGABYTE
EVENTS = "text/event-stream"

_REQUEST_LINE = re.compile(rb"\A[A-Z]+ [^ \r\n]+")


class Client(Protocol):
    async def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Return the next bytes, or empty bytes once the client has gone."""
        ...


class EventStream:
    """Lets a handler send server-sent events while it works. The first fixes the status at 200."""

    def __init__(self, connection: h11.Connection, channel: Client) -> None:
        self._connection = connection
        self._channel = channel
        self._sending = anyio.Lock()

    @property
    def has_begun(self) -> bool:
        return self._connection.our_state is h11.SEND_BODY

    async def send(self, events: bytes) -> None:
        async with self._sending:
            head = b"" if self.has_begun else _head(self._connection, Response(b"", content_type=EVENTS), [])
            await self._channel.send(head + self._connection.send(h11.Data(events)))


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes
    events: EventStream | None = None
    """If the handler uses this, only the body of its response is sent, as the end of the stream."""


@dataclass(frozen=True)
class Response:
    body: bytes
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict[str, str])


Handler = Callable[[Request], Awaitable[Response]]
Answer = Callable[[str, Request], Awaitable[Response]]
"""A handler for several sites. It is also given the origin, such as `https://shop.example`."""


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content).encode(), status)


async def serve_http(handler: Handler, channel: Client) -> None:
    """Answer requests until the client disconnects or breaks the protocol."""
    connection = h11.Connection(h11.SERVER)
    try:
        while request := await _read_request(connection, channel):
            response = await _cancel_on_disconnect(handler(request), connection, channel)
            if response:
                await _write_response(connection, channel, response, head_only=request.method == "HEAD")
            if connection.our_state is not h11.DONE:
                return
            connection.start_next_cycle()
    except h11.RemoteProtocolError as error:
        if connection.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            refusal = json_response({"error": {"message": str(error)}}, error.error_status_hint)
            if connection.our_state is not h11.IDLE:  # The request may have been a HEAD.
                refusal = Response(b"", refusal.status)
            await _write_response(connection, channel, refusal, head_only=False)


async def _cancel_on_disconnect(
    answer: Awaitable[Response], connection: h11.Connection, channel: Client
) -> Response | None:
    """Wait for the response, or cancel the handler and return None if the client disconnects first.

    A client that times out sends its request again, so the first one must not keep being retried and paid for.
    """
    async with background() as watch:

        async def watch_for_disconnect() -> None:
            while data := await channel.receive():
                connection.receive_data(data)
            watch.cancel_scope.cancel()

        watch.start_soon(watch_for_disconnect)
        return await answer
    return None


async def _read_request(connection: h11.Connection, channel: Client) -> Request | None:
    head: h11.Request | None = None
    body = bytearray()

    while True:
        event = connection.next_event()
        if isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            break
        if isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
            if len(body) > MAX_BODY_BYTES:
                raise h11.RemoteProtocolError("The request is too large.", error_status_hint=413)
        else:
            if connection.they_are_waiting_for_100_continue:
                await channel.send(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            data = await channel.receive()
            connection.receive_data(data if head else with_ascii_url(data))

    if head is None:
        return None
    path, _, query = head.target.decode("latin-1").partition("?")
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in head.headers}
    return Request(head.method.decode(), path, query, headers, bytes(body), EventStream(connection, channel))


def with_ascii_url(start: bytes) -> bytes:
    """Escape the URL at the start of a request. curl sends a query's other characters as they are, and h11 refuses."""
    return _REQUEST_LINE.sub(lambda line: quote_from_bytes(line[0], string.printable).encode(), start)


async def _write_response(
    connection: h11.Connection, channel: Client, response: Response, head_only: bool
) -> None:
    body = b"" if head_only else response.body
    data = b""
    if connection.our_state is not h11.SEND_BODY:
        data = _head(connection, response, [("content-length", str(len(response.body)))])
    if body:
        data += connection.send(h11.Data(body))
    await channel.send(data + connection.send(h11.EndOfMessage()))


def _head(connection: h11.Connection, response: Response, more_headers: list[tuple[str, str]]) -> bytes:
    headers = [("content-type", response.content_type), *response.headers.items(), *more_headers]
    reason = HTTPStatus(response.status).phrase
    return connection.send(h11.Response(status_code=response.status, headers=headers, reason=reason))
