"""Talking to the engine that Docker's variables or context name: connecting, logging in and explaining failures.

The SDK streams properly only over a plain socket. Over TLS it waits for bytes that it has already decrypted, and over
SSH it cannot hang up. So each connection to such an engine is a socket pair, whose far end a thread or `ssh` carries.

The SDK also asks the credential helpers in config.json before every build and pull, and fails if one cannot be run.
That is common: Docker Desktop writes `"credsStore": "desktop"`, and an MCP client often starts the server with a
short PATH. So credentials are looked up here.
"""

import asyncio
import math
import os
import shlex
import shutil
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
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import anyio
import docker
from anyio import to_thread
from docker import auth
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.credentials import StoreError
from docker.errors import DockerException, TLSParameterError
from docker.transport.unixconn import UnixHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pawbench_mcp.sandbox.runtime.link import CHUNK
from pawbench_mcp.tasks.model.failure import SandboxError

CONNECT_SECONDS = 10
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

T = TypeVar("T")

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
            carry = partial(_carry_over_tls, address, _tls_context(engine["tls"]))
            api = _remote_client(address, carry, timeout)
        else:
            api = sdk.APIClient(**engine, timeout=timeout, max_pool_size=POOL_SIZE)
    except (DockerException, OSError, ValueError) as error:
        raise _explained(error) from error

    api._auth_configs = _BuildCredentials(api._auth_configs)  # The SDK's build() takes no credentials.
    return api


async def call_sdk(function: Callable[..., T], *arguments: object, abandon: bool = False) -> T:
    """Call the SDK, which blocks, in a thread. These threads mostly wait, so they bypass anyio's limit on threads."""
    try:
        unlimited = anyio.CapacityLimiter(math.inf)
        return await to_thread.run_sync(function, *arguments, limiter=unlimited, abandon_on_cancel=abandon)
    except SandboxError:  # A damaged blob is an OSError too, and is not Docker's failure.
        raise
    except (DockerException, OSError) as error:
        raise SandboxError(f"Docker failed: {getattr(error, 'explanation', None) or error}") from error


def is_remote(api: Any) -> bool:
    adapter = api.get_adapter(api.base_url)
    return isinstance(adapter, _Adapter) or not isinstance(adapter, UnixHTTPAdapter)


def pull_credentials(image: str) -> tuple[dict[str, Any], str]:
    """Return the credentials for an image's registry, and advice to show if the pull then fails.

    If the registry's helper cannot be used, this falls back to the credentials in config.json itself, or to none,
    which is enough for a public image. Otherwise the advice is empty.
    """
    config = cast(Any, auth).load_config()
    registry, _ = auth.resolve_repository_name(image)
    helper = config.get_credential_store(registry)
    if not helper:
        return config.resolve_authconfig(registry) or {}, ""

    program = _helper_program(helper)
    if shutil.which(program):
        try:
            return config.resolve_authconfig(registry) or {}, ""
        except DockerException:
            problem, fix = "failed", f"check that `{program} list` works"
    else:
        problem, fix = "is not on PATH", "add the helper's folder to this server's PATH"

    without_helpers: Any = auth.AuthConfig({"auths": config.auths})
    advice = (
        f"Docker's config.json names the credential helper {program}, which {problem}. If the image needs a login, "
        f"{fix}, or run `docker pull {image}` yourself."
    )
    return without_helpers.resolve_authconfig(registry) or {}, advice


def forward(client: socket.socket, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
    """Connect, and copy both ways until either side ends. Then close both. Raises OSError.

    One thread does all of it, since a TLS connection cannot be read and written from two.
    """
    with client:
        asyncio.run(_forward(client, host, port, tls))


class _BuildCredentials(auth.AuthConfig):
    """The credentials that are sent with a build. Base images are pulled first, so a build can do without."""

    def get_all_credentials(self) -> Any:
        config: Any = super()  # The SDK does not give these members types.
        helpers: list[str | None] = [config.creds_store, *config.cred_helpers.values()]
        if all(shutil.which(_helper_program(helper)) for helper in helpers if helper):
            with suppress(StoreError, DockerException):
                return config.get_all_credentials()
        return dict(config.auths)


def _helper_program(helper: str) -> str:
    return f"docker-credential-{helper}"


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


def _tls_context(settings: Any) -> ssl.SSLContext:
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


async def _forward(client: socket.socket, host: str, port: int, tls: ssl.SSLContext | None) -> None:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            from_server, to_server = await asyncio.open_connection(host, port, ssl=tls)
    except TimeoutError:
        raise TimeoutError(f"no answer within {CONNECT_SECONDS} s") from None
    from_client, to_client = await asyncio.open_connection(sock=client)

    copies = [
        asyncio.create_task(_copy(from_client, to_server)),
        asyncio.create_task(_copy(from_server, to_client)),
    ]
    await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    for copy in copies:
        copy.cancel()
    to_client.close()
    to_server.close()
    for writer in (to_client, to_server):
        with suppress(OSError):
            await writer.wait_closed()

    for outcome in await asyncio.gather(*copies, return_exceptions=True):
        if isinstance(outcome, OSError):
            raise outcome


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(CHUNK):
        writer.write(data)
        await writer.drain()


class _Connection(HTTPConnection):
    def __init__(self, carry: Carrier) -> None:
        super().__init__("localhost")
        self._carry = carry
        self._ended = Future[None]()

    def connect(self) -> None:
        self.sock, far_end = socket.socketpair()
        self.sock.settimeout(self.timeout)
        ended = self._ended = Future[None]()

        def carry() -> None:
            try:
                ended.set_result(self._carry(far_end))
            except SandboxError as error:
                ended.set_exception(error)

        threading.Thread(target=carry, daemon=True).start()

    def getresponse(self) -> Any:
        try:
            return super().getresponse()
        except (ConnectionError, HTTPException):
            with suppress(TimeoutError):
                if failure := self._ended.exception(timeout=2):
                    raise ConnectionError(str(failure)) from failure
            raise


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
