"""HTTP/1.1 on a connection that a sandbox's supervisor has relayed. The host opens no port for it."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from http import HTTPStatus

import h11

from ...tasks.common.concurrency import background
from ...tasks.common.limits import MEGABYTE
from .link import Channel

MAX_BODY_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


@dataclass(frozen=True)
class Response:
    body: bytes | AsyncGenerator[bytes]
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict[str, str])


Handler = Callable[[Request], Awaitable[Response]]


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content).encode(), status)


async def serve_http(handler: Handler, channel: Channel) -> None:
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
            await _write_response(
                connection, channel, refusal, head_only=connection.our_state is not h11.IDLE
            )


async def _cancel_on_disconnect(
    answer: Awaitable[Response], connection: h11.Connection, channel: Channel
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


async def _read_request(connection: h11.Connection, channel: Channel) -> Request | None:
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
            connection.receive_data(await channel.receive())

    if head is None:
        return None
    path, _, query = head.target.decode("latin-1").partition("?")
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in head.headers}
    return Request(head.method.decode(), path, query, headers, bytes(body))


async def _write_response(
    connection: h11.Connection, channel: Channel, response: Response, head_only: bool
) -> None:
    body = b"" if head_only else response.body
    headers = [("content-type", response.content_type), *response.headers.items()]
    if isinstance(body, bytes):
        headers.append(("content-length", str(len(body))))
    reason = HTTPStatus(response.status).phrase
    head = connection.send(h11.Response(status_code=response.status, headers=headers, reason=reason))

    if isinstance(body, bytes):
        await channel.send(head + (connection.send(h11.Data(body)) if body else b""))
    else:
        await channel.send(head)
        async with aclosing(body) as chunks:
            async for chunk in chunks:
                await channel.send(connection.send(h11.Data(chunk)))
    await channel.send(connection.send(h11.EndOfMessage()))
