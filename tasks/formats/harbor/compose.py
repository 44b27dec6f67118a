"""A compose file that describes the service `main`."""

import shlex
from typing import Annotated, Any, cast

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import InputError, describe_invalid, some_of
from ...variables import Templates, fill, from_compose
from ..blocks import Block
from .config import Cpus, Size
from .folder import Folder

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
    *(
        "container_name",
        "restart",
        "tty",
        "stdin_open",
        "init",
        "pull_policy",
        "stop_grace_period",
        "stop_signal",
    ),
    *("labels", "logging", "expose", "ports", "platform"),
}


def _templates(given: Any) -> Templates:
    """From a mapping or a list of `NAME=value`. A name alone takes the host's value."""
    if isinstance(given, list):
        split = (str(line).partition("=") for line in cast(list[object], given))
        given = {name: value if equals else None for name, equals, value in split}
    if not isinstance(given, dict):
        raise ValueError("give a mapping, or a list of NAME=value")
    return {
        name: from_compose(f"${name}" if value is None else value, _FROM_HARBOR)
        for name, value in cast(dict[str, Any], given).items()
    }


def _plain(value: Any) -> Any:
    """Outside `environment` and `args`, a variable is unset and gives its default."""
    if isinstance(value, dict):
        items = cast(dict[str, Any], value).items()
        filled = {key: one if key in ("environment", "args") else _plain(one) for key, one in items}
        return {key: one for key, one in filled.items() if one != "" or key == "entrypoint"}
    if isinstance(value, list):
        return [_plain(one) for one in cast(list[object], value)]
    return fill(from_compose(value, _FROM_HARBOR), {}) if isinstance(value, str) else value


Variables = Annotated[Templates, BeforeValidator(_templates)]
Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda one: shlex.split(one) if isinstance(one, str) else one)
]


class BuildKeys(Block):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Variables = {}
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
        BuildKeys, BeforeValidator(lambda one: {"context": one} if isinstance(one, str) else one)
    ] = Field(default_factory=BuildKeys)
    image: str = ""
    entrypoint: Words | None = None
    command: Words = ()
    environment: Variables = {}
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
        asked = {key for key in self.model_extra or {} if key not in _HARMLESS and not key.startswith("x-")}
        if self.network_mode not in ("bridge", "default", "none"):
            asked.add(f"network_mode: {self.network_mode}")
        if any(not str(mount).partition(":")[2].startswith("/logs/") for mount in self.volumes):
            asked.add("volumes")
        if any(not host.startswith("host.docker.internal") for host in self.extra_hosts):
            asked.add("extra_hosts")

        gpus = ["GPUs"] if "devices" in self.deploy.resources.reservations else []
        return gpus + [f"the compose key {key}" for key in sorted(asked)]


def read_compose(folder: Folder) -> tuple[Service, list[str]]:
    """The service `main`, which is empty without a compose file, and what the file asks for that we lack."""
    if not (name := folder.find(*NAMES)):
        return Service(), []

    file = folder.prefix + name
    try:
        services = dict(yaml.load(folder.text(name), _TextLoader)["services"])
        main = Service.model_validate(_plain(services.pop("main", None) or {}))
    except ValidationError as error:
        raise InputError(f"In {file}, {describe_invalid(error)}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{file} must hold a mapping `services`, and only `environment` may require a variable."
        ) from None

    others = [f"several services ({some_of(services, 5)})"] if services else []
    return main, others + main.lacking()


class _TextLoader(yaml.SafeLoader):
    """Keeps numbers and booleans as they were written, since `DEBUG: true` is to give the text `true`."""


for _kind in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _loader, node: node.value)
