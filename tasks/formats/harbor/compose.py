"""A compose file: the service `main`, in which the agent works, and any others."""

import io
import re
import shlex
from typing import Annotated, Any, Literal, cast

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.harbor.config import Cpus, Size
from pawbench_mcp.tasks.formats.harbor.folder import Folder, is_true, read_yaml
from pawbench_mcp.tasks.formats.reading import Block, OpenBlock, short_for, validated
from pawbench_mcp.tasks.model.container import MAIN_SERVICE
from pawbench_mcp.tasks.model.variables import Templates, fill, from_compose, literal

NAMES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")

# What Harbor itself puts in a compose file's variables. An empty one leaves the matter to task.toml.
_FROM_HARBOR = {
    "CONTEXT_DIR": ".",
    "TEST_DIR": "/tests",
    "ENV_AGENT_LOGS_PATH": "/logs/agent",
    "ENV_VERIFIER_LOGS_PATH": "/logs/verifier",
    "ENV_ARTIFACTS_PATH": "/logs/artifacts",
    **dict.fromkeys(["MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME", "NETWORK_MODE", "CPUS", "MEMORY"], ""),
}

OWN_FOLDER = "/<compose>"
"""How a Dockerfile's path starts if it is from the compose file's folder, and not from the build's context."""

# Keys that change nothing which an agent or a test could see.
_HARMLESS = {
    "restart",
    "init",
    "pull_policy",
    "stop_grace_period",
    "stop_signal",
    "labels",
    "logging",
    "platform",
}
_HARMLESS_IN_BUILD = {"network", "tags", "labels", "cache_from", "cache_to", "platforms", "no_cache", "pull"}
_HARMLESS_IN_NETWORK = {"driver", "name", "labels", "internal", "attachable"}

_SERVICE_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "m": 60, "h": 3600}

# Harbor mounts these folders. We create them in every container, so such a mount needs no support.
_LOG_FOLDERS = ("/logs/agent", "/logs/verifier", "/logs/artifacts")


def _in_seconds(duration: object) -> float:
    parts = re.findall(r"([\d.]+)(us|ms|s|m|h|$)", str(duration))
    if "".join(number + unit for number, unit in parts) != str(duration):
        raise ValueError("write a duration such as 10s or 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _by_name(given: Any) -> Any:
    """Accept a list of names, or a mapping with empty values, for a mapping from names to their settings."""
    no_settings: dict[str, Any] = {}
    if isinstance(given, list):
        return {str(name): no_settings for name in cast(list[object], given)}
    if isinstance(given, dict):
        return {name: settings or no_settings for name, settings in cast(dict[str, Any], given).items()}
    return given


Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
]
ServiceName = Annotated[str, Field(pattern=f"^{_SERVICE_NAME.pattern}$")]
Duration = Annotated[float, BeforeValidator(_in_seconds)]
ByName = BeforeValidator(_by_name)
InAShell = BeforeValidator(lambda test: ("CMD-SHELL", test) if isinstance(test, str) else test)


class BuildKeys(OpenBlock):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Templates = {}
    target: str = ""


class LimitKeys(OpenBlock):
    cpus: Cpus | None = None
    memory: Size | None = None


class ResourceKeys(Block):
    limits: LimitKeys = Field(default_factory=LimitKeys)
    reservations: dict[str, Any] = {}


class DeployKeys(Block):
    replicas: int = 1
    resources: ResourceKeys = Field(default_factory=ResourceKeys)


class HealthKeys(Block):
    test: Annotated[tuple[str, ...], InAShell] = ()
    disable: bool = False
    interval: Duration = 30
    timeout: Duration = 30
    start_period: Duration = 0
    start_interval: Duration = 5
    retries: int = 3

    @property
    def seconds(self) -> float:
        """How long Docker would wait for the check to pass."""
        return self.start_period + max(1, self.retries) * (self.interval + self.timeout)


class DependencyKeys(Block):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = (
        "service_started"
    )


class MembershipKeys(OpenBlock):
    """A service's place in a network."""

    aliases: tuple[str, ...] = ()


