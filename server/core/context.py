"""What every tool and command works with: the settings, the store, and jobs that outlast a call."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field

import anyio

from pawbench_mcp.server.core.jobs import Jobs
from pawbench_mcp.server.core.reusable_workers import ReusableWorkers
from pawbench_mcp.server.core.settings import Settings, find_home, load_settings
from pawbench_mcp.server.core.suite_cache import SuiteCache
from pawbench_mcp.store.database import Store, open_store
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.task import Suite


class Admission:
    """Which paths and URLs a caller may name. On stdio the caller is the user, and may name any."""

    async def source(self, context: "ServerContext", given: str) -> str:
        """The source to add as a suite. Raises InputError."""
        return given

    async def path(self, context: "ServerContext", given: str) -> str:
        """The path to import. Raises InputError."""
        return given


@dataclass(frozen=True)
class ServerContext:
    environment: Mapping[str, str] = field(repr=False)
    store: Store
    jobs: Jobs
    admission: Admission = field(default_factory=Admission)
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
