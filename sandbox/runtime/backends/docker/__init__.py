"""Containers through the Docker SDK, with no bind mounts and no published ports, so that remote engines work.

The supervisor is the container's only command, and the attach stream is its only connection. The engine stops and
removes the container when that stream closes, even if the worker was killed.
"""

import socket
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cached_property
from typing import Any

import anyio
from docker.errors import DockerException, NotFound
from docker.types import LogConfig, Mount
from docker.utils import socket as attach_stream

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
    conda_platform,
)
from pawbench_mcp.sandbox.runtime.backends.docker.builds import OwnImages
from pawbench_mcp.sandbox.runtime.backends.docker.downloads import reachable_downloads
from pawbench_mcp.sandbox.runtime.backends.docker.engine import call_sdk, connect
from pawbench_mcp.sandbox.runtime.backends.docker.images import StockImages
from pawbench_mcp.sandbox.runtime.backends.docker.services import DockerService
from pawbench_mcp.sandbox.runtime.cache.uses import Holder, made_for, recorded_in
from pawbench_mcp.sandbox.runtime.link import PYTHON_ARGUMENTS
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind, SandboxPaths
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Runtime

FIX = "Start Docker, or point DOCKER_HOST or your Docker context at a running engine."

ANSWER_SECONDS = 15
ENDING_SECONDS = 2
OWNER_LABEL = "pawbench.owner"
LEASE_LABEL = "pawbench.lease"
VOLUME_PREFIX = "pawbench-"


