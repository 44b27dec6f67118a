"""Answers a sandbox's DNS queries. Only IPv4 addresses are given, since only IPv4 is redirected."""

import socket
import struct

from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.network.router import Router, UnreachableError
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.hosts import is_name

MAX_QUERIES_WAITING = 256
MAX_ADDRESSES = 16
TTL_SECONDS = 30

_PEER_BYTES = 6
"""Each frame starts with the address of the program that asks."""
_HEADER = struct.Struct(">HHHHHH")  # id, flags, and the counts of four kinds of record
_A, _INTERNET = 1, 1
_REPLY, _NO_SUCH_NAME = 0x8180, 3


async def serve_dns(router: Router, channel: Channel) -> None:
    waiting = 0

    async def reply_to(frame: bytes) -> None:
        nonlocal waiting
        if reply := await answer(router, frame[_PEER_BYTES:]):
            await channel.send(frame[:_PEER_BYTES] + reply)
        waiting -= 1

    async with background() as tasks:
        while frame := await channel.receive():
            if waiting < MAX_QUERIES_WAITING:  # A resolver asks again if it gets no reply.
                waiting += 1
                tasks.start_soon(reply_to, frame)


async def answer(router: Router, query: bytes) -> bytes:
    """Return the reply to a query, or empty bytes if it is none."""
    labels: list[bytes] = []
    position = _HEADER.size
    try:
        while length := query[position]:
            labels.append(query[position + 1 : position + 1 + length])
            position += 1 + length
        kind, _ = struct.unpack_from(">HH", query, position + 1)
    except (IndexError, struct.error):
        return b""
    name = b".".join(labels).decode("latin-1").lower()

    flags, addresses = _REPLY, list[str]()
    if kind == _A:
        try:
            addresses = (await router.look_up(name))[:MAX_ADDRESSES] if is_name(name) else []
        except UnreachableError:
            flags |= _NO_SUCH_NAME

    reply = _HEADER.pack(_HEADER.unpack_from(query)[0], flags, 1, len(addresses), 0, 0)
    reply += query[_HEADER.size : position + 5]
    for address in addresses:
        same_name = 0xC000 | _HEADER.size
        reply += struct.pack(">HHHIH4s", same_name, _A, _INTERNET, TTL_SECONDS, 4, socket.inet_aton(address))
    return reply
