"""The host's end of the stream to a sandbox's supervisor. Nothing that arrives on it is trusted."""

import itertools
import json
import marshal
import math
import struct
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, Protocol

import anyio
import anyio.lowlevel
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.failure import SandboxError

# The wire format, as in guest/supervisor/channels.py.
HEADER = struct.Struct(">IBI")
OPEN, DATA, STDERR, EOF, DONE, CLOSE, CREDIT = range(7)
CHUNK = 256 * 1024
WINDOW = 4 * CHUNK
"""The bytes that may be sent on a channel before its reader has granted more."""

FRAMES_AHEAD = 16

# Each of the supervisor's modules imports only those before it.
_MODULES = ("channels", "capabilities", "commands", "folders", "connections", "limits", "verifier", "main")

# The supervisor is sent as source and as bytecode. A Python that is the same as ours need not compile it.
_LOADER = f"""import marshal, sys
sources, compiled = marshal.load(sys.stdin.buffer)
package = sys.modules["supervisor"] = type(sys)("supervisor")
for name, code in (marshal.loads(compiled) if sys.version == {sys.version!r} else sources).items():
    module = vars(package)[name] = sys.modules["supervisor." + name] = type(sys)("supervisor." + name)
    exec(code, vars(module))
module.main()"""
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
    """One request or connection. Reading raises SandboxError if the sandbox dies first.

    A sender waits for credit from the channel's reader, so one stalled reader holds up no other channel.
    """

    def __init__(self, link: "Link", number: int, window: float) -> None:
        self.number = number
        self.stderr = bytearray()
        self.result: dict[str, Any] | None = None
        self.target = ""
        """For a connection that was redirected, the address and port that it was meant for."""
        self.on_connection: Callable[[Channel], object] = Channel.close
        self.ended = anyio.Event()
        self._link = link
        self._arrivals, self._arrived = anyio.create_memory_object_stream[bytes](math.inf)
        self._room = window + CHUNK
        self._bytes_read = 0
        self._credit = WINDOW
        self._credit_changed = anyio.Event()

    async def send(self, data: bytes) -> None:
        """Send bytes, or drop them if the other end has finished."""
        for start in range(0, len(data), CHUNK):
            while self._credit <= 0 and not self.ended.is_set():
                await self._credit_changed.wait()
            if self.ended.is_set():
                await anyio.lowlevel.checkpoint()
                return
            chunk = data[start : start + CHUNK]
            await self._link.send(self.number, DATA, chunk)
            self._credit -= len(chunk)

    async def send_eof(self) -> None:
        await self._link.send(self.number, EOF)

    async def receive(self) -> bytes:
        """Return the next bytes, or empty bytes at the end of the channel."""
        try:
            data = await self._arrived.receive()
        except anyio.EndOfStream:
            self._link.check()
            return b""

        self._bytes_read += len(data)
        if self._bytes_read >= CHUNK:
            self._link.send_now(self.number, CREDIT, str(self._bytes_read).encode())
            self._room += self._bytes_read
            self._bytes_read = 0
        return data

    async def read(self) -> bytes:
        chunks: list[bytes] = []
        while chunk := await self.receive():
            chunks.append(chunk)
        return b"".join(chunks)

    def close(self) -> None:
        """Close the channel. A command that is still running is killed."""
        if self._link.channels.pop(self.number, None) and self.result is None:
            self._link.send_now(self.number, CLOSE)
        self.end()
        self._arrived.close()

    def end(self) -> None:
        """Nothing more will arrive, and nothing more will be read at the other end."""
        self._arrivals.close()
        self.ended.set()
        self._credit_changed.set()

    def deliver(self, kind: int, payload: bytes) -> None:
        """Take a frame from the sandbox. Raises ValueError if it breaks the protocol."""
        if kind == DATA:
            self._room -= len(payload)
            if self._room < 0:
                raise ValueError("The sandbox sent more than it had credit for.")
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                self._arrivals.send_nowait(payload)
        elif kind == CREDIT:
            self._credit += int(payload)
            self._credit_changed.set()
            self._credit_changed = anyio.Event()
        elif kind == STDERR:
            self.stderr += payload
        elif kind == DONE:
            self.result = json.loads(payload)
            self.end()
        else:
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
        # A command may write before it has read all its input, so its output never waits. The supervisor limits it.
        channel = self._add(next(self._odd_numbers), math.inf if do == "run" else WINDOW)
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

    def send_now(self, number: int, kind: int, payload: bytes = b"") -> None:
        self._post(HEADER.pack(number, kind, len(payload)) + payload)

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
                self._dispatch(number, kind, payload)

        self._failure = f"The sandbox ended unexpectedly. {await wire.stderr_tail()}".strip()
        for channel in list(self.channels.values()):
            channel.end()

    def _dispatch(self, number: int, kind: int, payload: bytes) -> None:
        if kind == OPEN:
            listener_number, _, target = payload.decode().partition(" ")
            connection = self._add(number)
            connection.target = target
            if listener := self.channels.get(int(listener_number)):
                listener.on_connection(connection)
            else:
                connection.close()
        elif channel := self.channels.get(number):
            channel.deliver(kind, payload)

    def _add(self, number: int, window: float = WINDOW) -> Channel:
        self.channels[number] = Channel(self, number, window)
        return self.channels[number]


@cache
def _supervisor() -> bytes:
    sources = {name: guest_source(__file__, f"supervisor/{name}.py") for name in _MODULES}
    compiled = {name: compile(text, name, "exec", dont_inherit=True) for name, text in sources.items()}
    return marshal.dumps(
        (sources, marshal.dumps(compiled)), 2
    )  # Every Python reads this version of the format.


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
            outgoing.send_nowait(_supervisor())
            tasks.start_soon(_write_frames, wire, frames)
            tasks.start_soon(link.read_frames, wire)
            yield link
