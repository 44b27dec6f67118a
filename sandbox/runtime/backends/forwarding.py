"""Carry one socket's traffic to another address, for code that blocks."""

import asyncio
import socket
import ssl
from contextlib import suppress

from pawbench_mcp.sandbox.runtime.link import CHUNK

CONNECT_SECONDS = 10


def forward(client: socket.socket, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
    """Connect, and copy both ways until either side ends. Then close both. Raises OSError.

    One thread does all of it, since a TLS connection cannot be read and written from two.
    """
    with client:
        asyncio.run(_forward(client, host, port, tls))


async def _forward(client: socket.socket, host: str, port: int, tls: ssl.SSLContext | None) -> None:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            from_server, to_server = await asyncio.open_connection(host, port, ssl=tls)
    except TimeoutError:
        raise TimeoutError(f"no answer within {CONNECT_SECONDS} s") from None
    from_client, to_client = await asyncio.open_connection(sock=client)

    copies = [
        asyncio.create_task(_copy(from_client, to_server)),
        asyncio.create_task(_copy(from_server, to_client)),
    ]
    await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    for copy in copies:
        copy.cancel()
    to_client.close()
    to_server.close()
    for writer in (to_client, to_server):
        with suppress(OSError):
            await writer.wait_closed()

    for outcome in await asyncio.gather(*copies, return_exceptions=True):
        if isinstance(outcome, OSError):
            raise outcome


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(CHUNK):
        writer.write(data)
        await writer.drain()
