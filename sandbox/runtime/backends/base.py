"""The interface of a backend, which starts the supervisor in isolation, in the environment that a task needs."""

import os
import platform
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from pydantic import Field

from pawbench_mcp.sandbox.runtime.link import Wire
from pawbench_mcp.sandbox.runtime.sandbox import Completed, NetworkKind, SandboxPaths
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.container import Container, Healthcheck, Service
from pawbench_mcp.tasks.model.episode import Limits
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Runtime

USABLE_MEMORY = 0.75
"""The share of a machine's memory that cells may use."""

FOR_INSTALLS = Limits(memory_mb=16_384, disk_mb=16_384)
"""The limits of a sandbox that installs a toolkit."""

STORAGE_MB = 10_240
"""The largest file in a task's own container, unless the task says, and the least disk that it gets."""

Progress = Callable[[str], None]
"""A callback that reports the progress of slow work, one line at a time. It may be called from any thread."""

IsLive = Callable[[str], Awaitable[bool]]
"""Whether a worker still holds this lease."""


class SandboxSettings(Frozen):
    cache: Path
    image: str = ""
    base_image: str = "python:3.11-slim-bookworm"
    images: dict[str, str] = {}
    """The image to use in place of each one that a task names."""
    build_network: str = ""
    downloads: dict[str, str] = Field(default={}, repr=False)
    """The variables that name the user's proxies and mirrors."""
    task_network: str = ""
    private_hosts: tuple[str, ...] = ()
    task_variables: dict[str, str] = Field(default={}, repr=False)
    """The variables of this host that a task may read."""
    secrets: dict[str, str] = Field(default={}, repr=False)
    """The user's keys and passwords, each with a name that can be shown."""
    allowed_plugins: tuple[str, ...] = ()
    workbuddy_python: str = ""
    ca_bundle: Path | None = None
    limits: Limits = Limits()
    hidden: tuple[Path, ...] = ()
    owner: str = ""
    """Identifies the home folder that a sandbox belongs to, so that clean-up leaves other homes' sandboxes alone."""
    lease: str = ""
    """Identifies the worker that started a sandbox, so that clean-up can find those of dead workers."""


class Machine(Frozen):
    """The machine that sandboxes run on. With Docker, it may be a remote one."""

    identity: str
    platform: str
    cpus: int
    memory_mb: int
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class OwnImage:
    """A task's own Docker image, with the run settings that the image declares."""

    id: str
    workdir: str
    user: str
    env: dict[str, str]
    entrypoint: tuple[str, ...]
    healthcheck: Healthcheck | None


@dataclass(frozen=True)
class Launch:
    """What kind of sandbox to start. A spare can stand in for any launch that equals its own."""

    image: str
    network: NetworkKind
    limits: Limits
    toolkits: Mapping[str, str] = field(default_factory=dict[str, str])
    """Mount points by toolkit key."""
    installing: str = ""
    """The key of the toolkit that this sandbox installs. That one is writable, and `direct` means the build network."""
    hidden: tuple[str, ...] = ()
    """Files and folders of the system that the sandbox must not see."""
    own_paths: SandboxPaths | None = None
    """The paths inside the sandbox. Set only if the image is a task's own."""
    env: Mapping[str, str] = field(default_factory=dict[str, str])
    network_of: str = ""
    """The id of a container whose network this one shares."""
    private_folders: tuple[str, ...] = ()
    """With these, it shares that container's processes and files too, except for those folders."""


@dataclass(frozen=True)
class ServiceLaunch:
    service: Service
    image: str
    limits: Limits
    env: Mapping[str, str]
    beside: str
    """The id of the container whose network it shares. The service ends when that container does."""


class RunningService(Protocol):
    """A container that runs its image's own command. It has no supervisor, so any image will do."""

    @property
    def exit_code(self) -> int | None: ...

    @property
    def output(self) -> str:
        """The end of what it has printed."""
        ...

    async def run(self, command: Sequence[str], user: str = "") -> Completed: ...

    async def download(self, path: str, into: IO[bytes], most_bytes: int) -> str:
        """Write a file or a folder as a tar stream. Returns why that failed, or an empty string."""
        ...


