"""Linux namespaces through bubblewrap: no daemon, a read-only view of the system, and everything else in memory."""

import json
import os
import shutil
import signal
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.sandbox.runtime.backends.base import IsLive, Launch, Launched, Machine, this_machine
from pawbench_mcp.sandbox.runtime.backends.local import SYSTEM_PATH, OnHost, start_supervisor
from pawbench_mcp.sandbox.runtime.backends.system_copies import find_copies
from pawbench_mcp.sandbox.runtime.environment import TASK_TOOLKIT
from pawbench_mcp.sandbox.runtime.link import PYTHON_ARGUMENTS
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.task import Runtime

FIX = (
    "It needs Linux and bubblewrap 0.7 or newer (apt install bubblewrap). Where user namespaces are restricted, "
    "as on Ubuntu 24.04, give bwrap an AppArmor profile with the 'userns' rule."
)

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
_SYSTEM_SETTINGS = [
    "/etc/alternatives",
    "/etc/chromium/master_preferences",
    "/etc/chromium.d",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/etc/nsswitch.conf",
    "/etc/protocols",
    "/etc/services",
]

# These would be writable when root starts the sandbox.
_KERNEL_SETTINGS = [f"/proc/{name}" for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")]

# Only the host Python's program and library folders are mounted, because their parent may be a user's home.
_PYTHON = Path(sys.executable).resolve()
_PYTHON_FOLDERS = [str(_PYTHON.parent), str(Path(sys.base_prefix, sys.platlibdir).resolve())]

# Each mount slows a start, so none is made twice.
_MOUNTED = [*_SYSTEM, *_SYSTEM_SETTINGS, *(path for path in _PYTHON_FOLDERS if not path.startswith("/usr/"))]


class Bubblewrap(OnHost):
    async def machine(self) -> Machine:
        if not shutil.which("bwrap"):
            raise SandboxError("bwrap is not installed.")

        return this_machine(
            "bubblewrap",
            "Chromium and Xvfb, unless the host has them",
            "a hard limit on memory: it is checked ten times a second",
        )

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return TASK_TOOLKIT if runtime == "full" else None

    async def copies_of(self, files: Tree, blobs: Blobs) -> tuple[str, ...]:
        return await to_thread.run_sync(find_copies, files, blobs, [*_SYSTEM, *_PYTHON_FOLDERS])

    def network_for(self, has_allow_list: bool) -> NetworkKind:
        if self.settings.task_network == "none":
            return "none"
        return "direct" if self.settings.task_network == "host" else "filtered"

    def mount_point(self, key: str, name: str) -> str:
        return f"/opt/pawbench/{name}"

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        reading, writing = os.pipe()
        with open(reading, "rb") as info, open(writing, "wb") as info_for_bwrap:  # noqa: PTH123
            options = ["--info-fd", str(writing), *self._options(launch)]
            command = [shutil.which("bwrap") or "bwrap", *options, str(_PYTHON), *PYTHON_ARGUMENTS]
            env = {"PATH": f"{_PYTHON.parent}:{SYSTEM_PATH}"}
            # bwrap gets both ends, so that SIGPIPE cannot end it halfway if this process dies.
            async with start_supervisor(command, env, [reading, writing]) as wire:
                info_for_bwrap.close()
                host_pid = 0
                if launch.network == "filtered":  # If bwrap fails, it writes nothing, and the wire says why.
                    host_pid = json.loads(await to_thread.run_sync(info.read) or b"{}").get("child-pid", 0)
                rlimits = {"RLIMIT_NPROC": launch.limits.processes}
                yield Launched(wire, rlimits=rlimits, must_watch=True, host_pid=host_pid)

    async def clean_up(self, is_live: IsLive) -> None:
        await to_thread.run_sync(_kill_unstarted_sandboxes)

    def _options(self, launch: Launch) -> Iterator[str]:
        yield from ["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]
        yield from ["--as-pid-1", "--new-session", "--die-with-parent", "--hostname", "localhost"]
        if launch.network == "direct":
            yield "--share-net"

        disk = ["--size", str(launch.limits.disk_mb * MEGABYTE), "--tmpfs"]
        yield from [*disk, "/", "--dev", "/dev", *disk, "/dev/shm", "--remount-ro", "/dev"]
        yield from ["--proc", "/proc"]
        for path in _KERNEL_SETTINGS:
            yield from ["--ro-bind-try", path, path]

        for path in _MOUNTED:
            yield from ["--ro-bind-try", path, path]
        for own_file in (Path(__file__).parents[1] / "guest" / "etc").iterdir():
            path = f"/etc/{own_file.name}"
            is_hosts = launch.network == "direct" and own_file.name in ("hosts", "resolv.conf")
            yield from ["--ro-bind-try", path if is_hosts else str(own_file), path]
        for secret in self.settings.hidden:
            if _is_mounted(secret) and secret.is_dir():
                yield from ["--tmpfs", str(secret), "--remount-ro", str(secret)]
        for path in launch.hidden:
            yield from ["--tmpfs", path] if Path(path).is_dir() else ["--ro-bind", os.devnull, path]

        for key, mount_point in launch.toolkits.items():
            folder = self.toolkit_folder(key)
            if key == launch.installing:
                folder.mkdir(parents=True, exist_ok=True)
                yield from ["--bind", str(folder), mount_point]
            else:
                yield from ["--ro-bind", str(folder), mount_point]


def _kill_unstarted_sandboxes() -> None:
    """bwrap forks a sandbox's first process, and then releases it. If bwrap dies in between, it waits forever."""
    our_arguments = "\0".join([*PYTHON_ARGUMENTS, ""]).encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            if not (_is_bwrap(process) and (process / "cmdline").read_bytes().endswith(our_arguments)):
                continue
            status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
            is_first_process = status["NSpid"].endswith("\t1")
            if is_first_process and not _is_bwrap(Path("/proc", status["PPid"].strip())):
                os.kill(int(process.name), signal.SIGKILL)


def _is_bwrap(process: Path) -> bool:
    return (process / "comm").read_bytes() == b"bwrap\n"


@cache
def _is_mounted(folder: Path) -> bool:
    return any(folder.is_relative_to(path) for path in _MOUNTED)
