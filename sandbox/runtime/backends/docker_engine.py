"""Connecting to the engine that Docker's variables or context name, and saying why that failed.

The SDK streams properly only over a plain socket. Over TLS it waits for bytes that it has already decrypted, and over
SSH it cannot hang up. So each connection to such an engine is a socket pair, whose far end a thread or `ssh` carries.
"""

import os
import shlex
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from http.client import BadStatusLine, HTTPException
from typing import Any
from urllib.parse import urlsplit

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import DockerException, TLSParameterError
from docker.transport.unixconn import UnixHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pawbench_mcp.sandbox.runtime.backends.docker_credentials import BuildCredentials
from pawbench_mcp.sandbox.runtime.backends.forwarding import CONNECT_SECONDS, forward
from pawbench_mcp.tasks.model.failure import SandboxError

POOL_SIZE = 64
TLS_PORT = 2376

_NO_PERMISSION = "This user may not use Docker's socket."
_GET_PERMISSION = (
    "Run `sudo usermod -aG docker $USER`, log in again, and restart whatever starts this server. "
    "That group is as powerful as root; rootless Docker needs none."
)
_CHECK_TLS = (
    "Check that the engine is running, that ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH or your Docker "
    "context are its own, and that its certificate names that host."
)

Carrier = Callable[[socket.socket], None]
"""Carries one connection to the engine, and blocks until that ends. Raises SandboxError if it breaks."""


def connect(timeout: int = 60) -> Any:
    """Return the SDK's low-level client. Does blocking I/O, and raises SandboxError."""
    sdk: Any = docker
    try:
        engine = sdk.utils.kwargs_from_env()
        if "base_url" not in engine:
            engine = sdk.ContextAPI.kwargs_from_context() | engine
        address = engine.get("base_url", "")

        if address.startswith("ssh://"):
            api = _remote_client(address, partial(_carry_over_ssh, address), timeout)
        elif engine.get("tls") and address.startswith(("tcp://", "https://")):
            api = _remote_client(address, partial(_carry_over_tls, address, _context(engine["tls"])), timeout)
        else:
            api = sdk.APIClient(**engine, timeout=timeout, max_pool_size=POOL_SIZE)
    except (DockerException, OSError, ValueError) as error:
        raise _explained(error) from error

    api._auth_configs = BuildCredentials(api._auth_configs)  # The SDK's build() takes no credentials.
    return api


def is_remote(api: Any) -> bool:
    adapter = api.get_adapter(api.base_url)
    return isinstance(adapter, _Adapter) or not isinstance(adapter, UnixHTTPAdapter)


