"""Containers through the Docker SDK, with no bind mounts and no published ports, so that remote engines work.

The supervisor is the container's only command, and the attach stream is its only connection. The engine stops and
removes the container when that stream closes, even if the worker was killed.
"""

import socket
import tempfile
import threading
from collections.abc import AsyncGenerator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import cached_property
from typing import IO, Any

import anyio
from docker.errors import APIError, DockerException, NotFound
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
from pawbench_mcp.sandbox.runtime.cache.uses import CachePins, made_for, recorded_in
from pawbench_mcp.sandbox.runtime.link import PYTHON_ARGUMENTS
from pawbench_mcp.sandbox.runtime.sandbox import KILLED, Completed, NetworkKind, SandboxPaths
from pawbench_mcp.sandbox.runtime.tarballs import write_tarball
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import Container, Service
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.failure import SandboxError, TaskError
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Runtime

FIX = "Start Docker, or point DOCKER_HOST or your Docker context at a running engine."

ANSWER_SECONDS = 15
ENDING_SECONDS = 2
OWNER_LABEL = "pawbench.owner"
LEASE_LABEL = "pawbench.lease"
VOLUME_PREFIX = "pawbench-"
OUTPUT_BYTES = 4000
NOT_STARTED = 126


class Docker:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._pins = CachePins(settings.cache)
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
        async with self._pins.preparing(progress):
            image_id = await call_sdk(
                lambda: StockImages(self._api, self._settings).provide(runtime, progress), abandon=True
            )
            self._pins.pin(image_id)
        return image_id

    async def has_own_image(self, container: Container, blobs: Blobs) -> bool:
        return await call_sdk(
            lambda: OwnImages(self._api, self._settings, blobs, lambda _: None).has(container)
        )

    async def own_image(self, container: Container, blobs: Blobs, progress: Progress) -> OwnImage:
        async with self._pins.preparing(progress):
            image = await call_sdk(
                lambda: OwnImages(self._api, self._settings, blobs, progress).provide(container), abandon=True
            )
            self._pins.pin(image.id)
        return image

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return None

    async def copies_of(self, files: Tree, blobs: Blobs) -> tuple[str, ...]:
        return ()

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
        found = await call_sdk(lambda: self._api.volumes(filters={"name": VOLUME_PREFIX + key}))
        return bool(found["Volumes"])

    async def discard_toolkit(self, key: str) -> None:
        if await self.has_toolkit(key):
            await call_sdk(self._api.remove_volume, VOLUME_PREFIX + key)

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        container, wire = await call_sdk(self._start, launch)
        try:
            yield Launched(wire, launch.own_paths or SandboxPaths(), container_id=container)
        finally:
            wire.hang_up()
            self._removals.submit(self._let_end, container).add_done_callback(lambda _: wire.close())

    @asynccontextmanager
    async def launch_service(self, launch: ServiceLaunch, blobs: Blobs) -> AsyncGenerator[RunningService]:
        container = await call_sdk(self._create_service, launch)
        try:
            service = _Service(self._api, container)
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

    def _start(self, launch: Launch) -> tuple[str, "_AttachWire"]:
        labels = made_for(self._settings.cache)
        mounts = [
            Mount(path, VOLUME_PREFIX + key, read_only=key != launch.installing, no_copy=True, labels=labels)
            for key, path in launch.toolkits.items()
        ]
        host_config = self._host_config(
            launch.limits, network_mode=self._network_mode(launch), mounts=mounts, **_privileges(launch)
        )
        container = self._api.create_container(
            launch.image,
            entrypoint=[(launch.own_paths or SandboxPaths()).python, *PYTHON_ARGUMENTS],
            healthcheck={"test": ["NONE"]},
            command=[],
            user="0",
            hostname=None if launch.network_of else "localhost",
            stdin_open=True,
            # It still gets a namespace with only loopback, but the engine skips the slowest part of a start.
            # A task's own container cannot do without that part, since others may join its network.
            network_disabled=launch.network == "none" and not launch.own_paths,
            # Docker's proxy settings may hold a password.
            use_config_proxy=bool(launch.installing) and launch.network == "direct",
            labels=self._labels,
            host_config=host_config,
        )["Id"]

        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            wire = _AttachWire(self._api.attach_socket(container, params=streams))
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
        "ipc_mode": "shareable" if launch.own_paths else None,
        "cap_add": ["NET_ADMIN"] if launch.network == "filtered" else [],
        "security_opt": [] if launch.own_paths else ["no-new-privileges"],  # A task's image may rely on sudo.
    }


class _AttachWire:
    """A supervisor's standard streams, over the engine's attach stream."""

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


class _Service:
    """One of a task's services. It has no supervisor, so the engine runs its commands and reads its files."""

    def __init__(self, api: Any, container: str) -> None:
        self.exit_code: int | None = None
        self._api, self._container = api, container
        self._output = b""

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    def start(self, service: Service, blobs: Blobs) -> None:
        """Add the service's files to the container, and start it. Does blocking I/O."""
        api = self._api
        if service.files:
            with tempfile.TemporaryFile() as tarball:
                write_tarball(service.files, blobs, tarball)
                tarball.seek(0)
                api.put_archive(self._container, "/", tarball)

        # The engine removes the container as soon as it exits, so its output and exit code are asked for first.
        # The SDK's wait() would block until the exit. This request returns once the engine has registered it.
        output = api.attach(self._container, stream=True)
        url = f"{api.base_url}/v{api.api_version}/containers/{self._container}/wait"
        ending = api.post(url, params={"condition": "removed"}, stream=True, timeout=None)
        threading.Thread(target=self._watch, args=(output, ending), daemon=True).start()
        try:
            api.start(self._container)
        except APIError as error:
            if error.is_client_error() or "unable to find user" in str(error):
                raise TaskError(
                    f"The service {service.name} could not be started: {error.explanation}"
                ) from error
            raise

    async def run(self, command: Sequence[str], user: str = "") -> Completed:
        return await call_sdk(self._run, command, user, abandon=True)

    async def download(self, path: str, into: IO[bytes], most_bytes: int) -> str:
        return await call_sdk(self._download, path, into, most_bytes)

    def _watch(self, output: Any, ending: Any) -> None:
        exit_code = KILLED
        with closing(ending), suppress(DockerException, OSError, ValueError, KeyError):
            for data in output:
                self._output = (self._output + data)[-OUTPUT_BYTES:]
            exit_code = ending.json()["StatusCode"]
        with suppress(DockerException, OSError):
            output.close()
        self.exit_code = exit_code

    def _run(self, command: Sequence[str], user: str) -> Completed:
        output = b""
        try:
            execution = self._api.exec_create(self._container, list(command), user=user)
            with closing(self._api.exec_start(execution, stream=True)) as stream:
                for data in stream:
                    output = (output + data)[-OUTPUT_BYTES:]
            exit_code = self._api.exec_inspect(execution)["ExitCode"]
        except APIError as error:  # The service has exited.
            return Completed(NOT_STARTED, str(error.explanation).encode())
        return Completed(KILLED if exit_code is None else exit_code, output)

    def _download(self, path: str, into: IO[bytes], most_bytes: int) -> str:
        try:
            chunks, _ = self._api.get_archive(self._container, path)
        except APIError:
            return "it is not there" if self.exit_code is None else "the service has exited"
        with closing(chunks):
            for chunk in chunks:
                into.write(chunk)
                if into.tell() > most_bytes:
                    return f"it is larger than {most_bytes // MEGABYTE} MB"
        return ""
