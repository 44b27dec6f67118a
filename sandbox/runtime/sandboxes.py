"""Open sandboxes on one backend, and prepare each image and toolkit once, when it is first needed."""

import copy
import hashlib
import logging
import math
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

from pawbench_mcp.sandbox.runtime.backends import fix_for, load_backend
from pawbench_mcp.sandbox.runtime.backends.base import (
    FOR_INSTALLS,
    Launch,
    Machine,
    OwnImage,
    Progress,
    SandboxSettings,
)
from pawbench_mcp.sandbox.runtime.cache.uses import CachePins
from pawbench_mcp.sandbox.runtime.installs import install, list_packages
from pawbench_mcp.sandbox.runtime.network.connecting import SET_UP_SECONDS, connect_network
from pawbench_mcp.sandbox.runtime.network.router import InternetRouter
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind, Sandbox
from pawbench_mcp.sandbox.runtime.spares import Spares
from pawbench_mcp.sandbox.runtime.task_setup import setup_toolkit, with_mirrors_opened
from pawbench_mcp.sandbox.runtime.toolkit import Environment, Installed, Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.locks import async_file_lock
from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.failure import BuildError, SandboxError, TaskError
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.hosts import ANY_HOST
from pawbench_mcp.tasks.model.task import Runtime, Task

