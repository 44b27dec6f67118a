"""A compose file that describes the service `main`."""

import io
import shlex
from typing import Annotated, Any, cast

from dotenv import dotenv_values
from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from ...common.errors import InputError, describe_invalid, some_of
from ...variables import Templates, fill, from_compose, literal
from ..blocks import Block
from .config import Cpus, Size
from .folder import Folder, read_yaml

NAMES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")

# What Harbor itself puts in a compose file's variables. An empty one leaves the matter to task.toml.
_FROM_HARBOR = {
    "CONTEXT_DIR": ".",
    "TEST_DIR": "/tests",
    **{f"ENV_{name.upper()}_LOGS_PATH": f"/logs/{name}" for name in ("agent", "verifier")},
    "ENV_ARTIFACTS_PATH": "/logs/artifacts",
    **dict.fromkeys(["MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME", "NETWORK_MODE", "CPUS", "MEMORY"], ""),
}

# Keys that change nothing which an agent or a test could see.
_HARMLESS = {
    *("container_name", "restart", "tty", "stdin_open", "init", "pull_policy", "stop_grace_period"),
    *("stop_signal", "labels", "logging", "expose", "ports", "platform"),
}
_HARMLESS_IN_BUILD = {"network", "tags", "labels", "cache_from", "cache_to", "platforms", "no_cache", "pull"}

# Harbor mounts these folders. We create them in every container, so such a mount needs no support.
_LOG_FOLDERS = ("/logs/agent", "/logs/verifier", "/logs/artifacts")


def _templates(given: Any, known: Templates) -> Any:
    """Convert a mapping, or a list of `NAME=value`, to templates. A name alone takes the variable of that name."""
    if isinstance(given, list):
        given = _parse_assignments(cast(list[object], given))
    if not isinstance(given, dict):
        return given

    templates: Templates = {}
    for name, value in cast(dict[str, Any], given).items():
        written = f"${name}" if value is None else value
        templates[name] = from_compose(written, known)
    return templates


def _parse_assignments(lines: list[object]) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    for line in lines:
        name, equals, value = str(line).partition("=")
        values[name] = value if equals else None
    return values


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
        filled = convert(item, known)
        if filled != "" or key == "entrypoint":  # An empty entry point switches off the image's own.
            result[key] = filled
    return result


Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
]


class BuildKeys(Block):
    model_config = ConfigDict(extra="allow")

    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Templates = {}
    target: str = ""


class LimitKeys(Block):
    cpus: Cpus | None = None
    memory: Size | None = None


class ResourceKeys(Block):
    limits: LimitKeys = Field(default_factory=LimitKeys)
    reservations: dict[str, Any] = {}


class DeployKeys(Block):
    resources: ResourceKeys = Field(default_factory=ResourceKeys)


class HealthKeys(Block):
    test: Annotated[
        tuple[str, ...], BeforeValidator(lambda test: ("CMD-SHELL", test) if isinstance(test, str) else test)
    ] = ()


class Service(Block):
    model_config = ConfigDict(extra="allow")

    build: Annotated[
        BuildKeys, BeforeValidator(lambda value: {"context": value} if isinstance(value, str) else value)
    ] = Field(default_factory=BuildKeys)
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

    def lacking(self) -> list[str]:
        """List the unsupported features that the service asks for."""
        asked = {key for key in self.model_extra or {} if key not in _HARMLESS and not key.startswith("x-")}
        asked |= {f"build.{key}" for key in self.build.model_extra or {} if key not in _HARMLESS_IN_BUILD}
        if self.network_mode not in ("bridge", "default", "none"):
            asked.add(f"network_mode: {self.network_mode}")
        if not all(map(_is_log_mount, self.volumes)):
            asked.add("volumes")
        if any(not host.startswith("host.docker.internal") for host in self.extra_hosts):
            asked.add("extra_hosts")

        gpus = ["GPUs"] if "devices" in self.deploy.resources.reservations else []
        return gpus + [f"the compose key {key}" for key in sorted(asked)]


def _is_log_mount(mount: object) -> bool:
    target = str(mount).partition(":")[2].removesuffix(":rw")
    return target in _LOG_FOLDERS


def _read_dotenv(folder: Folder) -> Templates:
    if not folder.find(".env"):
        return {}
    values = dotenv_values(stream=io.StringIO(folder.text(".env")), interpolate=False)
    return {name: literal(value or "") for name, value in values.items()}


def read_compose(folder: Folder, env: Templates) -> tuple[Service, list[str]]:
    """Return the service `main`, which is empty without a compose file, and the unsupported features it uses."""
    # Harbor reads only the first name. Beside a Dockerfile, a file with another name is just one of the task's files.
    candidates = NAMES[:1] if folder.find("Dockerfile") else NAMES
    name = folder.find(*candidates)
    if not name:
        return Service(), []

    known = _read_dotenv(folder) | env | _FROM_HARBOR

    file = folder.prefix + name
    try:
        services = dict(read_yaml(folder.text(name), file)["services"])
        main = Service.model_validate(_interpolated(services.pop("main", None) or {}, known))
    except ValidationError as error:
        raise InputError(f"In {file}, {describe_invalid(error)}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{file} must hold a mapping `services`, and only `environment` may require a variable."
        ) from None

    others = [f"several services ({some_of(services, 5)})"] if services else []
    return main, others + main.lacking()
