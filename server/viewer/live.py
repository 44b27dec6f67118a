"""The state of one server's viewer: its token, its cached queries, and where it is served."""

import hmac
import secrets
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from anyio.abc import TaskGroup

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.queries import Queries
from pawbench_mcp.tasks.common.concurrency import background


class LiveViewer:
    """Its token allows reading results and reviewing cells, and no tool calls."""

    tasks: TaskGroup
    """For the task that serves it on loopback."""
    _context: ServerContext

    def __init__(self, server_token: str = "") -> None:
        """A shared server gives its token. The viewer's is derived from it, so that links outlast a restart."""
        self.is_shared = bool(server_token)
        secret = server_token or secrets.token_urlsafe(32)
        self.token = hmac.new(secret.encode(), b"viewer", "sha256").hexdigest()[:40]
        self.loopback_url = ""
        self._queries: Queries | None = None

    @asynccontextmanager
    async def opened(self, context: ServerContext) -> AsyncGenerator[None]:
        """Answer from this context until the block ends, which also closes the loopback port."""
        async with background() as self.tasks:
            self._context, self._queries, self.loopback_url = context, None, ""
            yield

    def queries(self) -> Queries:
        """Return the queries. They are made on first use, because most sessions never open the viewer."""
        if not self._queries:
            self._queries = Queries(self._context)
        return self._queries