class AttachWire:
    def __init__(self, attached: Any) -> None:
        self._attached = attached
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)
        self._stderr = b""
        self._stdout = self._read_stdout()

    async def send(self, data: bytes) -> None:
        with suppress(SandboxError):
            await call_sdk(self._socket.sendall, data, abandon=True)

    async def receive(self) -> bytes:
        data = await call_sdk(lambda: next(self._stdout, b""), abandon=True)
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
        self._holder = Holder(settings.cache)
        self._removals = ThreadPoolExecutor(8)

    @cached_property
    def _api(self) -> Any:
        return connect()

    async def machine(self) -> Machine:
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                info = await call_sdk(lambda: self._api.info(), abandon=True)
        except TimeoutError as error:
            raise SandboxError("No Docker engine answers.") from error

        lacks = ["a hard limit on disk: it is checked ten times a second"]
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
        return await call_sdk(lambda: StockImages(self._api, self._settings).has(runtime))

    async def image(self, runtime: Runtime, progress: Progress) -> str:
        async with self._holder.preparing(progress):
            image_id = await call_sdk(
                lambda: StockImages(self._api, self._settings).provide(runtime, progress), abandon=True
            )
            self._holder.hold(image_id)
        return image_id

    async def has_own_image(self, container: Container, blobs: Blobs) -> bool:
        return await call_sdk(
            lambda: OwnImages(self._api, self._settings, blobs, lambda _: None).has(container)
        )

    async def own_image(self, container: Container, blobs: Blobs, progress: Progress) -> OwnImage:
        async with self._holder.preparing(progress):
            image = await call_sdk(
                lambda: OwnImages(self._api, self._settings, blobs, progress).provide(container), abandon=True
            )
            self._holder.hold(image.id)
        return image

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return None

    def network_for(self, has_allow_list: bool) -> NetworkKind:
        if self._settings.task_network == "none":
            return "none"
        return "direct" if self._settings.task_network and not has_allow_list else "filtered"

    @asynccontextmanager
    async def downloads(self) -> AsyncGenerator[dict[str, str]]:
        with ExitStack() as stack:
            yield await call_sdk(lambda: stack.enter_context(reachable_downloads(self._api, self._settings)))

    def mount_point(self, key: str, name: str) -> str:
        return f"/opt/pawbench/{name}"

    async def has_toolkit(self, key: str) -> bool:
        return bool(await call_sdk(lambda: self._api.volumes(filters={"name": _volume(key)})["Volumes"]))

    async def discard_toolkit(self, key: str) -> None:
        if await self.has_toolkit(key):
            await call_sdk(self._api.remove_volume, _volume(key))

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        container, wire = await call_sdk(self._start, launch)
        try:
            yield Launched(wire, launch.own or SandboxPaths(), container_id=container)
        finally:
            wire.hang_up()
            self._removals.submit(self._let_end, container).add_done_callback(lambda _: wire.close())

    @asynccontextmanager
    async def launch_service(self, launch: ServiceLaunch, blobs: Blobs) -> AsyncGenerator[RunningService]:
        container = await call_sdk(self._create_service, launch)
        try:
            service = DockerService(self._api, container)
            await call_sdk(service.start, launch.service, blobs)
            yield service
        finally:
            self._removals.submit(self._remove, container)

    async def clean_up(self, is_live: IsLive) -> None:
        removals, self._removals = self._removals, ThreadPoolExecutor(8)
        await call_sdk(removals.shutdown)

        ours = {"label": f"{OWNER_LABEL}={self._settings.owner}"}
        for container in await call_sdk(lambda: self._api.containers(all=True, filters=ours)):
            lease = container["Labels"][LEASE_LABEL]
            if lease and not await is_live(lease):
                await call_sdk(self._remove, container["Id"])

    def _start(self, launch: Launch) -> tuple[str, AttachWire]:
        host_config = self._host_config(
            launch.limits,
            network_mode=self._network_mode(launch),
            **_privileges(launch),
            mounts=[
                Mount(
                    mount_point,
                    _volume(key),
                    read_only=not launch.installing,
                    no_copy=True,
                    labels=made_for(self._settings.cache),
                )
                for key, mount_point in launch.toolkits.items()
            ],
        )
        container = self._api.create_container(
            launch.image,
            entrypoint=[(launch.own or SandboxPaths()).python, *PYTHON_ARGUMENTS],
            healthcheck={"test": ["NONE"]},
            command=[],
            user="0",
            hostname=None if launch.network_of else "localhost",
            stdin_open=True,
            use_config_proxy=launch.installing,  # Docker's proxy settings may hold a password.
            labels=self._labels,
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

    def _create_service(self, launch: ServiceLaunch) -> str:
        """The service shares the other container's process table, so the kernel ends it when that container ends."""
        beside = f"container:{launch.beside}"
        container = launch.service.container
        entrypoint = None if container.entrypoint is None else list(container.entrypoint or [""])
        return self._api.create_container(
            launch.image,
            entrypoint=entrypoint,
            command=list(container.command) or None,
            user=container.user or None,
            working_dir=container.workdir or None,
            environment=dict(launch.env),
            healthcheck={"test": ["NONE"]},
            stdin_open=launch.service.keeps_stdin_open,
            detach=True,
            use_config_proxy=False,
            labels=self._labels,
            host_config=self._host_config(launch.limits, network_mode=beside, pid_mode=beside),
        )["Id"]

    @property
    def _labels(self) -> dict[str, str]:
        owner = {OWNER_LABEL: self._settings.owner, LEASE_LABEL: self._settings.lease}
        return owner | recorded_in(self._settings.cache)

    def _host_config(self, limits: Limits, **options: object) -> Any:
        return self._api.create_host_config(
            auto_remove=True,
            mem_limit=limits.memory_mb * MEGABYTE,
            memswap_limit=limits.memory_mb * MEGABYTE,
            nano_cpus=round(limits.cpus * 1e9) if limits.cpus else None,
            pids_limit=limits.processes,
            shm_size=512 * MEGABYTE,
            log_config=LogConfig(type="none"),
            **options,
        )

    def _network_mode(self, launch: Launch) -> str:
        if launch.network_of:
            return f"container:{launch.network_of}"
        if launch.network != "direct":
            return "none"
        if launch.installing:
            return self._settings.build_network or "default"
        return self._settings.task_network

    def _let_end(self, container: str) -> None:
        """Wait for a container whose stream is closed to end by itself, which costs the engine less than a kill."""
        try:
            self._api.wait(container, condition="removed", timeout=ENDING_SECONDS)
        except NotFound:
            return
        except (DockerException, OSError):
            self._remove(container)

    def _remove(self, container: str) -> None:
        with suppress(DockerException):  # The engine may be removing it already.
            self._api.remove_container(container, force=True, v=True)
        with suppress(NotFound):
            self._api.wait(container, condition="removed", timeout=60)


def _privileges(launch: Launch) -> dict[str, object]:
    """The supervisor gives up NET_ADMIN, SYS_ADMIN and SYS_PTRACE before it runs any command of a task or an agent."""
    if launch.private_folders:
        return {
            "pid_mode": f"container:{launch.network_of}",
            "ipc_mode": f"container:{launch.network_of}",
            "cap_add": ["SYS_ADMIN", "SYS_PTRACE", "WAKE_ALARM"],
            "security_opt": ["apparmor=unconfined"],  # Docker's profile forbids every mount.
        }
    return {
        "ipc_mode": "shareable" if launch.own else None,
        "cap_add": ["NET_ADMIN"] if launch.network == "filtered" else [],
        "security_opt": [] if launch.own else ["no-new-privileges"],  # A task's image may rely on sudo.
    }


def _volume(key: str) -> str:
    return VOLUME_PREFIX + key