class Service(OpenBlock):
    build: Annotated[BuildKeys, short_for("context")] = Field(default_factory=BuildKeys)
    image: str = ""
    entrypoint: Words | None = None
    command: Words = ()
    environment: Templates = {}
    working_dir: str = ""
    user: str = ""
    network_mode: str = "bridge"
    volumes: list[Any] = []
    extra_hosts: list[str] | dict[str, str] = []
    cpus: Cpus | None = None
    mem_limit: Size | None = None
    deploy: DeployKeys = Field(default_factory=DeployKeys)
    healthcheck: HealthKeys = Field(default_factory=HealthKeys)
    depends_on: Annotated[dict[str, DependencyKeys], ByName] = {}
    networks: Annotated[dict[str, MembershipKeys], ByName] = {}
    hostname: str = ""
    container_name: str = ""
    expose: list[str] = []
    ports: list[Any] = []
    tty: bool = False
    stdin_open: bool = False

    @property
    def aliases(self) -> tuple[str, ...]:
        names = [self.hostname, self.container_name]
        for membership in self.networks.values():
            names += membership.aliases
        return tuple(dict.fromkeys(name for name in names if _SERVICE_NAME.fullmatch(name)))

    @property
    def network_names(self) -> set[str]:
        return set(self.networks) or {"default"}

    @property
    def own_mounts(self) -> list[Any]:
        """Its volumes, without those that Harbor itself mounts."""
        mounts: list[Any] = []
        for mount in self.volumes:
            target = str(mount).partition(":")[2].removesuffix(":rw")
            if target not in _LOG_FOLDERS:
                mounts.append(mount)
        return mounts

    def lacking(self, *, is_main: bool = True) -> list[str]:
        """List the unsupported features that the service asks for. Another service's volumes are judged elsewhere."""
        asked = self._unknown_keys()

        # All services share one network, which only `main` can switch off.
        is_shared = self.network_mode in ("bridge", "default") or self.network_mode.startswith("service:")
        if not (is_shared or (is_main and self.network_mode == "none")):
            asked.add(f"network_mode: {self.network_mode}")
        if is_main and self.own_mounts:
            asked.add("volumes")
        if is_main and self.hostname:
            asked.add("hostname")
        if any(not host.startswith("host.docker.internal") for host in self.extra_hosts):
            asked.add("extra_hosts")
        if self.deploy.replicas != 1:
            asked.add("deploy.replicas")

        features = [f"the compose key {key}" for key in sorted(asked)]
        if "devices" in self.deploy.resources.reservations:
            features.insert(0, "GPUs")
        return features

    def _unknown_keys(self) -> set[str]:
        """Return the keys that nothing here reads, and that may change how the service runs."""
        keys: set[str] = set()
        for key in self.model_extra or {}:
            if key not in _HARMLESS and not key.startswith("x-"):
                keys.add(key)
        for key in self.build.model_extra or {}:
            if key not in _HARMLESS_IN_BUILD:
                keys.add(f"build.{key}")
        for membership in self.networks.values():
            for key in membership.model_extra or {}:
                keys.add(f"networks.{key}")
        return keys

    def ignored(self, *, is_main: bool) -> list[str]:
        """List the keys that the service is run without."""
        keys = [f"deploy.resources.limits.{key}" for key in self.deploy.resources.limits.model_extra or {}]
        if self.extra_hosts:
            keys.append("extra_hosts")
        if "platform" in (self.model_extra or {}):
            keys.append("platform")
        if is_main and self.healthcheck.disable:
            keys.append("healthcheck.disable")
        return keys


