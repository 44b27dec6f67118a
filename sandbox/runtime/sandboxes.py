"""Sandboxes on one backend, with their images and toolkits made ready once."""

import hashlib
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import anyio

from ...tasks.common.files import Blobs
from ...tasks.common.limits import MEGABYTE
from ...tasks.container import Container
from ...tasks.model import Runtime
from .backends import fix_for, load_backend
from .backends.base import Launch, Machine, OwnImage, Progress, SandboxSettings
from .errors import BuildError, SandboxError
from .installs import install
from .limits import FOR_INSTALLS
from .link import connect
from .sandbox import Sandbox
from .toolkit import Toolkit

INSTALL_SECONDS = 3600

T = TypeVar("T")


@dataclass(frozen=True)
class Installed:
    key: str
    prefix: str


@dataclass(frozen=True)
class Environment:
    """What a task's sandboxes are made of."""

    image: str
    toolkit: Installed | None = None

    def __str__(self) -> str:
        return f"{self.image} + {self.toolkit.key}" if self.toolkit else self.image


class Sandboxes:
    def __init__(
        self, name: str, settings: SandboxSettings, blobs: Blobs, progress: Progress = lambda _: None
    ) -> None:
        self.name = name
        self.settings = settings
        self.blobs = blobs
        self.backend = load_backend(name, settings)
        self._progress = progress
        self._ready: dict[str, Any] = {}
        self._preparing = defaultdict[str, anyio.Lock](anyio.Lock)

    async def machine(self) -> Machine:
        return await self._once("machine", self.backend.machine)

    async def probe(self) -> Machine:
        """Start a sandbox, if that needs no pull. Raises SandboxError with the cause and the fix."""
        try:
            machine = await self.backend.machine()
            if await self.backend.has_image("stock"):
                async with self.open(await self.environment("stock"), seconds=60) as sandbox:
                    if (await sandbox.run("python3 -V")).exit_code:
                        raise SandboxError("The sandbox has no bash or no python3.")
        except SandboxError as error:
            raise SandboxError(f"{error} {fix_for(self.name)}", stops_run=True) from error
        return machine

    async def environment(self, runtime: Runtime) -> Environment:
        """Pulled or built on first use."""
        image = await self._once(runtime, lambda: self.backend.image(runtime, self._progress))
        toolkit = self.backend.toolkit_for(runtime)
        return Environment(image, await self.installed(toolkit) if toolkit else None)

    async def has_environment(self, runtime: Runtime) -> bool:
        toolkit = self.backend.toolkit_for(runtime)
        return await self.backend.has_image(runtime) and (not toolkit or await self.has_installed(toolkit))

    async def own_image(self, container: Container) -> OwnImage:
        """Pulled or built on first use. Raises BuildError, for each cell that asks, if that failed."""
        key = hashlib.sha256(container.model_dump_json(include={"build", "image"}).encode()).hexdigest()
        return await self._once(key, lambda: self.backend.own_image(container, self.blobs, self._progress))

    async def installed(self, toolkit: Toolkit) -> Installed:
        """Installed on first use, by one process at a time."""
        key = await self._key(toolkit)
        return await self._once(key, lambda: self._install(toolkit, key))

    async def has_installed(self, toolkit: Toolkit) -> bool:
        key = await self._key(toolkit)
        return self._receipt(key).exists() and await self.backend.has_toolkit(key)

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        *,
        seconds: float,
        network: bool = False,
        toolkits: Sequence[Installed] = (),
    ) -> AsyncGenerator[Sandbox]:
        """A new sandbox. It ends with the block, with this process, or by itself after `seconds`."""
        mounted = [*toolkits, environment.toolkit] if environment.toolkit else toolkits
        mounts = {toolkit.key: toolkit.prefix for toolkit in mounted}
        launch = Launch(environment.image, network, self.settings.limits, mounts)

        async with self.start(launch, seconds, environment.toolkit) as sandbox:
            yield sandbox

    @asynccontextmanager
    async def start(
        self, launch: Launch, seconds: float, on_path: Installed | None = None
    ) -> AsyncGenerator[Sandbox]:
        async with self.backend.launch(launch) as launched, connect(launched.wire) as link:
            places = launched.places
            sandbox = Sandbox(link, places, launch.limits, self.blobs)
            await sandbox.configure(
                limits={
                    "RLIMIT_FSIZE": launch.limits.file_mb * MEGABYTE,
                    "RLIMIT_CORE": 0,
                    **launched.rlimits,
                },
                folders=[places.workspace, places.home, places.scratch],
                env={
                    "HOME": places.home,
                    "TMPDIR": places.scratch,
                    "LANG": "C.UTF-8",
                    "SHELL": "/bin/bash",
                    **launch.env,
                },
                path=f"{on_path.prefix}/bin:" if on_path else "",
                watch=[launch.limits.memory_mb * MEGABYTE, launch.limits.processes]
                if launched.must_watch
                else [],
                remove_at_exit=launched.remove_at_exit,
                lifetime=math.ceil(seconds),
            )
            yield sandbox

    async def _install(self, toolkit: Toolkit, key: str) -> Installed:
        installed = Installed(key, self.backend.mount_point(key, toolkit.name))
        if await self.has_installed(toolkit):
            return installed

        from filelock import AsyncFileLock  # Slow to import, and seldom needed.

        receipt = self._receipt(key)
        receipt.parent.mkdir(parents=True, exist_ok=True)

        async with AsyncFileLock(f"{receipt}.lock"):
            if await self.has_installed(toolkit):  # Another process held the lock to do just that.
                return installed

            receipt.unlink(missing_ok=True)
            await self.backend.discard_toolkit(key)
            image = (await self.environment("stock")).image
            launch = Launch(
                image, network=True, limits=FOR_INSTALLS, toolkits={key: installed.prefix}, installing=True
            )
            platform = (await self.machine()).platform
            async with self.start(launch, INSTALL_SECONDS) as sandbox:
                await install(toolkit, sandbox, installed.prefix, platform, self.settings, self._progress)
            receipt.touch()
        return installed

    async def _key(self, toolkit: Toolkit) -> str:
        machine = await self.machine()
        return toolkit.key(f"{machine.identity} {self.settings.cache}", machine.platform)

    def _receipt(self, key: str) -> Path:
        """Exists only once an installation is whole."""
        return self.settings.cache / "receipts" / key

    async def _once(self, key: str, prepare: Callable[[], Awaitable[T]]) -> T:
        """Cells that need the same thing wait for one attempt at it. Only a task's own image can fail by itself."""
        async with self._preparing[key]:
            if key not in self._ready:
                try:
                    self._ready[key] = await prepare()
                except (SandboxError, BuildError) as error:
                    self._ready[key] = error
                finally:
                    self._progress("")

        ready = self._ready[key]
        if isinstance(ready, BuildError):
            raise BuildError(str(ready), ready.log)
        if isinstance(ready, SandboxError):
            raise SandboxError(str(ready), stops_run=True)
        return ready