@dataclass(frozen=True)
class Launched:
    """A supervisor that has been started, and what it must be told about its sandbox."""

    wire: Wire
    paths: SandboxPaths = field(default_factory=SandboxPaths)
    rlimits: Mapping[str, int] = field(default_factory=dict[str, int])
    must_watch: bool = False
    """Whether the supervisor must enforce the memory and process limits, because the backend cannot."""
    remove_at_exit: tuple[str, ...] = ()
    container_id: str = ""
    host_pid: int = 0
    """The supervisor's process on this machine, if its network must be set up from outside."""


class Backend(Protocol):
    """Methods raise SandboxError, with the cause and the fix, when the backend cannot be used."""

    def __init__(self, settings: SandboxSettings) -> None: ...

    async def machine(self) -> Machine: ...

    async def has_image(self, runtime: Runtime) -> bool:
        """Whether `image` would return without pulling or building."""
        ...

    async def image(self, runtime: Runtime, progress: Progress) -> str:
        """Pull or build the image that sandboxes start from, if it is missing, and return its exact id."""
        ...

    async def has_own_image(self, container: Container, blobs: Blobs) -> bool: ...

    async def own_image(self, container: Container, blobs: Blobs, progress: Progress) -> OwnImage:
        """Pull or build a task's own image. Raises BuildError for a failure that affects only this image."""
        ...

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        """Return the toolkit that supplies what this runtime's image lacks. It goes first on PATH."""
        ...

    async def copies_of(self, files: Tree, blobs: Blobs) -> tuple[str, ...]:
        """List the other versions of a project's files that a sandbox would see on this machine."""
        ...

    def network_for(self, has_allow_list: bool) -> NetworkKind:
        """Choose the network of a task that has one. It is filtered, unless the user has chosen another."""
        ...

    def downloads(self) -> AbstractAsyncContextManager[dict[str, str]]:
        """Yield the user's proxies and mirrors, at the addresses by which an installing sandbox reaches them."""
        ...

    def mount_point(self, key: str, name: str) -> str: ...

    async def has_toolkit(self, key: str) -> bool: ...

    async def discard_toolkit(self, key: str) -> None: ...

    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Launched]: ...

    def launch_service(
        self, launch: ServiceLaunch, blobs: Blobs
    ) -> AbstractAsyncContextManager[RunningService]:
        """Start one of a task's services. Raises TaskError if its command cannot be started."""
        ...

    async def clean_up(self, is_live: IsLive) -> None:
        """Wait until closed sandboxes are gone, and remove those that this home's dead workers left."""
        ...


def conda_platform(system: str, architecture: str) -> str:
    if system == "darwin":
        return "osx-arm64" if architecture == "arm64" else "osx-64"
    return "linux-aarch64" if architecture in ("aarch64", "arm64") else "linux-64"


def this_machine(identity: str, *lacks: str) -> Machine:
    return Machine(
        identity=identity,
        platform=conda_platform(sys.platform, platform.machine()),
        cpus=os.cpu_count() or 1,
        memory_mb=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MEGABYTE,
        lacks=lacks,
    )


def task_limits(container: Container, defaults: Limits, machine_cpus: int) -> Limits:
    """Override the default limits with those that the task states."""
    stated: dict[str, float] = {"file_mb": container.storage_mb or max(defaults.file_mb, STORAGE_MB)}
    if defaults.disk_mb == Limits().disk_mb:
        # Harbor does not enforce storage_mb in Docker, so tests that install software often need more than it.
        stated["disk_mb"] = max(container.storage_mb or 0, STORAGE_MB)
    if container.cpus:
        stated["cpus"] = min(container.cpus, machine_cpus)  # Docker rejects more than the machine has.
    if container.memory_mb:
        stated["memory_mb"] = container.memory_mb
    return defaults.model_copy(update=stated)
