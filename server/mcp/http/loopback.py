"""Serving the live viewer on a loopback port, from inside a server on stdio or the `view` command."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import anyio
import uvicorn
from starlette.applications import Starlette

from pawbench_mcp.server.mcp.http.address import DEFAULT_HOST, listen
from pawbench_mcp.server.mcp.http.guard import Guard, loopback_callers
from pawbench_mcp.server.viewer.live import LiveViewer
from pawbench_mcp.server.viewer.site import PAGE_PATH, routes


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
