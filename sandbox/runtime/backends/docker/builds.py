"""Build the images that tasks define. Each is tagged with a hash of its inputs, so it is built only once."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from functools import cached_property
from typing import Any

from docker.utils.build import Pattern

from pawbench_mcp.sandbox.runtime.backends.base import OwnImage, Progress, SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.images import Images, ImageUnavailableError, tarball_of
from pawbench_mcp.sandbox.runtime.tarballs import write_tarball
from pawbench_mcp.tasks.dockerfiles import for_classic_builder, foreign_platforms
from pawbench_mcp.tasks.model.container import Build, Container, Healthcheck
from pawbench_mcp.tasks.model.failure import BuildError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, parents, read_bytes
from pawbench_mcp.tasks.model.variables import fill_all

_DOCKERFILE = ".pawbench.Dockerfile"
_CA_FILE = "/opt/pawbench-ca.crt"
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)


class OwnImages(Images):
    """Finds, pulls and builds tasks' own images."""

    def __init__(self, api: Any, settings: SandboxSettings, blobs: Blobs, progress: Progress) -> None:
        super().__init__(api, settings)
        self._blobs, self._progress = blobs, progress

    def has(self, container: Container) -> bool:
        """Whether `provide` would return without pulling or building."""

        def local_id(name: str) -> str:
            return self.id_of(self._mapped_name(name)) or ""

        if not container.build:
            return bool(local_id(container.image))
        return bool(self.id_of(self._tag(container.build, local_id)))

    def provide(self, container: Container) -> OwnImage:
        """Return the container's image, after pulling or building it if necessary. Raises BuildError."""
        try:
            if container.build:
                image = self._build_task_image(container.build)
            else:
                image = self._with_ca_bundle(container.image)
        except ImageUnavailableError as error:
            raise BuildError(str(error), error.log) from None

        found = self._api.inspect_image(image)
        config: dict[str, Any] = found.get("Config") or {}
        health: dict[str, Any] = config.get("Healthcheck") or {}
        variables: list[str] = config.get("Env") or []
        env: dict[str, str] = {}
        for variable in variables:
            name, _, value = variable.partition("=")
            env[name] = value

        return OwnImage(
            id=found["Id"],
            workdir=config.get("WorkingDir") or "/",
            user=config.get("User") or "0",
            env=env,
            entrypoint=tuple(config.get("Entrypoint") or ()),
            healthcheck=Healthcheck.from_docker(health.get("Test", ())),
        )

    def _build_task_image(self, build: Build) -> str:
        """Build the image unless it exists, and return its tag."""
        arguments = self._arguments(build)
        if foreign := foreign_platforms(build.dockerfile, arguments, build.target):
            raise BuildError(
                f"The task's Dockerfile asks for the platform {' and '.join(foreign)}, and this engine is "
                f"{arguments['BUILDARCH']}. Point DOCKER_HOST at an engine of that kind. If the task works on "
                "either, remove --platform from its FROM."
            )

        tag = self._tag(build, self._base_id)
        if self.id_of(tag):
            return tag

        dockerfile = for_classic_builder(build.dockerfile, arguments, self._with_ca_bundle, self._user_of)

        # Builds with the same first steps share a lock, so that the second reuses the first one's layers.
        first_steps = re.split(r"(?<=\n)(?=COPY|ADD)", dockerfile)[0]
        lock = self.lock(_digest(first_steps), self._progress, "a task image with the same first steps")
        with lock, tempfile.TemporaryFile() as context:
            if not self.id_of(tag):
                write_tarball(self._context(build, dockerfile), self._blobs, context)
                context.seek(0)
                self.build(
                    "The task's image",
                    context,
                    self._progress,
                    build.seconds,
                    tag=tag,
                    dockerfile=_DOCKERFILE,
                    buildargs=arguments,
                    target=build.target or None,
                )
        return tag

    def _tag(self, build: Build, base_id: Callable[[str], str]) -> str:
        arguments = self._arguments(build)
        recipe = [
            for_classic_builder(build.dockerfile, arguments, base_id),
            sorted((path, entry.model_dump_json()) for path, entry in build.context.items()),
            [arguments, build.target, self._ca_bundle()],
        ]
        return f"pawbench-task:{_digest(recipe)}"

    def _context(self, build: Build, dockerfile: str) -> Tree:
        """Return the files to send to the engine, which expects the client to have applied .dockerignore.

        The new .dockerignore makes the engine leave the two added files out of the image.
        """
        patterns: list[Any] = []
        if ignore_file := build.context.get(".dockerignore"):
            lines = map(str.strip, read_bytes(self._blobs, ignore_file.digest).decode().splitlines())
            patterns = [Pattern(line) for line in lines if line and not line.startswith("#")]

        context = {path: entry for path, entry in build.context.items() if not _is_ignored(path, patterns)}
        context[_DOCKERFILE] = file_entry(self._blobs, dockerfile.encode())
        context[".dockerignore"] = file_entry(self._blobs, f"{_DOCKERFILE}\n.dockerignore\n".encode())
        return context

    def _with_ca_bundle(self, name: str) -> str:
        """Return the named image, plus a layer that makes pip, npm, git and curl trust the CA bundle, if any."""
        base = self._base_id(name)
        bundle = self._ca_bundle()
        if not bundle:
            return base

        tag = f"pawbench-base:{_digest([base, bundle])}"
        with self.lock(_digest(tag), self._progress, f"the base image for {name}"):
            if not self.id_of(tag):
                variables = " ".join(f"{variable}={_CA_FILE}" for variable in _CA_VARIABLES)
                dockerfile = f"FROM {base}\nCOPY ca.crt {_CA_FILE}\nENV {variables}\n"
                context = tarball_of({"Dockerfile": dockerfile.encode(), "ca.crt": bundle})
                self.build("The base image", context, self._progress, tag=tag)
        return tag

    def _user_of(self, image: str) -> str:
        if not self.id_of(image):  # The build reports that.
            return ""
        config: dict[str, Any] = self._api.inspect_image(image).get("Config") or {}
        return config.get("User") or ""

    def _base_id(self, name: str) -> str:
        mapped = self._mapped_name(name)
        fix = f'Map it to an image that you have, in config.toml: [images] "{name}" = "YOUR-IMAGE"'
        return self.id_of(mapped) or self.pull(mapped, self._progress, fix)

    def _mapped_name(self, name: str) -> str:
        """Apply the `[images]` setting, and replace the default base image with the configured one."""
        default_base = SandboxSettings.model_fields["base_image"].default
        configured = {default_base: self._settings.base_image} | self._settings.images
        mapping = {_canonical_name(original): image for original, image in configured.items()}
        return mapping.get(_canonical_name(name), name)

    def _arguments(self, build: Build) -> dict[str, str]:
        return self._platform_arguments | fill_all(build.arguments, self._settings.task_variables)

    @cached_property
    def _platform_arguments(self) -> dict[str, str]:
        """The build arguments, such as TARGETARCH, that BuildKit defines and the classic builder does not."""
        architecture: str = self._api.version()["Arch"]
        arguments: dict[str, str] = {}
        for prefix in ("BUILD", "TARGET"):
            arguments[f"{prefix}PLATFORM"] = f"linux/{architecture}"
            arguments[f"{prefix}OS"] = "linux"
            arguments[f"{prefix}ARCH"] = architecture
        return arguments


def _is_ignored(path: str, patterns: list[Any]) -> bool:
    """Apply .dockerignore: the last pattern that matches the path, or a folder above it, decides."""
    candidates = [*parents(path), path]
    for pattern in reversed(patterns):
        if any(map(pattern.match, candidates)):
            return not pattern.exclusion
    return False


def _canonical_name(name: str) -> str:
    """Give equivalent names, such as `ubuntu` and `docker.io/library/ubuntu:latest`, one spelling."""
    short = name.removeprefix("docker.io/").removeprefix("library/")
    return short if ":" in short.rpartition("/")[2] else f"{short}:latest"


def _digest(recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]
