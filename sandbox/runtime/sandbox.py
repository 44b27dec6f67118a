"""A running sandbox. Every backend gives the same one; they differ only in how the supervisor is started."""

import copy
import tarfile
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

import anyio
from anyio import to_thread

from ...tasks.common.concurrency import background
from ...tasks.common.files import Blobs, Tree
from ...tasks.common.frozen import Frozen
from ...tasks.common.limits import MEGABYTE
from .errors import SandboxError
from .limits import Limits
from .link import CHUNK, Channel, Link
from .tarballs import printable, read_tarball, write_tarball

Command = str | Sequence[str]
"""A line for bash, or a program and its arguments."""

KILLED = 137
TRANSFER_SECONDS = 900


@dataclass(frozen=True)
class SandboxPaths:
    workspace: str = "/workspace"
    home: str = "/home/agent"
    scratch: str = "/tmp"
    python: str = "python3"


class Account(Frozen):
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


@dataclass(frozen=True)
class Completed:
    exit_code: int
    stdout: bytes
    stderr: bytes = b""
    timed_out: bool = False

    @property
    def text(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


@dataclass(frozen=True)
class Snapshot:
    tree: Tree
    warnings: list[str]


class Sandbox:
    """Each method raises SandboxError if the sandbox itself fails."""

    def __init__(self, link: Link, places: SandboxPaths, limits: Limits, blobs: Blobs) -> None:
        self.workspace, self.home, self.scratch = places.workspace, places.home, places.scratch
        self.python = places.python
        self.limits = limits
        self._link = link
        self._blobs = blobs
        self._account: Account | None = None

    def as_account(self, account: Account, home: str) -> "Sandbox":
        """The same sandbox, in which this account runs the commands and owns what is put there."""
        view = copy.copy(self)
        view._account, view.home = account, home
        return view

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        merge: bool = False,
        most_bytes: int = 0,
    ) -> AbstractAsyncContextManager[Channel]:
        """Start a command in the workspace. Leaving the block kills it, if it is still running.

        `merge` sends its standard error to its standard output. Output past `most_bytes` loses its middle.
        """
        return self._link.request(
            "run",
            command=["bash", "-c", command] if isinstance(command, str) else list(command),
            env={**({"HOME": self.home} if self._account else {}), **(env or {})},
            account=self._account and self._account.model_dump(),
            cwd=cwd or self.workspace,
            merge=merge,
            most=most_bytes or self.limits.output_kb * 1024,
        )

    async def run(
        self,
        command: Command,
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        merge: bool = False,
        most_bytes: int = 0,
        seconds: float | None = None,
    ) -> Completed:
        """Run a command to its end. What it leaves in the background goes on running."""
        stdout = bytearray()
        async with self.spawn(command, env=env, cwd=cwd, merge=merge, most_bytes=most_bytes) as process:
            with anyio.move_on_after(seconds) as deadline:
                await process.send(stdin)
                await process.send_eof()
                while chunk := await process.receive():
                    stdout += chunk

        if deadline.cancelled_caught:
            return Completed(KILLED, bytes(stdout), bytes(process.stderr), timed_out=True)
        return Completed(exit_code(process), bytes(stdout), bytes(process.stderr))

    async def write(self, path: str, content: str | bytes) -> Completed:
        """Write one file, and the folders above it."""
        data = content.encode() if isinstance(content, str) else content
        return await self.run(
            ["bash", "-c", 'mkdir -p -- "$(dirname -- "$0")" && cat > "$0"', path], stdin=data
        )

    async def put(self, tree: Tree, folder: str = "") -> None:
        with tempfile.SpooledTemporaryFile(MEGABYTE) as tarball:
            await to_thread.run_sync(write_tarball, tree, self._blobs, tarball)
            await self.unpack(tarball, folder or self.workspace)

    async def unpack(self, tarball: IO[bytes], folder: str) -> None:
        tarball.seek(0)
        async with self._ask(
            "unpack", folder=folder, account=self._account and self._account.model_dump()
        ) as channel:
            while channel.result is None and (chunk := tarball.read(CHUNK)):
                await channel.send(chunk)
            await channel.send_eof()

    async def snapshot(self, folder: str = "", only: Sequence[str] = ()) -> Snapshot:
        """Store a folder's contents, modes and links. What is past the limits is left out, with a warning."""
        if (folder or self.workspace) == "/" and not only:
            return Snapshot(
                {}, ["The working directory is /, so no files were kept. A workdir would change that."]
            )

        most_bytes, most_files = self.limits.snapshot_mb * MEGABYTE, self.limits.snapshot_files
        limits = {"most_bytes": most_bytes, "most_files": most_files, "only": only}

        with tempfile.SpooledTemporaryFile(MEGABYTE) as tarball:
            async with self._ask("pack", folder=folder or self.workspace, **limits) as channel:
                while chunk := await channel.receive():
                    tarball.write(chunk)
                    if tarball.tell() > most_bytes + most_files * 16_384:
                        raise SandboxError("The sandbox sent more than a snapshot may hold.")

            tarball.seek(0)
            try:
                tree = await to_thread.run_sync(read_tarball, tarball, self._blobs)
            except tarfile.TarError as error:
                raise SandboxError(f"The sandbox sent a broken snapshot: {error}") from error

        result = channel.result or {}
        for torn in result.get("torn", ()):
            tree.pop(printable(torn), None)
        return Snapshot(tree, self._left_out(result))

    async def stop_processes(self) -> None:
        async with self._ask("stop"):
            pass

    async def limit_warnings(self) -> list[str]:
        """One for each limit on memory or processes that has been reached."""
        async with self._ask("limits") as channel:
            pass
        reached = (channel.result or {}).get("reached", ())
        return [
            f"The sandbox reached its limit of {name} = {getattr(self.limits, name)}."
            for name in ("memory_mb", "processes")
            if name in reached
        ]

    async def configure(self, **settings: object) -> None:
        async with self._ask("configure", **settings):
            pass

    @asynccontextmanager
    async def listen(self, serve: Callable[[Channel], Awaitable[None]]) -> AsyncGenerator[str]:
        """A URL on the sandbox's loopback whose connections reach `serve`. If that raises, so does the block."""

        async def serve_and_close(connection: Channel) -> None:
            try:
                await serve(connection)
            finally:
                connection.close()

        async with background() as connections, self._link.request("listen") as listener:
            listener.on_connection = lambda connection: connections.start_soon(serve_and_close, connection)
            if not (port := await listener.receive()):
                raise SandboxError(f"The sandbox could not listen on its loopback: {listener.result}")
            yield f"http://127.0.0.1:{int(port)}"

    @asynccontextmanager
    async def _ask(self, do: str, **arguments: object) -> AsyncGenerator[Channel]:
        with anyio.move_on_after(TRANSFER_SECONDS) as deadline:
            async with self._link.request(do, **arguments) as channel:
                yield channel
                await channel.read()
                if error := (channel.result or {}).get("error"):
                    raise SandboxError(f"The sandbox could not {do}: {printable(error)}")

        if deadline.cancelled_caught:
            raise SandboxError(f"The sandbox did not answer within {TRANSFER_SECONDS} s.")

    def _left_out(self, result: dict[str, Any]) -> list[str]:
        if not result.get("left_out"):
            return []
        names = printable(", ".join(result["left_out"]))[:2000]
        limits = f"{self.limits.snapshot_mb} MB and {self.limits.snapshot_files} files"
        return [f"The snapshot, limited to {limits}, leaves out {result['left_out_count']}: {names}"]


def exit_code(process: Channel) -> int:
    """Of a spawned command whose output has been read to its end."""
    result = process.result or {}
    if "exit_code" not in result:
        raise SandboxError(f"The sandbox could not run a command: {result.get('error')}")
    process.stderr += result.get("error", "").encode()
    return result["exit_code"]