def _explained(error: BaseException) -> SandboxError:
    """Find the cause, which the SDK and the libraries under it have wrapped several times."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, SandboxError):
            return cause
        if isinstance(cause, PermissionError) and not cause.filename:
            return SandboxError(_NO_PERMISSION, fix=_GET_PERMISSION)
        if isinstance(cause, TLSParameterError):
            return SandboxError("Some of Docker's certificates are missing.", fix=_CHECK_TLS)
        if isinstance(cause, BadStatusLine) and not isinstance(cause, ConnectionError):
            return SandboxError(
                f"What answers is no Docker engine. It says {cause.args[0][:200].strip()!r}.",
                fix="Check DOCKER_HOST. Over SSH, the login shell must print nothing.",
            )
        cause = cause.__cause__ or cause.__context__
    return SandboxError("No Docker engine answers.")


def _remote_client(address: str, carry: Carrier, timeout: int) -> Any:
    sdk: Any = docker
    api = sdk.APIClient("unix://unused", version=MINIMUM_DOCKER_API_VERSION, timeout=timeout)
    api.mount("http+docker://", _Adapter(carry))
    api._version = api._retrieve_server_version()
    if proxies := api._general_configs.get("proxies", {}).get(address):
        api._proxy_configs = sdk.utils.proxy.ProxyConfig.from_dict(proxies)
    return api


def _context(settings: Any) -> ssl.SSLContext:
    # The default context of Python 3.13 refuses the certificates that Docker's own guide makes.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not settings.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif settings.ca_cert:
            context.load_verify_locations(settings.ca_cert)
        else:
            context.load_default_certs()
        if settings.cert:
            context.load_cert_chain(*settings.cert, password="")  # Or OpenSSL would ask on the terminal.
    except OSError as error:
        raise SandboxError(f"Docker's certificates cannot be read: {error}.", fix=_CHECK_TLS) from None
    return context


def _carry_over_tls(address: str, context: ssl.SSLContext, far_end: socket.socket) -> None:
    url = urlsplit(address)
    try:
        forward(far_end, url.hostname or "localhost", url.port or TLS_PORT, context)
    except (OSError, ValueError) as error:
        raise SandboxError(f"The engine at {address} cannot be reached: {error}.", fix=_CHECK_TLS) from None


def _carry_over_ssh(address: str, far_end: socket.socket) -> None:
    """Do as the `docker` command does, so that the user's keys, agent and ssh_config apply."""
    url = urlsplit(address)
    host = f"{url.username}@{url.hostname}" if url.username else str(url.hostname)
    port = url.netloc.rpartition("]")[2].rpartition("@")[2].partition(":")[2]
    destination = [*(["-p", port] if port else []), "--", host]
    engine = ["--host", f"unix://{url.path}"] if url.path.strip("/") else []
    remote = shlex.join(["docker", *engine, "system", "dial-stdio"])
    options = ["-T", "-oBatchMode=yes", f"-oConnectTimeout={CONNECT_SECONDS}", "-oServerAliveInterval=30"]

    with tempfile.TemporaryFile() as log:
        try:
            with far_end:
                process = subprocess.Popen(
                    ["ssh", *options, *destination, remote],
                    stdin=far_end.fileno(),
                    stdout=far_end.fileno(),
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise SandboxError(
                f"{address} needs the program ssh: {error.strerror}.", fix="Install it on this server's PATH."
            ) from None
        if process.wait():
            said = os.pread(log.fileno(), 1000, 0).decode(errors="replace").strip().rstrip(".")
            raise SandboxError(
                f"The engine at {address} cannot be reached: {said or 'the remote command failed'}.",
                fix=f"`{shlex.join(['ssh', *destination, 'docker', *engine, 'version'])}` must work with no prompt. "
                "For a key in an agent, this server needs SSH_AUTH_SOCK.",
            )


class _Connection(HTTPConnection):
    def __init__(self, carry: Carrier) -> None:
        super().__init__("localhost")
        self._carry = carry
        self._ended = Future[None]()

    def connect(self) -> None:
        self.sock, far_end = socket.socketpair()
        self.sock.settimeout(self.timeout)
        self._ended = Future[None]()
        threading.Thread(target=_run_carrier, args=(self._carry, far_end, self._ended), daemon=True).start()

    def getresponse(self) -> Any:
        try:
            return super().getresponse()
        except (ConnectionError, HTTPException):
            with suppress(TimeoutError):
                if failure := self._ended.exception(timeout=2):
                    raise ConnectionError(str(failure)) from failure
            raise


def _run_carrier(carry: Carrier, far_end: socket.socket, ended: Future[None]) -> None:
    try:
        ended.set_result(carry(far_end))
    except SandboxError as error:
        ended.set_exception(error)


class _Pool(HTTPConnectionPool):
    def __init__(self, carry: Carrier) -> None:
        super().__init__("localhost", maxsize=POOL_SIZE)
        self._carry = carry

    def _new_conn(self) -> Any:
        return _Connection(self._carry)


class _Adapter(UnixHTTPAdapter):
    """The SDK keeps a pool for each URL. This has one for all, since each connection costs a handshake."""

    def __init__(self, carry: Carrier) -> None:
        super().__init__("unused")
        self._pool = _Pool(carry)

    def get_connection(self, url: object, proxies: object = None) -> Any:
        return self._pool

    def close(self) -> None:
        super().close()
        self._pool.close()
