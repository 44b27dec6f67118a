"""Finding, pulling and building images, among them the shared ones for tasks that define none."""

import hashlib
import io
import logging
import re
import socket
import tarfile
import threading
import time
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

from docker.errors import APIError, ImageNotFound, InvalidRepository, NullResource

from pawbench_mcp.sandbox.runtime.backends.base import Progress, SandboxSettings
from pawbench_mcp.sandbox.runtime.backends.docker.downloads import reachable_downloads
from pawbench_mcp.sandbox.runtime.backends.docker.engine import pull_credentials
from pawbench_mcp.sandbox.runtime.cache.uses import made_for
from pawbench_mcp.sandbox.runtime.environment import IMAGE_FILES, download_advice
from pawbench_mcp.tasks.common.locks import file_lock
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.task import Runtime

LOG_PIECES = 20_000

_COLOUR = re.compile(r"\x1b\[\d*m")

_WITHOUT_A_REGISTRY = (
    "Set PAWBENCH_BASE_IMAGE or PAWBENCH_IMAGE to an image that you have, or PAWBENCH_SANDBOX=bubblewrap."
)

logger = logging.getLogger(__name__)


class ImageUnavailableError(SandboxError):
    """The engine works, but this pull or build failed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class Images:
    """The image operations of one Docker engine. Every method does blocking I/O."""

    def __init__(self, api: Any, settings: SandboxSettings) -> None:
        self._api = api
        self._settings = settings

    def id_of(self, name: str) -> str | None:
        try:
            return self._api.inspect_image(name)["Id"]
        except (ImageNotFound, NullResource):
            return None
        except APIError as error:
            if error.is_client_error():  # No image could have such a name.
                return None
            raise

    def lock(self, name: str, progress: Progress, what: str = "an image") -> AbstractContextManager[object]:
        """Return the lock to hold while building `what`. All processes that use this cache share it."""
        path = self._settings.cache / "locks" / name
        return file_lock(path, f"Waiting for another build of {what}", progress)

    def pull(self, name: str, progress: Progress, fix: str) -> str:
        """Pull an image and return its id. Raises ImageUnavailableError, whose message ends with `fix`."""
        progress(f"Pulling {name}")
        logger.info("Pulling %s", name)
        started = time.monotonic()
        login_advice = ""
        try:
            credentials, login_advice = pull_credentials(name)
            for event in self._api.pull(name, stream=True, decode=True, auth_config=credentials):
                if "error" in event:
                    raise APIError(event["error"])
                progress(f"Pulling {name}: {event.get('status', '')} {event.get('progress', '')}")
        except (APIError, InvalidRepository) as error:
            logger.info("%s could not be pulled", name)
            cause = getattr(error, "explanation", None) or error
            fixes = f"{login_advice} {fix}".strip()
            raise ImageUnavailableError(f"Docker could not pull {name}: {cause}. {fixes}") from error

        logger.info("Pulled %s in %.1f s", name, time.monotonic() - started)
        return self._api.inspect_image(name)["Id"]

    def build(
        self,
        what: str,
        context: IO[bytes],
        progress: Progress,
        seconds: float | None = None,
        buildargs: Mapping[str, str] = {},
        **options: object,
    ) -> None:
        """Build an image from a tar stream. Raises ImageUnavailableError if that fails or takes over `seconds`."""
        logger.info("%s is being built as %s", what, options.get("tag"))
        started = time.monotonic()
        log = deque[str](maxlen=LOG_PIECES)
        failure = ""

        with (
            reachable_downloads(self._api, self._settings) as downloads,
            self._abort_after(seconds) as timed_out,
        ):
            try:
                network = self._settings.build_network or None
                for event in self._api.build(
                    fileobj=context,
                    custom_context=True,
                    network_mode=network,
                    buildargs={**downloads, **buildargs},
                    forcerm=True,
                    labels=made_for(self._settings.cache),
                    decode=True,
                    **options,
                ):
                    output = _COLOUR.sub("", event.get("stream", ""))
                    log.append(output)
                    failure = event.get("error", failure)
                    if output.strip():
                        progress(f"{what} is being built: {output.strip().splitlines()[-1]}")
            except APIError as error:
                failure = str(error.explanation or error)
            except Exception:
                if not timed_out.is_set():
                    raise

        elapsed = time.monotonic() - started
        if timed_out.is_set():
            failure = f"It took longer than its build_timeout_sec of {seconds:g} s"
        if failure:
            logger.info("%s failed to build after %.1f s", what, elapsed)
            text = "".join(log)
            raise ImageUnavailableError(
                f"{what} did not build. {failure[-500:]}. {download_advice(self._settings.downloads)} "
                f"The log ends:\n{text.strip()[-1500:]}",
                f"{text}{failure}\n",
            )
        logger.info("%s was built as %s in %.1f s", what, options.get("tag"), elapsed)

    def _ca_bundle(self) -> bytes:
        return self._settings.ca_bundle.read_bytes() if self._settings.ca_bundle else b""

    @contextmanager
    def _abort_after(self, seconds: float | None) -> Generator[threading.Event]:
        """Abort this thread's build after `seconds`, and yield an event that is set if that happens.

        Only closing the connection stops a build, and the SDK exposes the connection only to a response hook.
        """
        timed_out = threading.Event()
        build_thread = threading.get_ident()
        responses: list[Any] = []

        def remember_response(response: Any, **_: object) -> None:
            if threading.get_ident() == build_thread:
                responses.append(response)

        def abort() -> None:
            timed_out.set()
            for response in responses:
                with suppress(OSError, ValueError, AttributeError):
                    connection = socket.fromfd(response.raw.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
                    with connection:
                        connection.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, abort)
        timer.daemon = True
        self._api.hooks["response"].append(remember_response)
        timer.start()
        try:
            yield timed_out
        finally:
            timer.cancel()
            self._api.hooks["response"].remove(remember_response)


class StockImages(Images):
    """The stock base image, and the task environment that is built on it."""

    def has(self, runtime: Runtime) -> bool:
        return self.id_of(self._name(runtime)) is not None

    def provide(self, runtime: Runtime, progress: Progress) -> str:
        """Return the image's id, after pulling or building it if necessary."""
        name = self._name(runtime)
        if found := self.id_of(name):
            return found
        if name in (self._settings.image, self._settings.base_image):
            return self.pull(name, progress, _WITHOUT_A_REGISTRY)

        with self.lock("task-environment", progress, "the task environment"):
            if not self.id_of(name):
                self.provide("stock", progress)
                files = {file: text.encode() for file, text in IMAGE_FILES.items()}
                files["extra-ca.crt"] = self._ca_bundle()
                arguments = {"BASE": self._settings.base_image}
                self.build("The task environment", tarball_of(files), progress, tag=name, buildargs=arguments)
        return self._api.inspect_image(name)["Id"]

    def _name(self, runtime: Runtime) -> str:
        if self._settings.image or runtime == "stock":
            return self._settings.image or self._settings.base_image

        recipe = self._settings.base_image + "".join(IMAGE_FILES.values())
        return f"pawbench-tasks:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def tarball_of(files: dict[str, bytes]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    context.seek(0)
    return context
