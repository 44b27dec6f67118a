"""The images that containers start from: the user's own, the stock one, or the task environment built on that."""

import hashlib
import io
import tarfile
from collections import deque
from typing import Any

from docker.errors import APIError, ImageNotFound

from ...tasks.model import Runtime
from ..environment import DOCKERFILE, REQUIREMENTS, download_settings
from ..errors import SandboxError
from .base import Progress, SandboxSettings


class Images:
    """Every method blocks."""

    def __init__(self, api: Any, settings: SandboxSettings) -> None:
        self._api = api
        self._settings = settings

    def has(self, runtime: Runtime) -> bool:
        return self._id(self._name(runtime)) is not None

    def provide(self, runtime: Runtime, progress: Progress) -> str:
        """The image's id, after pulling or building it if need be."""
        name = self._name(runtime)
        if found := self._id(name):
            return found

        if name in (self._settings.image, self._settings.base_image):
            self._pull(name, progress)
        else:
            from filelock import FileLock  # Slow to import, and seldom needed.

            self._settings.cache.mkdir(parents=True, exist_ok=True)
            progress("Waiting for another process to build the task environment")
            with FileLock(self._settings.cache / "task-image.lock"):
                if not self._id(name):
                    self.provide("stock", progress)
                    self._build(name, progress)
        return self._api.inspect_image(name)["Id"]

    def _name(self, runtime: Runtime) -> str:
        if self._settings.image or runtime == "stock":
            return self._settings.image or self._settings.base_image

        recipe = self._settings.base_image + DOCKERFILE + REQUIREMENTS
        return f"pawbench-tasks:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"

    def _id(self, name: str) -> str | None:
        try:
            return self._api.inspect_image(name)["Id"]
        except ImageNotFound:
            return None

    def _pull(self, name: str, progress: Progress) -> None:
        progress(f"Pulling {name}")
        try:
            for event in self._api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise APIError(event["error"])
                progress(f"Pulling {name}: {event.get('status', '')} {event.get('progress', '')}")
        except APIError as error:
            raise SandboxError(
                f"Docker could not pull {name}: {error.explanation or error}. "
                "Set PAWBENCH_BASE_IMAGE or PAWBENCH_IMAGE to an image that you have, or PAWBENCH_SANDBOX=bubblewrap."
            ) from error

    def _build(self, name: str, progress: Progress) -> None:
        ca_bundle = self._settings.ca_bundle.read_bytes() if self._settings.ca_bundle else b""
        files = {
            "Dockerfile": DOCKERFILE.encode(),
            "requirements.txt": REQUIREMENTS.encode(),
            "extra-ca.crt": ca_bundle,
        }
        events = self._api.build(
            fileobj=_build_context(files),
            custom_context=True,
            tag=name,
            buildargs={"BASE": self._settings.base_image, **download_settings()},
            network_mode=self._settings.build_network or None,
            forcerm=True,
            decode=True,
        )

        log = deque[str](maxlen=15)
        for event in events:
            if line := event.get("stream", "").strip():
                log.append(line)
                progress(f"Building the task environment: {line.splitlines()[-1]}")
            if "error" in event:
                raise SandboxError(
                    "The task environment did not build. Behind a mirror or proxy, set PAWBENCH_BUILD_NETWORK and "
                    "PAWBENCH_CA_BUNDLE; or set PAWBENCH_IMAGE to a ready image. The log ends:\n"
                    + "\n".join(log)
                )


def _build_context(files: dict[str, bytes]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    context.seek(0)
    return context
