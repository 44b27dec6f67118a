"""The gateway's endpoint on this process's loopback, for callers that need no sandbox."""

from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute

from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.tasks.common.concurrency import background


class _Connection:
    def __init__(self, stream):
        self._stream = stream

    async def send(self, data):
        with suppress(anyio.BrokenResourceError):
            await self._stream.send(data)

    async def receive(self):
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            return await self._stream.receive()
        return b""


class _Host:
    """Takes the place of a sandbox in `serve_gateway`."""

    @asynccontextmanager
    async def listen(self, serve):
        async def accept(stream):
            async with stream:
                await serve(_Connection(stream))

        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, background() as group:
            group.start_soon(listener.serve, accept)
            yield f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"


def on_loopback(gateway):
    return serve_gateway(gateway, _Host())
