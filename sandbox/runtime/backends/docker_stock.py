"""The images for tasks that define none: the stock base image, and the task environment that is built on it."""

import hashlib
from typing import Any

from pawbench_mcp.sandbox.runtime.backends.base import Progress, SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker_images import Images, tarball_of
from pawbench_mcp.sandbox.runtime.environment import IMAGE_FILES
from pawbench_mcp.tasks.model.task import Runtime

_WITHOUT_A_REGISTRY = (
    "Set PAWBENCH_BASE_IMAGE or PAWBENCH_IMAGE to an image that you have, or PAWBENCH_SANDBOX=bubblewrap."
)


class StockImages:
    """Finds, pulls and builds the shared images. Every method does blocking I/O."""

    def __init__(self, api: Any, settings: SandboxSettings) -> None:
        self._api, self._settings = api, settings
        self._images = Images(api, settings)

    def has(self, runtime: Runtime) -> bool:
        return self._images.id_of(self._name(runtime)) is not None

    def provide(self, runtime: Runtime, progress: Progress) -> str:
        """Return the image's id, after pulling or building it if necessary."""
        name = self._name(runtime)
        if found := self._images.id_of(name):
            return found
        if name in (self._settings.image, self._settings.base_image):
            return self._images.pull(name, progress, _WITHOUT_A_REGISTRY)

        with self._images.lock("task-environment", progress, "the task environment"):
            if not self._images.id_of(name):
                self.provide("stock", progress)
                self._build_task_environment(name, progress)
        return self._api.inspect_image(name)["Id"]

    def _name(self, runtime: Runtime) -> str:
        if self._settings.image or runtime == "stock":
            return self._settings.image or self._settings.base_image

        recipe = self._settings.base_image + "".join(IMAGE_FILES.values())
        return f"pawbench-tasks:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"

    def _build_task_environment(self, name: str, progress: Progress) -> None:
        files = {name: text.encode() for name, text in IMAGE_FILES.items()}
        files["extra-ca.crt"] = self._settings.ca_bundle.read_bytes() if self._settings.ca_bundle else b""
        arguments = {"BASE": self._settings.base_image}
        self._images.build("The task environment", tarball_of(files), progress, tag=name, buildargs=arguments)
