"""A running sandbox. Every backend uses this class; backends differ only in how they start the supervisor."""

import copy
import tarfile
import tempfile
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import IO, Any, Literal

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.runtime.link import CHUNK, Channel, Link
from pawbench_mcp.sandbox.runtime.tarballs import read_tarball, write_tarball
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import printable, shorten
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree

Command = str | Sequence[str]
"""A line for bash, or a program and its arguments."""

NetworkKind = Literal["none", "filtered", "direct"]
"""A `filtered` sandbox has no network either, until `connect_network` lets the worker carry its traffic."""

KILLED = 137
TRANSFER_SECONDS = 900


class TamperedError(Exception):
    """One of the agent's processes has taken away a folder that the tests need."""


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
    """Runs commands and moves files in a sandbox. Each method raises SandboxError if the sandbox itself fails."""

    def __init__(
        self,
        link: Link,
        paths: SandboxPaths,
        limits: Limits,
        blobs: Blobs,
        *,
        network: NetworkKind,
        container_id: str,
        host_pid: int,
    ) -> None:
        self.network = network
        self.container_id, self.host_pid = container_id, host_pid
        self.workspace, self.home, self.scratch = paths.workspace, paths.home, paths.scratch
        self.python = paths.python
        self.limits = limits
        self.keep_first: Sequence[str] = ()
        """The names of files and folders that a snapshot takes first, in case it reaches its limits."""
        self.spares_background = False
        """Whether killing a command leaves the jobs that it started with `&`. This needs Linux."""
        self._link = link
        self._blobs = blobs
        self._account: Account | None = None

    def as_account(self, account: Account, home: str) -> "Sandbox":
        """Return a view of this sandbox in which `account` runs the commands and owns the files that are added."""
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

        `merge` sends its standard error to its standard output. Output longer than `most_bytes` is cut in the middle.
        """
        variables = dict(env or {})
        if self._account:
            variables.setdefault("HOME", self.home)

        return self._link.request(
            "run",
            command=["bash", "-c", command] if isinstance(command, str) else list(command),
            env=variables,
            account=self._account_fields(),
            cwd=cwd or self.workspace,
            is_in_workspace=not cwd,
            spare_background=self.spares_background,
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
        """Run a command and wait for it to exit. Processes that it starts in the background keep running."""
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
        async with self._request("unpack", folder=folder, account=self._account_fields()) as channel:
            while channel.result is None:  # A result before the end means that unpacking has failed.
                chunk = tarball.read(CHUNK)
                if not chunk:
                    break
                await channel.send(chunk)
            await channel.send_eof()

    async def snapshot(self, folder: str = "", only: Sequence[str] = ()) -> Snapshot:
        """Store a folder's contents, modes and links. Files beyond the limits are left out, with a warning."""
        folder = folder or self.workspace
        if folder == "/" and not only:
            warning = "The working directory is /, so no files were kept. A workdir would change that."
            return Snapshot({}, [warning])

        most_bytes, most_files = self.limits.snapshot_mb * MEGABYTE, self.limits.snapshot_files
        limits = {"most_bytes": most_bytes, "most_files": most_files, "only": only, "first": self.keep_first}

        with tempfile.SpooledTemporaryFile(MEGABYTE) as tarball:
            async with self._request("pack", folder=folder, **limits) as channel:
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
        for name in result.get("torn", ()):  # These files shrank while they were being read.
            tree.pop(printable(name), None)
        if not result.get("left_out"):
            return Snapshot(tree, [])

        names = printable(", ".join(shorten(name, 300) for name in result["left_out"]))[:2000]
        size = f"{self.limits.snapshot_mb} MB and {most_files} files"
        return Snapshot(
            tree, [f"The snapshot, limited to {size}, leaves out {result['left_out_count']}: {names}"]
        )

    async def prolong(self, seconds: float) -> None:
        """Put off the time at which the sandbox ends by itself."""
        await self._ask("prolong", seconds=seconds)

    async def stop_processes(self) -> None:
        await self._ask("stop")

    async def limit_warnings(self) -> list[str]:
        """Return a warning for each limit on memory, processes or disk that has been reached."""
        reached = await self.limits_reached()
        return [
            f"The sandbox reached its limit of {name} = {getattr(self.limits, name)}."
            for name in ("memory_mb", "processes", "disk_mb")
            if reached[name]
        ]

    async def limits_reached(self) -> Counter[str]:
        """Count how often the limits `memory_mb`, `processes` and `disk_mb` have been reached so far."""
        result = await self._ask("limits", has_cgroup=bool(self.container_id))
        return Counter[str](result.get("reached"))

    async def wait_for_disk_limit(self) -> None:
        """Return when the supervisor stops the sandbox's processes for writing too much."""
        async with self._link.request("wait_for_disk_limit") as channel:
            await channel.read()

    async def find_fakes(self, names: Sequence[str], results_folder: str) -> list[str]:
        """Return the paths of the programs that have been replaced in order to fool the tests."""
        result = await self._ask("find_fakes", names=names, results_folder=results_folder)
        return [printable(path) for path in result["fakes"]]

    async def configure(self, **settings: object) -> None:
        """Raises TamperedError if the sandbox could not get its private folders because of the agent."""
        result = await self._ask("configure", **settings)
        if result.get("is_tampered_with"):
            raise TamperedError

    async def seal_network(self, env: Mapping[str, str]) -> None:
        """Set these variables for every later command, and let none of them change the network."""
        await self._ask("seal_network", env=env, has_capability=bool(self.container_id))

    @property
    def is_running(self) -> bool:
        return self._link.is_open

    @asynccontextmanager
    async def datagrams(self) -> AsyncGenerator[tuple[int, Channel]]:
        """Open a UDP port on the sandbox's loopback interface, and yield it with the channel that relays it."""
        async with self._link.request("datagrams") as channel:
            yield await _port_of(channel), channel

    @asynccontextmanager
    async def listen(
        self, serve: Callable[[Channel], Awaitable[None]], *, is_redirected: bool = False
    ) -> AsyncGenerator[str]:
        """Listen on the sandbox's loopback interface, pass each connection to `serve`, and yield the URL.

        An exception in `serve` is raised from the `async with` block.
        """

        async def serve_and_close(connection: Channel) -> None:
            try:
                await serve(connection)
            finally:
                connection.close()

        async with (
            background() as connections,
            self._link.request("listen", is_redirected=is_redirected) as listener,
        ):
            # The log names a cell by its context, and a spare's link has that of the cell that started it.
            context = copy_context()
            listener.on_connection = lambda connection: context.run(
                connections.start_soon, serve_and_close, connection
            )
            yield f"http://127.0.0.1:{await _port_of(listener)}"

    @asynccontextmanager
    async def connect(self, port: int) -> AsyncGenerator[Channel]:
        """Connect to a port on the sandbox's loopback interface. Raises ConnectionError if nothing listens there."""
        async with self._link.request("connect", port=port) as channel:
            if not await channel.receive():
                raise ConnectionRefusedError(f"Nothing listens on port {port}.")
            yield channel

    async def _ask(self, do: str, **arguments: object) -> dict[str, Any]:
        """Make a request that carries no data, and return its result."""
        async with self._request(do, **arguments) as channel:
            pass
        return channel.result or {}

    @asynccontextmanager
    async def _request(self, do: str, **arguments: object) -> AsyncGenerator[Channel]:
        """Yield a request's channel, and then wait for its result. Raises SandboxError if that is an error."""
        with anyio.move_on_after(TRANSFER_SECONDS) as deadline:
            async with self._link.request(do, **arguments) as channel:
                yield channel
                await channel.read()
                if error := (channel.result or {}).get("error"):
                    raise SandboxError(f"The sandbox could not {do}: {printable(error)}")

        if deadline.cancelled_caught:
            raise SandboxError(f"The sandbox did not answer within {TRANSFER_SECONDS} s.")

    def _account_fields(self) -> dict[str, Any] | None:
        return self._account.model_dump() if self._account else None


def exit_code(process: Channel) -> int:
    """Return the exit code of a spawned command. Read its output to the end first."""
    result = process.result or {}
    if "exit_code" not in result:
        raise SandboxError(f"The sandbox could not run a command: {result.get('error')}")
    process.stderr += result.get("error", "").encode()
    return result["exit_code"]


async def _port_of(listener: Channel) -> int:
    port = await listener.receive()
    if not port:
        raise SandboxError(f"The sandbox could not listen on its loopback: {listener.result}")
    return int(port)
