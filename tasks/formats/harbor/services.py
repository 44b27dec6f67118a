"""What the services of a compose file need from each other and from the task: an order, ports and files."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, cast

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.harbor.compose import ComposeFile, Service
from pawbench_mcp.tasks.formats.harbor.folder import Folder, is_true
from pawbench_mcp.tasks.model.container import MAIN_SERVICE
from pawbench_mcp.tasks.model.files import FOLDER, Tree, subtree

_PATH_STARTS = (".", "/", "~")


@dataclass(frozen=True)
class _Mount:
    source: str
    """A path, the name of a volume, or nothing for a volume with no name."""
    target: str
    is_read_only: bool

    @property
    def is_path(self) -> bool:
        return self.source.startswith(_PATH_STARTS)


def in_starting_order(file: ComposeFile) -> list[str]:
    """Name the services other than `main`, each after those that it depends on."""
    dependencies = {name: list(service.depends_on) for name, service in file.services.items()}
    for name, needed in dependencies.items():
        for other in needed:
            if other not in (*dependencies, MAIN_SERVICE):
                raise InputError(
                    f"The service {name} depends on {other}, which the compose file lacks. Add it."
                )
    try:
        order = list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        raise InputError(
            f"The services {', '.join(error.args[1][1:])} depend on each other. Break that cycle."
        ) from None
    return [name for name in order if name != MAIN_SERVICE]


def port_clashes(file: ComposeFile) -> list[str]:
    """Describe each port that two services declare. They share one network address, so only one could have it."""
    users = defaultdict[str, list[str]](list)
    for name, service in file.services.items():
        for port in dict.fromkeys(map(_inner_port, [*service.expose, *service.ports])):
            users[port].append(name)

    clashes: list[str] = []
    for port, names in users.items():
        if len(names) > 1:
            clashes.append(
                f"two services on the same port ({' and '.join(names)} on {port}; give each its own)"
            )
    return clashes


def _inner_port(declared: object) -> str:
    if isinstance(declared, dict):
        keys = cast(dict[str, Any], declared)
        declared = f"{keys.get('target')}/{keys.get('protocol', 'tcp')}"
    return str(declared).rpartition(":")[2].removesuffix("/tcp")


def mounted_files(task: Folder, where: str, service: Service) -> Tree | None:
    """Return the task's files that a service mounts, by their paths in it. None means that it mounts something else.

    A volume needs no support, since it lives no longer than the service.
    """
    files: Tree = {}
    outermost_first = sorted(_mounts(service), key=lambda mount: posixpath.normpath(mount.target))
    for mount in outermost_first:
        if not mount.is_path:
            continue
        source = task.find(posixpath.normpath(posixpath.join(where, mount.source)))
        target = posixpath.normpath(mount.target).lstrip("/")
        if not (mount.source.startswith(".") and source and target) or target.startswith("."):
            return None

        entry = task.tree[source]
        if entry.kind == "link":
            return None
        files[target] = entry
        if entry == FOLDER:
            for path, inner in subtree(task.tree, source).items():
                files[f"{target}/{path}"] = inner
    return files


def shared_volumes(file: ComposeFile) -> list[str]:
    """Describe the volumes through which services pass files, and those that lead out of the task."""
    users = defaultdict[str, set[str]](set)
    writable: set[str] = set()
    for name, service in file.others.items():
        for mount in _mounts(service):
            if not mount.source:
                continue
            source = posixpath.normpath(mount.source)
            users[source].add(name)
            if not mount.is_read_only:
                writable.add(source)

    found: list[str] = []
    for source, names in users.items():
        if len(names) > 1 and source in writable:
            found.append(f"a volume that services share ({source})")
        if file.volumes.get(source, {}).keys() & {"external", "driver_opts"}:
            found.append(f"a volume from outside the task ({source})")
    return found


def _mounts(service: Service) -> list[_Mount]:
    mounts: list[_Mount] = []
    for written in service.own_mounts:
        if isinstance(written, dict):
            keys = cast(dict[str, Any], written)
            source = str(keys.get("source", ""))
            if keys.get("type") == "bind" and not source.startswith(_PATH_STARTS):
                source = f"./{source}" if source else "/"
            mounts.append(_Mount(source, str(keys.get("target", "")), is_true(keys.get("read_only"))))
        elif ":" in str(written):
            source, target, *options = str(written).split(":")
            # An empty source comes from a variable for a folder on the host.
            mounts.append(_Mount(source or "/", target, "ro" in ",".join(options).split(",")))
    return mounts
