"""Containers through the Docker SDK, with no bind mounts and no published ports, so that remote engines work.

The supervisor is the container's only command, and the attach stream is its only connection. The engine stops and
removes the container when that stream closes, even if the worker was killed.
"""

import math
import socket
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

import anyio
import docker
from anyio import to_thread
from docker.errors import DockerException, NotFound
from docker.types import LogConfig, Mount
from docker.utils import socket as attach_stream

from ....tasks.common.files import Blobs
from ....tasks.common.limits import MEGABYTE
from ....tasks.container import Container
from ....tasks.model import Runtime
from ..errors import SandboxError
from ..link import PYTHON_ARGUMENTS
from ..sandbox import SandboxPaths
from ..toolkit import Toolkit
from .base import IsLive, Launch, Launched, Machine, OwnImage, Progress, SandboxSettings, conda_platform
from .docker_builds import OwnImages
from .docker_credentials import BuildCredentials
from .docker_stock import StockImages

FIX = "Start Docker, or point DOCKER_HOST or your Docker context at a running engine."

ANSWER_SECONDS = 15
OWNER_LABEL = "pawbench.owner"
LEASE_LABEL = "pawbench.lease"

T = TypeVar("T")


async def _call(function: Callable[..., T], *arguments: object, abandon: bool = False) -> T:
    """Call the SDK in a thread. These threads mostly wait, so they bypass anyio's limit on threads."""
    try:
        unlimited = anyio.CapacityLimiter(math.inf)
        return await to_thread.run_sync(function, *arguments, limiter=unlimited, abandon_on_cancel=abandon)
    except SandboxError:  # A damaged blob is an OSError too, and is not Docker's failure.
        raise
    except (DockerException, OSError) as error:
        raise SandboxError(f"Docker failed: {getattr(error, 'explanation', None) or error}") from error


class AttachWire:
    def __init__(self, attached: Any) -> None:
        self._attached = attached
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)
        self._stderr = b""
        self._stdout = self._read_stdout()

    async def send(self, data: bytes) -> None:
        with suppress(SandboxError):
            await _call(self._socket.sendall, data, abandon=True)

    async def receive(self) -> bytes:
        data = await _call(lambda: next(self._stdout, b""), abandon=True)
        if not data:
            raise anyio.EndOfStream
        return data

    async def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        # Close the response first. Otherwise Python 3.13 reports a flush of a closed file when it is collected.
        response = getattr(self._attached, "_response", None)
        if response is not None:
            response.close()
        self._attached.close()
        self._socket.close()

    def _read_stdout(self) -> Iterator[bytes]:
        frames: Any = attach_stream
        with suppress(OSError, ValueError, attach_stream.SocketError):
            for stream, data in frames.frames_iter(self._attached, tty=False):
                if stream == attach_stream.STDOUT:
                    yield data
                else:
                    self._stderr = (self._stderr + data)[-2000:]


class Docker:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._removals = ThreadPoolExecutor(8)

    @cached_property
    def _api(self) -> Any:
        api: Any = docker.from_env(max_pool_size=64).api
        api._auth_configs = BuildCredentials(api._auth_configs)  # The SDK's build() takes no credentials.
        return api

    async def machine(self) -> Machine:
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                info = await _call(lambda: self._api.info(), abandon=True)
        except (SandboxError, TimeoutError) as error:
            raise SandboxError("No Docker engine answers.") from error

        lacks = ["a disk limit on the sum of its files"]
        if not info.get("MemoryLimit"):
            lacks.append("a memory limit")
        if not info.get("PidsLimit"):
            lacks.append("a process limit")

        return Machine(
            identity=f"docker {info['ID']}",
            platform=conda_platform("linux", info["Architecture"]),
            cpus=info["NCPU"],
            memory_mb=info["MemTotal"] // MEGABYTE,
            lacks=tuple(lacks),
        )

    async def has_image(self, runtime: Runtime) -> bool:
        return await _call(lambda: StockImages(self._api, self._settings).has(runtime))

    async def image(self, runtime: Runtime, progress: Progress) -> str:
        return await _call(
            lambda: StockImages(self._api, self._settings).provide(runtime, progress), abandon=True
        )

    async def has_own_image(self, container: Container, blobs: Blobs) -> bool:
        return await _call(lambda: OwnImages(self._api, self._settings, blobs, lambda _: None).has(container))

    async def own_image(self, container: Container, blobs: Blobs, progress: Progress) -> OwnImage:
        return await _call(
            lambda: OwnImages(self._api, self._settings, blobs, progress).provide(container), abandon=True
        )

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return None

    def mount_point(self, key: str, name: str) -> str:
        return f"/opt/pawbench/{name}"

    async def has_toolkit(self, key: str) -> bool:
        return bool(await _call(lambda: self._api.volumes(filters={"name": _volume(key)})["Volumes"]))

    async def discard_toolkit(self, key: str) -> None:
        if await self.has_toolkit(key):
            await _call(self._api.remove_volume, _volume(key))

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        container, wire = await _call(self._start, launch)
        try:
            yield Launched(wire, launch.own or SandboxPaths())
        finally:
            wire.hang_up()
            self._removals.submit(self._remove, container).add_done_callback(lambda _: wire.close())

    async def clean_up(self, is_live: IsLive) -> None:
        removals, self._removals = self._removals, ThreadPoolExecutor(8)
        await _call(removals.shutdown)

        ours = {"label": f"{OWNER_LABEL}={self._settings.owner}"}
        for container in await _call(lambda: self._api.containers(all=True, filters=ours)):
            lease = container["Labels"][LEASE_LABEL]
            if lease and not await is_live(lease):
                await _call(self._remove, container["Id"])

    def _start(self, launch: Launch) -> tuple[str, AttachWire]:
        cpus = launch.limits.cpus
        host_config = self._api.create_host_config(
            auto_remove=True,
            network_mode=self._network_mode(launch),
            mem_limit=launch.limits.memory_mb * MEGABYTE,
            memswap_limit=launch.limits.memory_mb * MEGABYTE,
            nano_cpus=round(cpus * 1e9) if cpus else None,
            pids_limit=launch.limits.processes,
            shm_size=512 * MEGABYTE,
            security_opt=[] if launch.own else ["no-new-privileges"],  # A task's image may rely on sudo.
            log_config=LogConfig(type="none"),
            mounts=[
                Mount(mount_point, _volume(key), read_only=not launch.installing, no_copy=True)
                for key, mount_point in launch.toolkits.items()
            ],
        )
        container = self._api.create_container(
            launch.image,
            entrypoint=[(launch.own or SandboxPaths()).python, *PYTHON_ARGUMENTS],
            healthcheck={"test": ["NONE"]},
            command=[],
            user="0",
            hostname="localhost",
            stdin_open=True,
            use_config_proxy=launch.network,
            labels={OWNER_LABEL: self._settings.owner, LEASE_LABEL: self._settings.lease},
            host_config=host_config,
        )["Id"]

        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            wire = AttachWire(self._api.attach_socket(container, params=streams))
            self._api.start(container)
        except (DockerException, OSError):
            self._remove(container)
            raise
        return container, wire

    def _network_mode(self, launch: Launch) -> str:
        if not launch.network:
            return "none"
        if launch.installing:
            return self._settings.build_network or "default"
        return self._settings.task_network or "default"

    def _remove(self, container: str) -> None:
        with suppress(DockerException):  # The engine may be removing it already.
            self._api.remove_container(container, force=True, v=True)
        with suppress(NotFound):
            self._api.wait(container, condition="removed", timeout=60)


def _volume(key: str) -> str:
    return f"pawbench-{key}"
