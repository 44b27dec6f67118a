"""One container, from a table of `task.toml` and the folder that holds its Dockerfile or compose file."""

import posixpath

from ...common.errors import InputError
from ...container import Build, Container, Healthcheck
from ...dockerfiles import needs_buildkit
from ...mcp_servers import McpServer
from ...variables import named_in
from . import compose
from .compose import Service, read_compose
from .config import EnvironmentTable, HealthcheckTable
from .folder import Folder


def defines_an_image(folder: Folder) -> bool:
    return bool(folder.find("Dockerfile", *compose.NAMES))


def read_container(task: Folder, where: str, table: EnvironmentTable) -> tuple[Container, list[str]]:
    """Return the container and the unsupported features it uses. `task.toml` overrides the compose file."""
    main, lacking = read_compose(task.below(where), table.env)
    is_built = "build" in main.model_fields_set or not main.image or task.find(f"{where}/Dockerfile")
    image = table.docker_image
    if not image and not is_built:
        image = main.image
    build = None if image else _build(task, where, main, table)
    limits = main.deploy.resources.limits

    container = Container(
        build=build,
        image=image,
        workdir=table.workdir or main.working_dir,
        user=main.user,
        env=main.environment | table.env,
        network=table.network == "public" and main.network_mode != "none",
        cpus=table.cpus or main.cpus or limits.cpus,
        memory_mb=table.memory_mb or table.memory or main.mem_limit or limits.memory,
        storage_mb=table.storage_mb or table.storage,
        entrypoint=main.entrypoint,
        command=() if " ".join(main.command).endswith("-c sleep infinity") else main.command,
        healthcheck=read_healthcheck(table.healthcheck) or Healthcheck.from_docker(main.healthcheck.test),
        skills_dir=table.skills_dir,
        mcp_servers=_mcp_servers(table),
    )

    return container, lacking + _unsupported_features(table, build)


def _mcp_servers(table: EnvironmentTable) -> tuple[McpServer, ...]:
    """As in Harbor, a server replaces an earlier one of the same name."""
    by_name = {server.name: McpServer(**server.model_dump()) for server in table.mcp_servers}
    return tuple(by_name.values())


def _unsupported_features(table: EnvironmentTable, build: Build | None) -> list[str]:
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
    if build:
        features += [f"BuildKit's {feature}" for feature in needs_buildkit(build.dockerfile)]
    return features


def _build(task: Folder, where: str, main: Service, table: EnvironmentTable) -> Build:
    context = posixpath.normpath(posixpath.join(where, main.build.context))
    dockerfile = posixpath.normpath(posixpath.join(context, main.build.dockerfile))
    if any(path.startswith(("/", "..")) for path in (context, dockerfile)):
        raise InputError("The build's context or Dockerfile lies outside the task's folder. Move it inside.")
    if not task.find(dockerfile):
        raise InputError(f"There is no {dockerfile}. Add one, or name a docker_image in task.toml.")

    files = task if context == "." else task.below(context)
    return Build(
        dockerfile=task.text(dockerfile),
        context=files.mended("Dockerfile", ".dockerignore"),
        arguments=main.build.args,
        target=main.build.target,
        seconds=table.build_timeout_sec,
    )


def read_healthcheck(check: HealthcheckTable | None) -> Healthcheck | None:
    if not check:
        return None
    retry_seconds = max(1, check.retries) * (check.interval_sec + check.timeout_sec)
    return Healthcheck(command=check.command, seconds=check.start_period_sec + retry_seconds)
