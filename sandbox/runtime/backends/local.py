"""The local backend: a temporary folder and plain processes, which isolate nothing.

Bubblewrap shares `OnHost` and `start_supervisor`, since it too starts a process on this host.
"""

import platform
import shutil
import sys
import tempfile
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import Process

from pawbench_mcp.sandbox.runtime.backends.base import (
    IsLive,
    Launch,
    Launched,
    Machine,
    OwnImage,
    Progress,
    RunningService,
    SandboxSettings,
    ServiceLaunch,
    this_machine,
)
from pawbench_mcp.sandbox.runtime.link import CHUNK, PYTHON_ARGUMENTS, Wire
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind, SandboxPaths
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Runtime

FIX = "It needs bash and a writable temporary folder."

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


class OnHost:
    """A backend whose image is the host's own system and Python, and whose toolkits are folders in the cache."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings

    async def has_image(self, runtime: Runtime) -> bool:
        return True

    async def image(self, runtime: Runtime, progress: Progress) -> str:
        return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"

    async def has_own_image(self, container: Container, blobs: Blobs) -> bool:
        return False

    async def own_image(self, container: Container, blobs: Blobs, progress: Progress) -> OwnImage:
        raise SandboxError("A task with an image of its own needs Docker.", stops_run=True)

    def launch_service(
        self, launch: ServiceLaunch, blobs: Blobs
    ) -> AbstractAsyncContextManager[RunningService]:
        raise SandboxError("A task with services needs Docker.", stops_run=True)

    def downloads(self) -> AbstractAsyncContextManager[dict[str, str]]:
        return nullcontext(self.settings.downloads)

    def toolkit_folder(self, key: str) -> Path:
        return self.settings.cache / "toolkits" / key

    async def has_toolkit(self, key: str) -> bool:
        return any(self.toolkit_folder(key).glob("bin/*"))

    async def discard_toolkit(self, key: str) -> None:
        if self.toolkit_folder(key).exists():
            await to_thread.run_sync(shutil.rmtree, self.toolkit_folder(key))

    async def clean_up(self, is_live: IsLive) -> None:
        """Do nothing, because a supervisor always ends with its worker."""


class Local(OnHost):
    async def machine(self) -> Machine:
        return this_machine(
            "local",
            "any isolation: an agent can read and change your files, and always has the network",
            "limits on memory, processes and disk",
            "the task environment: tasks get this Python and its packages",
        )

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return None

    async def copies_of(self, files: Tree, blobs: Blobs) -> tuple[str, ...]:
        return ()

    def network_for(self, has_allow_list: bool) -> NetworkKind:
        return "direct"

    def mount_point(self, key: str, name: str) -> str:
        return str(self.toolkit_folder(key))

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        root = Path(tempfile.mkdtemp(prefix="pawbench-")).resolve()
        paths = SandboxPaths(workspace=f"{root}/workspace", home=f"{root}/home", scratch=f"{root}/tmp")
        env = {"PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}"}

        async with start_supervisor([sys.executable, *PYTHON_ARGUMENTS], env) as wire:
            yield Launched(wire, paths, remove_at_exit=(str(root),))


@asynccontextmanager
async def start_supervisor(
    command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()
) -> AsyncGenerator[Wire]:
    process = await anyio.open_process(command, env=env, cwd="/", start_new_session=True, pass_fds=pass_fds)
    wire = _ProcessWire(process)
    try:
        yield wire
    finally:
        # Closing its input ends the supervisor. If it has not ended by the deadline, aclose() kills it.
        with anyio.move_on_after(5, shield=True):
            try:
                await wire.hang_up()
                await process.wait()
            finally:
                await process.aclose()


class _ProcessWire:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr

    async def send(self, data: bytes) -> None:
        await self._stdin.send(data)

    async def receive(self) -> bytes:
        return await self._stdout.receive(CHUNK)

    async def stderr_tail(self) -> str:
        with suppress(anyio.EndOfStream), anyio.move_on_after(1):
            return (await self._stderr.receive(2000)).decode(errors="replace")
        return ""

    async def hang_up(self) -> None:
        await self._stdin.aclose()
