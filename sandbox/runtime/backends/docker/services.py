"""One of a task's services in Docker. It has no supervisor, so the engine runs its commands and reads its files."""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import IO, Any

from docker.errors import APIError, DockerException

from pawbench_mcp.sandbox.runtime.backends.docker.engine import call_sdk
from pawbench_mcp.sandbox.runtime.sandbox import KILLED, Completed
from pawbench_mcp.sandbox.runtime.tarballs import write_tarball
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import Service
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Blobs

OUTPUT_BYTES = 4000
NOT_STARTED = 126


class DockerService:
    def __init__(self, api: Any, container: str) -> None:
        self.exit_code: int | None = None
        self._api, self._container = api, container
        self._output = b""

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    def start(self, service: Service, blobs: Blobs) -> None:
        """Add the service's files to the container, and start it. Does blocking I/O."""
        api = self._api
        if service.files:
            with tempfile.TemporaryFile() as tarball:
                write_tarball(service.files, blobs, tarball)
                tarball.seek(0)
                api.put_archive(self._container, "/", tarball)

        # The engine removes the container as soon as it exits, so its output and exit code are asked for first.
        # The SDK's wait() would block until the exit. This request returns once the engine has registered it.
        output = api.attach(self._container, stream=True)
        url = f"{api.base_url}/v{api.api_version}/containers/{self._container}/wait"
        ending = api.post(url, params={"condition": "removed"}, stream=True, timeout=None)
        threading.Thread(target=self._watch, args=(output, ending), daemon=True).start()
        try:
            api.start(self._container)
        except APIError as error:
            if error.is_client_error() or "unable to find user" in str(error):
                raise TaskError(
                    f"The service {service.name} could not be started: {error.explanation}"
                ) from error
            raise

    async def run(self, command: Sequence[str], user: str = "") -> Completed:
        return await call_sdk(self._run, command, user, abandon=True)

    async def download(self, path: str, into: IO[bytes], most_bytes: int) -> str:
        return await call_sdk(self._download, path, into, most_bytes)

    def _watch(self, output: Any, ending: Any) -> None:
        exit_code = KILLED
        with closing(ending), suppress(DockerException, OSError, ValueError, KeyError):
            for data in output:
                self._output = (self._output + data)[-OUTPUT_BYTES:]
            exit_code = ending.json()["StatusCode"]
        with suppress(DockerException, OSError):
            output.close()
        self.exit_code = exit_code

    def _run(self, command: Sequence[str], user: str) -> Completed:
        output = b""
        try:
            execution = self._api.exec_create(self._container, list(command), user=user)
            with closing(self._api.exec_start(execution, stream=True)) as stream:
                for data in stream:
                    output = (output + data)[-OUTPUT_BYTES:]
            exit_code = self._api.exec_inspect(execution)["ExitCode"]
        except APIError as error:  # The service has exited.
            return Completed(NOT_STARTED, str(error.explanation).encode())
        return Completed(KILLED if exit_code is None else exit_code, output)

    def _download(self, path: str, into: IO[bytes], most_bytes: int) -> str:
        try:
            chunks, _ = self._api.get_archive(self._container, path)
        except APIError:
            return "it is not there" if self.exit_code is None else "the service has exited"
        with closing(chunks):
            for chunk in chunks:
                into.write(chunk)
                if into.tell() > most_bytes:
                    return f"it is larger than {most_bytes // MEGABYTE} MB"
        return ""
