"""The host's end of the stream to a sandbox's supervisor. Nothing that arrives on it is trusted."""

import itertools
import json
import marshal
import math
import struct
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from ...tasks.common.concurrency import background
from .errors import SandboxError
from .guest_files import guest_source

# The wire format, as in guest/supervisor.py.
HEADER = struct.Struct(">IBI")
OPEN, DATA, STDERR, EOF, DONE, CLOSE = range(6)
CHUNK = 256 * 1024

FRAMES_AHEAD = 16

_SOURCE = guest_source("supervisor.py").encode()
_COMPILED = marshal.dumps(compile(_SOURCE, "<string>", "exec", dont_inherit=True))
SUPERVISOR = _SOURCE + _COMPILED

# The supervisor is sent as source and as bytecode. A Python that is the same as ours need not compile it.
_LOADER = f"""import marshal, sys
source, compiled = sys.stdin.buffer.read({len(_SOURCE)}), sys.stdin.buffer.read({len(_COMPILED)})
exec(marshal.loads(compiled) if sys.version == {sys.version!r} else source)"""
PYTHON_ARGUMENTS = ["-I", "-S", "-c", _LOADER]

_STREAM_ENDED = (
    anyio.EndOfStream,
    anyio.IncompleteRead,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    OSError,
)


class Wire(Protocol):
    """The standard streams of a `python3` that a backend has started with `PYTHON_ARGUMENTS`."""

    async def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes: ...

    async def stderr_tail(self) -> str:
        """Return the end of the process's standard error. Call it only after the stream has ended."""
        ...


class Channel:
    """One request or connection. Reading raises SandboxError if the sandbox dies first."""

    def __init__(self, link: "Link", number: int, room: float) -> None:
        self.number = number
        self.stderr = bytearray()
        self.result: dict[str, Any] | None = None
        self.on_connection: Callable[[Channel], object] = Channel.close
        self._link = link
        self._arrivals, self._arrived = anyio.create_memory_object_stream[bytes](room)

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._link.send(self.number, DATA, data[start : start + CHUNK])

    async def send_eof(self) -> None:
        await self._link.send(self.number, EOF)

    async def receive(self) -> bytes:
        """Return the next bytes, or empty bytes at the end of the channel."""
        try:
            return await self._arrived.receive()
        except anyio.EndOfStream:
            self._link.check()
            return b""

    async def read(self) -> bytes:
        chunks: list[bytes] = []
        while chunk := await self.receive():
            chunks.append(chunk)
        return b"".join(chunks)

    def close(self) -> None:
        """Close the channel. A command that is still running is killed."""
        if self._link.channels.pop(self.number, None) and self.result is None:
            self._link.send_now(self.number, CLOSE)
        self._arrivals.close()
        self._arrived.close()

    async def deliver(self, kind: int, payload: bytes) -> None:
        if kind == DATA:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._arrivals.send(payload)
        elif kind == STDERR:
            self.stderr += payload
        else:
            self.result = json.loads(payload) if kind == DONE else None
            self._arrivals.close()


class Link:
    """Multiplexes channels over a wire. One task does all writing, so a cancelled sender cannot leave half a frame."""

    def __init__(self, outgoing: MemoryObjectSendStream[bytes], post: Callable[[bytes], object]) -> None:
        self.channels: dict[int, Channel] = {}
        self._outgoing = outgoing
        self._post = post
        self._odd_numbers = itertools.count(1, 2)
        self._failure = ""

    @asynccontextmanager
    async def request(self, do: str, **arguments: object) -> AsyncGenerator[Channel]:
        self.check()
        # A command may write before it has read all its input, so a full buffer would deadlock.
        # Its output needs no bound here, because the supervisor limits it.
        buffer_size = math.inf if do == "run" else FRAMES_AHEAD
        channel = self._add(next(self._odd_numbers), buffer_size)
        try:
            await self.send(channel.number, OPEN, json.dumps({"do": do, **arguments}).encode())
            yield channel
        finally:
            channel.close()

    async def send(self, number: int, kind: int, payload: bytes = b"") -> None:
        frame = HEADER.pack(number, kind, len(payload)) + payload
        try:
            # Not yielding lets a burst of small frames go out in one write.
            self._outgoing.send_nowait(frame)
        except anyio.WouldBlock:
            await self._outgoing.send(frame)

    def send_now(self, number: int, kind: int) -> None:
        self._post(HEADER.pack(number, kind, 0))

    @property
    def is_open(self) -> bool:
        return not self._failure

    def check(self) -> None:
        """Raise SandboxError if the sandbox has died."""
        if self._failure:
            raise SandboxError(self._failure)

    async def read_frames(self, wire: Wire) -> None:
        source: Any = wire
        stream = BufferedByteReceiveStream(source)
        with suppress(*_STREAM_ENDED, ValueError):
            while True:
                number, kind, length = HEADER.unpack(await stream.receive_exactly(HEADER.size))
                if length > CHUNK:
                    break
                payload = await stream.receive_exactly(length) if length else b""
                await self._dispatch(number, kind, payload)

        self._failure = f"The sandbox ended unexpectedly. {await wire.stderr_tail()}".strip()
        for channel in list(self.channels.values()):
            await channel.deliver(EOF, b"")

    async def _dispatch(self, number: int, kind: int, payload: bytes) -> None:
        if kind == OPEN:
            listener = self.channels.get(int(payload))
            connection = self._add(number)
            if listener:
                listener.on_connection(connection)
            else:
                connection.close()
        elif channel := self.channels.get(number):
            await channel.deliver(kind, payload)

    def _add(self, number: int, buffer_size: float = FRAMES_AHEAD) -> Channel:
        self.channels[number] = Channel(self, number, buffer_size)
        return self.channels[number]


async def _write_frames(wire: Wire, frames: MemoryObjectReceiveStream[bytes]) -> None:
    async for first in frames:
        burst = [first]
        for _ in range(frames.statistics().current_buffer_used):
            burst.append(frames.receive_nowait())
        with suppress(*_STREAM_ENDED):  # `read_frames` reports a dead sandbox, with its standard error.
            await wire.send(b"".join(burst))


@asynccontextmanager
async def connect(wire: Wire) -> AsyncGenerator[Link]:
    outgoing, frames = anyio.create_memory_object_stream[bytes](FRAMES_AHEAD)
    with outgoing, frames:
        async with background() as tasks:
            link = Link(outgoing, post=lambda frame: tasks.start_soon(outgoing.send, frame))
            outgoing.send_nowait(SUPERVISOR)
            tasks.start_soon(_write_frames, wire, frames)
            tasks.start_soon(link.read_frames, wire)
            yield link
