"""What every tool and command works with: the settings, the store, and jobs that outlast a call."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ..sandbox.concurrency import background
from ..store.database import Store, open_store
from ..tasks.model import Suite
from .jobs import Jobs
from .settings import Settings, find_home, load_settings


@dataclass(frozen=True)
class Bench:
    environment: Mapping[str, str] = field(repr=False)
    store: Store
    jobs: Jobs
    is_shared: bool = False
    """Whether callers come over HTTP, and so may name only the paths and URLs that the settings allow."""
    bundled: dict[str, Suite] = field(default_factory=dict[str, Suite])
    """The bundled suites that have been read so far."""

    @property
    def settings(self) -> Settings:
        """Read afresh, so that a key added to `.env` needs no restart."""
        return load_settings(self.environment)


@asynccontextmanager
async def open_bench(
    environment: Mapping[str, str] = os.environ, *, is_shared: bool = False
) -> AsyncGenerator[Bench]:
    async with open_store(find_home(environment)) as store, background() as tasks:
        yield Bench(environment, store, Jobs(tasks), is_shared)
