"""What every operation works with: the settings, the store, its caller, and jobs that outlast a call."""

import math
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Jobs, Listener, Poller
from pawbench_mcp.server.core.paging import Position, paginate
from pawbench_mcp.server.core.reusable_workers import ReusableWorkers
from pawbench_mcp.server.core.settings import Settings, find_home, load_settings
from pawbench_mcp.server.core.suite_cache import SuiteCache
from pawbench_mcp.store.database import Store, open_store
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.task import Suite

T = TypeVar("T")


class Admission:
    """Which paths and URLs a caller may name. On stdio the caller is the user, and may name any."""

    may_write = True
    """Whether tasks may be added to a suite whose folder is outside the home folder."""

    async def source(self, context: "ServerContext", given: str) -> str:
        """The source to add as a suite. Raises InputError."""
        return given

    async def path(self, context: "ServerContext", given: str) -> str:
        """The file or folder to read. Raises InputError."""
        return given

    async def repository(self, context: "ServerContext", given: str) -> str:
        """The git repository to read, as a folder or a URL. Raises InputError."""
        return given


@dataclass(frozen=True)
class Caller:
    """How the caller of an operation takes its reply.

    An assistant waits for a limited time, and reads a page at a time. A command waits to the end, and reads everything.
    """

    is_assistant: bool = False
    listener: Listener | None = None
    """Is told of progress during a wait."""

    def poller(self, seconds: float = math.inf) -> Poller:
        return Poller(min(seconds, MAX_WAIT_SECONDS) if self.is_assistant else seconds, self.listener)

    def paginate(self, items: Sequence[T], limit: int | None, cursor: str) -> tuple[list[T], Position]:
        if self.is_assistant:
            return paginate(items, limit, cursor)
        return list(items), Position(total=len(items), next_cursor=None)


@dataclass(frozen=True)
class ServerContext:
    environment: Mapping[str, str] = field(repr=False)
    store: Store
    jobs: Jobs
    admission: Admission = field(default_factory=Admission)
    caller: Caller = Caller()
    bundled: dict[str, Suite] = field(default_factory=dict[str, Suite])
    """The bundled suites that have been read so far."""
    reading_bundled: anyio.Lock = field(default_factory=anyio.Lock)
    workers: ReusableWorkers = field(default_factory=ReusableWorkers)
    suites: SuiteCache = field(default_factory=SuiteCache)

    @property
    def settings(self) -> Settings:
        """Read afresh, so that a key added to `.env` needs no restart."""
        return load_settings(self.environment)


@asynccontextmanager
async def open_context(
    environment: Mapping[str, str] = os.environ, admission: Admission | None = None
) -> AsyncGenerator[ServerContext]:
    async with open_store(find_home(environment)) as store, background() as tasks:
        context = ServerContext(environment, store, Jobs(tasks), admission or Admission())
        with closing(context.workers):
            yield context