INSTALL_SECONDS = 3600
NEEDS_ISOLATION = (
    "A task with a setup or a simulated web needs a sandbox. Set PAWBENCH_SANDBOX to docker or bubblewrap."
)
PROLONG_SECONDS = 10

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Sandboxes:
    """Opens sandboxes on the backend called `name`."""

    def __init__(
        self, name: str, settings: SandboxSettings, blobs: Blobs, progress: Progress = lambda _: None
    ) -> None:
        self.name = name
        self.settings = settings
        self.blobs = blobs
        self.backend = load_backend(name, settings)
        self.spares = Spares(lambda launch: self.backend.launch(launch))  # A caller may replace the backend.
        self._progress = progress
        self._pins = CachePins(settings.cache)
        self._ready: dict[str, Any] = {}
        self._preparing = defaultdict[str, anyio.Lock](anyio.Lock)
        self._running: list[Sandbox] = []

    def with_blobs(self, blobs: Blobs) -> "Sandboxes":
        """Return one cell's view. It shares the images, toolkits and spares, and stores its files through `blobs`."""
        view = copy.copy(self)
        view.blobs, view._running = blobs, []
        return view

    @property
    def open_network(self) -> NetworkKind:
        """The kind of network that an open task gets."""
        return self.backend.network_for(has_allow_list=False)

    async def keep_prolonging(self) -> None:
        """Until cancelled, give the sandboxes that this view has started their time back."""
        while True:
            await anyio.sleep(PROLONG_SECONDS)
            for sandbox in list(self._running):
                with suppress(SandboxError):  # Whatever uses a dead sandbox reports that.
                    await sandbox.prolong(PROLONG_SECONDS)

    async def machine(self) -> Machine:
        return await self._once("machine", "the backend", self.backend.machine)

    async def probe(self) -> Machine:
        """Check that the backend works, by starting a sandbox if its image is present. Raises SandboxError."""
        try:
            machine = await self.backend.machine()
            if await self.backend.has_image("stock"):
                async with self.open(await self.environment("stock"), seconds=60) as sandbox:
                    if (await sandbox.run("python3 -V")).exit_code:
                        raise SandboxError("The sandbox has no bash or no python3.")
        except SandboxError as error:
            fix = "" if error.has_fix else fix_for(self.name)
            raise SandboxError(str(error), stops_run=True, fix=fix) from error
        return machine

    async def describe_network(self) -> str:
        """Say what an open task reaches, and by which path. This starts a sandbox, and connects to nothing."""
        kind = self.open_network
        if kind == "none":
            return "Nothing, as PAWBENCH_TASK_NETWORK is none."
        if self.name == "local":
            return "All that this machine reaches."
        if kind == "direct":
            return f"All of the network {self.settings.task_network or 'host'}, unfiltered."
        if not await self.backend.has_image("stock"):
            return "The public internet. The path is tried once the base image has been pulled."

        async with (
            self.open(
                await self.environment("stock"), seconds=SET_UP_SECONDS, network=self.open_network
            ) as sandbox,
            connect_network(sandbox, InternetRouter(ANY_HOST, self.settings)) as network,
        ):
            if network.why_not_redirected:
                return f"The public internet, for programs that follow proxy variables. {network.why_not_redirected}"
            return "The public internet, through the worker."

    async def environment(self, runtime: Runtime) -> Environment:
        """Return the environment for a runtime. It is pulled or built on first use."""
        provide = partial(self.backend.image, runtime, self._progress)
        image = await self._once(runtime, f"the {runtime} image", provide)
        toolkit = self.backend.toolkit_for(runtime)
        if not toolkit:
            return Environment(image)
        return Environment(image, await self.installed(toolkit))

    async def environment_for(self, task: Task) -> Environment:
        """Return a task's environment. Its setup runs on first use. If that failed, every call raises BuildError."""
        if self.name == "local" and task.needs_isolation:
            raise TaskError(NEEDS_ISOLATION)
        environment = await self.environment(task.runtime)
        if not task.setup:
            return environment
        setup = await self.installed(setup_toolkit(task, environment))
        find_copies = partial(self.backend.copies_of, task.files, self.blobs)
        hidden = await self._once(f"copies for {setup.key}", "the list of files to hide", find_copies)
        return replace(environment, setup=setup, hidden=hidden)

    async def has_setup(self, task: Task) -> bool:
        """Whether the task's setup has run, and is still in the cache."""
        if not await self.has_environment(task.runtime):
            return False
        return await self.has_installed(setup_toolkit(task, await self.environment(task.runtime)))

    async def has_environment(self, runtime: Runtime) -> bool:
        if not await self.backend.has_image(runtime):
            return False
        toolkit = self.backend.toolkit_for(runtime)
        return toolkit is None or await self.has_installed(toolkit)

    async def own_image(self, container: Container) -> OwnImage:
        """Return a task's own image, pulled or built on first use. If that failed, every call raises BuildError."""
        key = hashlib.sha256(container.model_dump_json(include={"build", "image"}).encode()).hexdigest()
        provide = partial(self.backend.own_image, container, self.blobs, self._progress)
        return await self._once(key, "the task's image", provide)

    async def installed(self, toolkit: Toolkit) -> Installed:
        """Return the toolkit's installation. It is installed on first use, and again if it has been removed."""
        key = await self._key(toolkit)
        if isinstance(self._ready.get(key), Installed) and not await self.has_installed(toolkit):
            self._ready.pop(key, None)
        return await self._once(key, str(toolkit), partial(self._install, toolkit, key))

    async def packages_of(self, installed: Installed) -> bytes:
        """Return the list of the packages that an installation resolved to. Its receipt keeps that list."""
        if packages := await anyio.Path(self._receipt(installed.key)).read_bytes():
            return packages

        # Releases up to 0.2.0 left an empty receipt.
        async with self.open(await self.environment("stock"), seconds=120, toolkits=[installed]) as sandbox:
            packages = await list_packages(sandbox, installed.prefix)
        self._write_receipt(installed.key, packages)
        return packages

    async def has_installed(self, toolkit: Toolkit) -> bool:
        key = await self._key(toolkit)
        return self._receipt(key).exists() and await self.backend.has_toolkit(key)

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        *,
        seconds: float,
        network: NetworkKind = "none",
        toolkits: Sequence[Installed] = (),
    ) -> AsyncGenerator[Sandbox]:
        """Start a sandbox. It stops when the block ends, when this process dies, or after `seconds`.

        One whose `network` is `filtered` must be passed to `connect_network`.
        """
        mounts = {toolkit.key: toolkit.prefix for toolkit in [*toolkits, *environment.on_path]}
        launch = Launch(environment.image, network, self.settings.limits, mounts, hidden=environment.hidden)

        async with self.start(launch, seconds, environment.on_path) as sandbox:
            yield sandbox

    @asynccontextmanager
    async def start(
        self, launch: Launch, seconds: float, on_path: Sequence[Installed] = ()
    ) -> AsyncGenerator[Sandbox]:
        """Start a sandbox of any kind, and set its limits. The toolkits `on_path` go first on its PATH."""
        async with self.spares.supervisor(launch) as (launched, link):
            limits, paths = launch.limits, launched.paths
            sandbox = Sandbox(
                link,
                paths,
                limits,
                self.blobs,
                network=launch.network,
                container_id=launched.container_id,
                host_pid=launched.host_pid,
            )
            await sandbox.configure(
                limits={"RLIMIT_FSIZE": limits.file_mb * MEGABYTE, "RLIMIT_CORE": 0, **launched.rlimits},
                folders=[] if launch.private_folders else [paths.workspace, paths.home, paths.scratch],
                env={
                    "HOME": paths.home,
                    "TMPDIR": paths.scratch,
                    "LANG": "C.UTF-8",
                    "SHELL": "/bin/bash",
                    **launch.env,
                },
                path="".join(f"{toolkit.prefix}/bin:" for toolkit in on_path),
                watch=[limits.memory_mb * MEGABYTE, limits.processes] if launched.must_watch else [],
                disk_bytes=limits.disk_mb * MEGABYTE if launched.container_id else 0,
                private_folders=launch.private_folders,
                remove_at_exit=launched.remove_at_exit,
                lifetime=math.ceil(seconds),
            )
            self._running.append(sandbox)
            try:
                yield sandbox
            finally:
                self._running.remove(sandbox)

    async def _install(self, toolkit: Toolkit, key: str) -> Installed:
        """Pin the toolkit in the cache, and install it unless that has been done."""
        installed = Installed(key, self.backend.mount_point(key, toolkit.name))
        async with self._pins.preparing(self._progress):
            self._pins.pin(key)
            if await self._is_usable(toolkit, installed):
                return installed

            lock_path = Path(f"{self._receipt(key)}.lock")
            waiting_message = f"Waiting for another process to finish installing {toolkit}"
            async with async_file_lock(lock_path, waiting_message, self._progress):
                if not await self._is_usable(toolkit, installed):  # The lock's last holder may have done it.
                    await self._install_afresh(toolkit, installed)
        return installed

    async def _is_usable(self, toolkit: Toolkit, installed: Installed) -> bool:
        """Whether the toolkit is installed and a sandbox finds its programs.

        Only a sandbox can look inside a Docker volume, and Docker replaces a removed volume with an empty one.
        """
        if not await self.has_installed(toolkit):
            return False
        if not await self.backend.has_image("stock"):  # Looking is not worth a pull.
            return True

        async with self.open(await self.environment("stock"), seconds=120, toolkits=[installed]) as sandbox:
            programs = await sandbox.run(["ls", f"{installed.prefix}/bin"])
        if programs.stdout:
            return True

        logger.warning("The installation of %s has been emptied", toolkit)
        return False

    async def _install_afresh(self, toolkit: Toolkit, target: Installed) -> None:
        """Discard any partial installation and install the toolkit. The caller holds the toolkit's lock."""
        logger.info("Installing %s as %s", toolkit, target.key)
        started = time.monotonic()
        receipt = self._receipt(target.key)
        receipt.unlink(missing_ok=True)
        # A volume cannot be removed until every sandbox that has it mounted is gone.
        await self.spares.discard()
        await self.backend.clean_up(_is_always_live)
        await self.backend.discard_toolkit(target.key)

        platform = (await self.machine()).platform
        async with self._installing(toolkit, target) as (sandbox, downloads):
            await install(toolkit, sandbox, target.prefix, platform, self.settings, downloads, self._progress)
            packages = await list_packages(sandbox, target.prefix)

        self._write_receipt(target.key, packages)
        logger.info("Installed %s in %.1f s", toolkit, time.monotonic() - started)

    @asynccontextmanager
    async def _installing(
        self, toolkit: Toolkit, target: Installed
    ) -> AsyncGenerator[tuple[Sandbox, dict[str, str]]]:
        """Start the sandbox for an installation, and yield it with the variables that it needs for downloads."""
        environment = await self.environment(toolkit.setup_in or "stock")
        mounts = {mounted.key: mounted.prefix for mounted in [target, *environment.on_path]}
        is_filtered = bool(toolkit.setup_in) and not self.settings.build_network
        network = "filtered" if is_filtered else "direct"
        launch = Launch(environment.image, network, FOR_INSTALLS, mounts, installing=target.key)

        async with AsyncExitStack() as stack:
            sandbox = await stack.enter_async_context(
                self.start(launch, INSTALL_SECONDS, environment.on_path)
            )
            if not is_filtered:
                yield sandbox, await stack.enter_async_context(self.backend.downloads())
                return

            settings, mirrors = with_mirrors_opened(self.settings)
            connected = await stack.enter_async_context(
                connect_network(sandbox, InternetRouter(ANY_HOST, settings))
            )
            try:
                yield sandbox, mirrors
            except BuildError as error:
                raise BuildError(" ".join([*connected.take_warnings(), str(error)]), error.log) from None

    async def _key(self, toolkit: Toolkit) -> str:
        machine = await self.machine()
        return toolkit.key(f"{machine.identity} {self.settings.cache}", machine.platform)

    def _receipt(self, key: str) -> Path:
        """Return the path of the file that is written when an installation is complete."""
        return self.settings.cache / "receipts" / key

    def _write_receipt(self, key: str, packages: bytes) -> None:
        draft = self._receipt(f"{key}.{uuid.uuid4().hex}")  # Another process must never read half of it.
        draft.write_bytes(packages)
        draft.replace(self._receipt(key))

    async def _once(self, key: str, what: str, prepare: Callable[[], Awaitable[T]]) -> T:
        """Call `prepare` once for each key, and give every caller the same result or error. `what` is for the log.

        A BuildError concerns one task's image or setup, and a damaged blob one task's files. Any other failure would
        hit every cell, so it stops the run.
        """
        if key not in self._ready and self._preparing[key].locked():
            logger.info("Waiting for another cell to prepare %s", what)
        async with self._preparing[key]:
            if key not in self._ready:
                try:
                    self._ready[key] = await prepare()
                except FileNotFoundError:  # A damaged blob, which may have been repaired by the next call.
                    raise
                except (SandboxError, BuildError) as error:
                    logger.info("Could not prepare %s", what)
                    self._ready[key] = error
                finally:
                    self._progress("")

        ready = self._ready[key]
        if isinstance(ready, BuildError):
            raise BuildError(str(ready), ready.log)
        if isinstance(ready, SandboxError):
            raise SandboxError(str(ready), stops_run=True)
        return ready


async def _is_always_live(_lease: str) -> bool:
    return True
