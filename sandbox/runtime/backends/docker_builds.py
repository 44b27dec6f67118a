"""The images of tasks that bring their own: built once, and found again by the hash of all that went in."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from functools import cached_property
from typing import Any

from docker.utils.build import Pattern

from ....tasks.common.files import Blobs, Tree, file_entry, parents, read_bytes
from ....tasks.container import Build, Container, Healthcheck
from ....tasks.dockerfiles import for_the_engine
from ....tasks.variables import fill_all
from ..errors import BuildError
from ..tarballs import write_tarball
from .base import OwnImage, Progress, SandboxSettings
from .docker_images import Images, ImageUnavailableError, tarball_of

_DOCKERFILE = ".pawbench.Dockerfile"
_CA_FILE = "/opt/pawbench-ca.crt"
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


class OwnImages:
    """Every method blocks."""

    def __init__(self, api: Any, settings: SandboxSettings, blobs: Blobs, progress: Progress) -> None:
        self._api, self._settings, self._blobs, self._progress = api, settings, blobs, progress
        self._images = Images(api, settings)

    def has(self, container: Container) -> bool:
        """Whether `provide` would return without pulling or building."""

        def base_if_here(name: str) -> str:
            return self._images.id_of(self._stand_in(name)) or ""

        if not container.build:
            return bool(base_if_here(container.image))
        return bool(self._images.id_of(self._tag(container.build, base_if_here)))

    def provide(self, container: Container) -> OwnImage:
        """Raises BuildError."""
        try:
            image = self._built(container.build) if container.build else self._trusting(container.image)
        except ImageUnavailableError as error:
            raise BuildError(str(error), error.log) from None

        found = self._api.inspect_image(image)
        config: dict[str, Any] = found.get("Config") or {}
        health: dict[str, Any] = config.get("Healthcheck") or {}
        variables: list[str] = config.get("Env") or []
        return OwnImage(
            id=found["Id"],
            workdir=config.get("WorkingDir") or "/",
            user=config.get("User") or "0",
            env={name: value for name, _, value in (line.partition("=") for line in variables)},
            entrypoint=tuple(config.get("Entrypoint") or ()),
            healthcheck=Healthcheck.from_docker(health.get("Test", ())),
        )

    def _built(self, build: Build) -> str:
        tag = self._tag(build, self._base)
        if self._images.id_of(tag):
            return tag

        arguments = self._arguments(build)
        dockerfile = for_the_engine(build.dockerfile, arguments, self._trusting)

        # Builds that begin alike take turns, so that the second finds the first one's layers.
        beginning = re.split(r"(?<=\n)(?=COPY|ADD)", dockerfile)[0]
        with self._images.lock(_digest(beginning), self._progress), tempfile.TemporaryFile() as context:
            if not self._images.id_of(tag):
                write_tarball(self._context(build, dockerfile), self._blobs, context)
                context.seek(0)
                self._images.build(
                    "The task's image",
                    context,
                    self._progress,
                    build.seconds,
                    tag=tag,
                    dockerfile=_DOCKERFILE,
                    buildargs=self._settings.downloads | arguments,
                    target=build.target or None,
                )
        return tag

    def _tag(self, build: Build, base_id: Callable[[str], str]) -> str:
        arguments = self._arguments(build)
        recipe = [
            for_the_engine(build.dockerfile, arguments, base_id),
            sorted((path, entry.model_dump_json()) for path, entry in build.context.items()),
            [arguments, build.target, self._ca_bundle()],
        ]
        return f"pawbench-task:{_digest(recipe)}"

    def _context(self, build: Build, dockerfile: str) -> Tree:
        """The engine expects .dockerignore to have been applied. It then drops the two files that we add."""
        ignore = build.context.get(".dockerignore")
        lines = read_bytes(self._blobs, ignore.digest).decode().splitlines() if ignore else []
        patterns: list[Any] = [Pattern(line.strip()) for line in lines if line.strip()[:1] not in ("", "#")]

        def is_ignored(path: str) -> bool:
            """The last pattern that fits the path, or a folder above it, decides."""
            fitting = [one for one in patterns if any(map(one.match, [*parents(path), path]))]
            return bool(fitting) and not fitting[-1].exclusion

        ours = {_DOCKERFILE: dockerfile, ".dockerignore": f"{_DOCKERFILE}\n.dockerignore\n"}
        kept = {path: entry for path, entry in build.context.items() if not is_ignored(path)}
        return kept | {name: file_entry(self._blobs, text.encode()) for name, text in ours.items()}

    def _trusting(self, name: str) -> str:
        """The image for this name, with a layer on top that makes pip, npm, git and curl trust the CA bundle."""
        base, bundle = self._base(name), self._ca_bundle()
        if not bundle:
            return base

        tag = f"pawbench-base:{_digest([base, bundle])}"
        with self._images.lock(_digest(tag), self._progress):
            if not self._images.id_of(tag):
                variables = " ".join(f"{variable}={_CA_FILE}" for variable in _CA_VARIABLES)
                dockerfile = f"FROM {base}\nCOPY ca.crt {_CA_FILE}\nENV {variables}\n"
                context = tarball_of({"Dockerfile": dockerfile.encode(), "ca.crt": bundle})
                self._images.build("The base image", context, self._progress, tag=tag)
        return tag

    def _base(self, name: str) -> str:
        stand_in = self._stand_in(name)
        way_out = f'Map it to an image that you have, in config.toml: [images] "{name}" = "YOUR-IMAGE"'
        return self._images.id_of(stand_in) or self._images.pull(stand_in, self._progress, way_out)

    def _stand_in(self, name: str) -> str:
        """The stock image stands for itself wherever a task names it, as the bundled ones do."""
        stock = {SandboxSettings.model_fields["base_image"].default: self._settings.base_image}
        stand_ins = {_in_full(named): image for named, image in (stock | self._settings.images).items()}
        return stand_ins.get(_in_full(name), name)

    def _arguments(self, build: Build) -> dict[str, str]:
        return self._platform_arguments | fill_all(build.arguments, self._settings.task_variables)

    @cached_property
    def _platform_arguments(self) -> dict[str, str]:
        """BuildKit provides these by itself."""
        architecture: str = self._api.version()["Arch"]
        platform = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture}
        return {side + name: value for side in ("BUILD", "TARGET") for name, value in platform.items()}

    def _ca_bundle(self) -> bytes:
        return self._settings.ca_bundle.read_bytes() if self._settings.ca_bundle else b""


def _in_full(name: str) -> str:
    """`ubuntu` and `docker.io/library/ubuntu:latest` are one image."""
    short = name.removeprefix("docker.io/").removeprefix("library/")
    return short if ":" in short.rpartition("/")[2] else f"{short}:latest"


def _digest(recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]