class ComposeFile(OpenBlock):
    services: Annotated[dict[ServiceName, Service], ByName] = {}
    networks: Annotated[dict[str, dict[str, Any]], ByName] = {}
    volumes: Annotated[dict[str, dict[str, Any]], ByName] = {}

    @property
    def main(self) -> Service:
        return self.services.get(MAIN_SERVICE) or Service()

    @property
    def others(self) -> dict[str, Service]:
        return {name: service for name, service in self.services.items() if name != MAIN_SERVICE}

    @property
    def is_offline(self) -> bool:
        """Whether the file cuts its services off from the outside."""
        if self.main.network_mode == "none":
            return True
        return all(is_true(self.networks.get(name, {}).get("internal")) for name in self.main.network_names)

    def lacking(self) -> list[str]:
        """List the unsupported features that the file asks for."""
        lacking = self.main.lacking()
        for name, service in self.others.items():
            lacking += [f"{feature} (in the service {name})" for feature in service.lacking(is_main=False)]
        if "include" in (self.model_extra or {}):
            lacking.append("the compose key include")

        for name in sorted(self.main.network_names):
            settings = self.networks.get(name, {})
            if settings.keys() - _HARMLESS_IN_NETWORK or settings.get("driver", "bridge") != "bridge":
                lacking.append(f"the settings of the compose network {name}")

        if not all(map(self._is_on_mains_networks, self.others.values())):
            lacking.append("services that are on different networks")
        return lacking

    def ignored(self) -> list[str]:
        """List the keys that the services are run without."""
        keys: list[str] = []
        for name, service in self.services.items():
            keys += [f"services.{name}.{key}" for key in service.ignored(is_main=name == MAIN_SERVICE)]
        return keys

    def _is_on_mains_networks(self, service: Service) -> bool:
        if service.network_mode.startswith("service:"):
            return True
        return self.main.network_mode != "none" and service.network_names == self.main.network_names


def read_compose_file(folder: Folder, env: Templates) -> ComposeFile:
    """Read the folder's compose file, with its variables substituted. Without one, the result has no services."""
    # Harbor reads only the first name. Beside a Dockerfile, a file with another name is just one of the task's files.
    name = folder.find(NAMES[0]) if folder.find("Dockerfile") else folder.find(*NAMES)
    if not name:
        return ComposeFile()

    known: Templates = {}
    if folder.find(".env"):
        dotenv = dotenv_values(stream=io.StringIO(folder.text(".env")), interpolate=False)
        known = {variable: literal(value or "") for variable, value in dotenv.items()}
    known |= env | _FROM_HARBOR

    file = folder.prefix + name
    try:
        written = dict(read_yaml(folder.text(name), file))
        services = {name: _interpolated(keys, known) for name, keys in dict(written["services"]).items()}
        content = {"services": services}
        for key in ("networks", "volumes", "include"):
            if key in written:
                content[key] = _interpolated(written[key], known)
        return validated(ComposeFile, content, file)
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{file} must hold a mapping `services`, and only `environment` may require a variable."
        ) from None


def _interpolated(value: Any, known: Templates) -> Any:
    """Substitute variables throughout a YAML value, and drop the keys that become empty.

    Only `environment` and `args` may read the host's variables. Elsewhere those count as unset.
    """
    if isinstance(value, str):
        return fill(from_compose(value, known), {})
    if isinstance(value, list):
        return [_interpolated(item, known) for item in cast(list[object], value)]
    if not isinstance(value, dict):
        return value

    result: dict[str, Any] = {}
    for key, item in cast(dict[str, Any], value).items():
        convert = _templates if key in ("environment", "args") else _interpolated
        # Harbor's CONTEXT_DIR is absolute. Only for this key does that differ from ".".
        filled = convert(item, known | {"CONTEXT_DIR": OWN_FOLDER} if key == "dockerfile" else known)
        if filled != "" or key == "entrypoint":  # An empty entry point switches off the image's own.
            result[key] = filled
    return result


def _templates(given: Any, known: Templates) -> Any:
    """Convert a mapping, or a list of `NAME=value`, to templates. A name alone takes the variable of that name."""
    if isinstance(given, list):
        assignments = [str(line).partition("=") for line in cast(list[object], given)]
        given = {name: value if equals else None for name, equals, value in assignments}
    elif not isinstance(given, dict):
        return given

    templates: Templates = {}
    for name, value in cast(dict[str, Any], given).items():
        written = f"${name}" if value is None else value
        templates[name] = from_compose(written, known)
    return templates
