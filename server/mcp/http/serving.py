"""Serving over HTTP, behind the checks in `guard.py`: the shared server, or the live viewer alone on loopback."""

import ipaddress
import logging
import os
import socket
from asyncio import CancelledError
from collections.abc import Callable, Generator
from contextlib import contextmanager

import anyio
import uvicorn
from starlette.applications import Starlette

from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.server.core.settings import TOKEN_VARIABLE, load_settings
from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http import DEFAULT_HOST, PATH, as_in_url, listen, url_of
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from pawbench_mcp.server.mcp.http.guard import Guard, allowed_callers, find_token, loopback_callers
from pawbench_mcp.server.viewer.live import PAGE_PATH, LiveViewer, routes

STOP_SECONDS = 3
"""How long shutdown waits for calls in progress. Runs are not affected, because they have their own workers."""

_LOOPBACK = {4: "127.0.0.1", 6: "::1"}


def serve_http(host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. Raises InputError before serving if a setting or the address is bad."""
    environment = dict(os.environ)
    # Child processes, such as git and an audit's sandboxes, must not inherit the token.
    os.environ.pop(TOKEN_VARIABLE, None)

    settings = load_settings(environment)
    anyio.run(_try_store, environment)
    token, token_place = find_token(settings)

    with listen(host, port) as listener:
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        name = _LOOPBACK[address.version] if address.is_unspecified else host
        callers = allowed_callers(settings, as_in_url(name))

        announce(
            f"Serving MCP at {url_of(name, port)}. The bearer token is in {token_place}. "
            f"The viewer is at http://{as_in_url(name)}:{port}{PAGE_PATH}, and asks for that token."
        )
        if not address.is_loopback:
            announce("Other machines can connect, and HTTP is not encrypted. Put a proxy with TLS in front.")
        if address.is_unspecified and not settings.allowed_hosts:
            announce("They are refused until PAWBENCH_ALLOWED_HOSTS has the name that they use for this one.")

        # The SDK opens the context once for the process, so all clients share its store and its jobs.
        viewer = LiveViewer(token)
        app = create_server(environment, OnlyAllowed(), viewer).streamable_http_app(
            streamable_http_path=PATH, transport_security=callers
        )
        app.router.routes += routes(viewer)
        config = uvicorn.Config(
            Guard(app, callers, token, viewer.token),
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        uvicorn.Server(config).run([listener])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """Filter out the traceback that uvicorn logs for each call that it cancels at shutdown."""
    return not (record.exc_info and isinstance(record.exc_info[1], CancelledError))


async def _try_store(environment: dict[str, str]) -> None:
    """Open the store once before uvicorn starts, so that a failure gives a message and not a traceback."""
    async with open_context(environment):
        pass


def serve_on_loopback(viewer: LiveViewer, port: int = 0) -> str:
    """Start serving an opened viewer, unless that has been done, and return the page's URL. Raises InputError."""
    if not viewer.loopback_url:
        listener = listen(DEFAULT_HOST, port)
        viewer.loopback_url = f"http://{DEFAULT_HOST}:{listener.getsockname()[1]}{PAGE_PATH}"
        viewer.tasks.start_soon(_serve, viewer, listener)
    return viewer.loopback_url


async def _serve(viewer: LiveViewer, listener: socket.socket) -> None:
    app = Guard(Starlette(routes=routes(viewer)), loopback_callers(), viewer.token, viewer.token)
    # With no logging set-up of its own, uvicorn writes nothing to stdout, which may carry MCP.
    config = uvicorn.Config(
        app, ws="none", lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=1
    )
    server = _EmbeddedServer(config)
    with listener:
        try:
            await server.serve([listener])
        finally:
            with anyio.CancelScope(shield=True):
                if server.started:
                    await server.shutdown()


class _EmbeddedServer(uvicorn.Server):
    """Leaves signals to the program that it runs in."""

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield
