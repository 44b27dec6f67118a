"""Finding, pulling and building images."""

import io
import re
import socket
import tarfile
import threading
from collections import deque
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

from docker.errors import APIError, ImageNotFound, InvalidRepository, NullResource

from ..errors import SandboxError
from .base import Progress, SandboxSettings

LOG_PIECES = 20_000

_COLOUR = re.compile(r"\x1b\[\d*m")


class ImageUnavailableError(SandboxError):
    """The engine works, but this pull or build failed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class Images:
    """Every method blocks."""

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

    def lock(self, name: str, progress: Progress) -> AbstractContextManager[object]:
        from filelock import FileLock  # Slow to import, and seldom needed.

        folder = self._settings.cache / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        progress("Waiting for another build")
        return FileLock(folder / name)

    def pull(self, name: str, progress: Progress, way_out: str) -> str:
        progress(f"Pulling {name}")
        try:
            for event in self._api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise APIError(event["error"])
                progress(f"Pulling {name}: {event.get('status', '')} {event.get('progress', '')}")
        except (APIError, InvalidRepository) as error:
            said = getattr(error, "explanation", None) or error
            raise ImageUnavailableError(f"Docker could not pull {name}: {said}. {way_out}") from error
        return self._api.inspect_image(name)["Id"]

    def build(
        self,
        what: str,
        context: IO[bytes],
        progress: Progress,
        seconds: float | None = None,
        **options: object,
    ) -> None:
        log = deque[str](maxlen=LOG_PIECES)
        fault = ""

        with self._cut_after(seconds) as is_cut:
            try:
                network = self._settings.build_network or None
                for event in self._api.build(
                    fileobj=context,
                    custom_context=True,
                    network_mode=network,
                    forcerm=True,
                    decode=True,
                    **options,
                ):
                    log.append(_COLOUR.sub("", event.get("stream", "")))
                    fault = event.get("error", fault)
                    if line := log[-1].strip():
                        progress(f"{what} is being built: {line.splitlines()[-1]}")
            except APIError as error:
                fault = str(error.explanation or error)
            except Exception:
                if not is_cut.is_set():
                    raise

        if is_cut.is_set():
            fault = f"It took longer than its build_timeout_sec of {seconds:g} s"
        if fault:
            text = "".join(log)
            raise ImageUnavailableError(
                f"{what} did not build. {fault[-500:]}. Behind a mirror or proxy, set PAWBENCH_BUILD_NETWORK and "
                f"PAWBENCH_CA_BUNDLE. The log ends:\n{text.strip()[-1500:]}",
                f"{text}{fault}\n",
            )

    @contextmanager
    def _cut_after(self, seconds: float | None) -> Generator[threading.Event]:
        """Hanging up is the only way to stop a build, and the SDK shows its connection only to a hook."""
        is_cut, builder = threading.Event(), threading.get_ident()
        responses: list[Any] = []

        def note(response: Any, **_: object) -> None:
            if threading.get_ident() == builder:
                responses.append(response)

        def cut() -> None:
            is_cut.set()
            for response in responses:
                with suppress(OSError, ValueError, AttributeError):
                    socket.fromfd(response.raw.fileno(), socket.AF_UNIX, socket.SOCK_STREAM).shutdown(
                        socket.SHUT_RDWR
                    )

        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, cut)
        timer.daemon = True
        self._api.hooks["response"].append(note)
        timer.start()
        try:
            yield is_cut
        finally:
            timer.cancel()
            self._api.hooks["response"].remove(note)


def tarball_of(files: dict[str, bytes]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    context.seek(0)
    return context
