"""One container and its services, from a table of `task.toml` and the folder with its Dockerfile or compose file."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, cast

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.dockerfiles import needs_buildkit
from pawbench_mcp.tasks.formats.harbor import compose
from pawbench_mcp.tasks.formats.harbor.compose import ComposeFile, read_compose_file
from pawbench_mcp.tasks.formats.harbor.config import EnvironmentTable, HealthcheckTable
from pawbench_mcp.tasks.formats.harbor.folder import Folder, is_true
from pawbench_mcp.tasks.model.container import (
    MAIN_SERVICE,
    Build,
    Container,
    Dependencies,
    Healthcheck,
    McpServer,
    Service,
)
from pawbench_mcp.tasks.model.files import FOLDER, Tree, subtree
from pawbench_mcp.tasks.model.hosts import ANY_HOST, HostRules, Hosts
from pawbench_mcp.tasks.model.variables import named_in

_PATH_STARTS = (".", "/", "~")


def defines_an_image(folder: Folder) -> bool:
    return bool(folder.find("Dockerfile", *compose.NAMES))


def read_container(
    task: Folder, where: str, table: EnvironmentTable, host_rules: Sequence[HostRules]
) -> tuple[Container, list[str]]:
    """Return the container and the unsupported features it uses. `task.toml` overrides the compose file.

    `host_rules` has one entry, or one for each step. Without it, the table's network applies throughout.
    """
    file = read_compose_file(task.below(where), table.env)
    main = file.main
    is_built = "build" in main.model_fields_set or not main.image or task.find(f"{where}/Dockerfile")
    image = table.docker_image
    if not image and not is_built:
        image = main.image
    build = None if image else _build(task, where, main, table)
    limits = main.deploy.resources.limits
    services, lacking_in_services = _services(task, where, file, table)

    host_rules = host_rules or [HostRules(setup=table.hosts, agent=table.hosts, verifier=table.hosts)]
    reachable = _reachable(host_rules, has_services=bool(services))
    has_network = any(reachable) and not file.is_offline
    needs_proxy = has_network and reachable != {ANY_HOST}
    only_idles = " ".join(main.command).endswith("-c sleep infinity")

    container = Container(
        build=build,
        image=image,
        workdir=table.workdir or main.working_dir,
        user=main.user,
        env=main.environment | table.env,
        network=has_network,
        cpus=table.cpus or main.cpus or limits.cpus,
        memory_mb=table.memory_mb or table.memory or main.mem_limit or limits.memory,
        storage_mb=table.storage_mb or table.storage,
        entrypoint=main.entrypoint,
        command=() if only_idles else main.command,
        healthcheck=read_healthcheck(table.healthcheck) or Healthcheck.from_docker(main.healthcheck.test),
        skills_dir=table.skills_dir,
        mcp_servers=_mcp_servers(table),
        hosts=host_rules[0] if needs_proxy else None,
        services=services,
        depends_on=_dependencies(main),
        aliases=main.aliases if services else (),
    )
    return container, [*file.lacking(), *lacking_in_services, *_unsupported_features(table, container)]


def read_healthcheck(check: HealthcheckTable | None) -> Healthcheck | None:
    if not check:
        return None
    retry_seconds = max(1, check.retries) * (check.interval_sec + check.timeout_sec)
    return Healthcheck(command=check.command, seconds=check.start_period_sec + retry_seconds)


def _build(task: Folder, where: str, service: compose.Service, table: EnvironmentTable) -> Build:
    context = posixpath.normpath(posixpath.join(where, service.build.context))
    dockerfile = posixpath.join(context, service.build.dockerfile)
    if dockerfile.startswith(compose.OWN_FOLDER):
        dockerfile = f"{where}/{dockerfile.removeprefix(compose.OWN_FOLDER)}"
    dockerfile = posixpath.normpath(dockerfile)
    if context.startswith(("/", "..")) or dockerfile.startswith(("/", "..")):
        raise InputError("The build's context or Dockerfile lies outside the task's folder. Move it inside.")
    if not task.find(dockerfile):
        raise InputError(f"There is no {dockerfile}. Add one, or name a docker_image in task.toml.")

    files = task if context == "." else task.below(context)
    return Build(
        dockerfile=task.text(dockerfile),
        context=files.mended("Dockerfile", ".dockerignore"),
        arguments=service.build.args,
        target=service.build.target,
        seconds=table.build_timeout_sec,
    )


def _reachable(host_rules: Sequence[HostRules], *, has_services: bool) -> set[Hosts]:
    """Return the different allow-lists that a container has over its life.

    The list for the set-up counts only if there are steps or services. Without those, little runs during the
    set-up, and a proxy just for that time is not worth its cost.
    """
    reachable: set[Hosts] = set()
    for rules in host_rules:
        reachable |= {rules.agent, rules.verifier}
        if has_services or len(host_rules) > 1:
            reachable.add(rules.setup)
    return reachable


def _mcp_servers(table: EnvironmentTable) -> tuple[McpServer, ...]:
    """As in Harbor, a server replaces an earlier one of the same name."""
    by_name: dict[str, McpServer] = {}
    for server in table.mcp_servers:
        by_name[server.name] = McpServer(**server.model_dump(include=set(McpServer.model_fields)))
    return tuple(by_name.values())


def _unsupported_features(table: EnvironmentTable, container: Container) -> list[str]:
    features: list[str] = []
    if table.gpus:
        features.append("GPUs")
    if table.tpu:
        features.append("TPUs")
    if table.os != "linux":
        features.append(f"{table.os} containers")
    for server in table.mcp_servers:
        if named_in(server.headers.values()):
            features.append(f"a variable in the headers of the MCP server {server.name}")
    for built in container.with_services:
        if built.build:
            features += [f"BuildKit's {feature}" for feature in needs_buildkit(built.build.dockerfile)]
    return features


def _services(
    task: Folder, where: str, file: ComposeFile, table: EnvironmentTable
) -> tuple[tuple[Service, ...], list[str]]:
    """Return the services other than `main`, and the unsupported features that their ports and volumes need."""
    services: list[Service] = []
    lacking = [*_port_clashes(file), *_shared_volumes(file)]
    for name in _in_starting_order(file):
        keys = file.services[name]
        if "build" in keys.model_fields_set:
            build, image = _build(task, where, keys, table), ""
        elif keys.image:
            build, image = None, keys.image
        else:
            raise InputError(f"The service {name} has neither `image` nor `build`. Add one.")

        files = _mounted_files(task, where, keys)
        if files is None:
            lacking.append(
                f"the compose key volumes, for a path that is not the task's (in the service {name})"
            )

        limits = keys.deploy.resources.limits
        container = Container(
            build=build,
            image=image,
            workdir=keys.working_dir,
            user=keys.user,
            env=keys.environment,
            cpus=keys.cpus or limits.cpus,
            memory_mb=keys.mem_limit or limits.memory,
            entrypoint=keys.entrypoint,
            command=keys.command,
            depends_on=_dependencies(keys),
            aliases=keys.aliases,
        )
        service = Service(
            name=name,
            container=container,
            files=files or {},
            health_test=("NONE",) if keys.healthcheck.disable else keys.healthcheck.test,
            health_seconds=keys.healthcheck.seconds,
            keeps_stdin_open=keys.tty or keys.stdin_open,
        )
        services.append(service)
    return tuple(services), lacking


def _dependencies(service: compose.Service) -> Dependencies:
    return {name: keys.condition for name, keys in service.depends_on.items()}


def _in_starting_order(file: ComposeFile) -> list[str]:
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


def _port_clashes(file: ComposeFile) -> list[str]:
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


@dataclass(frozen=True)
class _Mount:
    source: str
    """A path, the name of a volume, or nothing for a volume with no name."""
    target: str
    is_read_only: bool


def _mounts(service: compose.Service) -> list[_Mount]:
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


def _mounted_files(task: Folder, where: str, service: compose.Service) -> Tree | None:
    """Return the task's files that a service mounts, by their paths in it. None means that it mounts something else.

    A volume needs no support, since it lives no longer than the service.
    """
    files: Tree = {}
    outermost_first = sorted(_mounts(service), key=lambda mount: posixpath.normpath(mount.target))
    for mount in outermost_first:
        if not mount.source.startswith(_PATH_STARTS):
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


def _shared_volumes(file: ComposeFile) -> list[str]:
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
