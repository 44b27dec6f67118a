"""What runs on the nodes of a Ray cluster. They share no file system with the worker, and use their own keys."""

import os
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import anyio
import ray

from ...sandbox.episode import Means
from ...sandbox.errors import CellError
from ...sandbox.gateway.spending import Budget, BudgetSpentError, Usage
from ...sandbox.limits import Limits
from ...sandbox.retries import Retries
from ...sandbox.sandboxes import Sandboxes
from ...store.blobs import BlobFolder
from ...tasks.files import put_bytes
from ..settings import load_settings
from .executors import LocalExecutor

cluster: Any = ray


@dataclass(frozen=True)
class Errand:
    method: str
    """Of `LocalExecutor`."""
    arguments: tuple[object, ...]
    sandbox: str
    limits: Limits
    retries: Retries
    inputs: dict[str, Any]
    """References into Ray's object store, by hash."""
    till: Any


@dataclass(frozen=True)
class Outcome:
    result: Any
    """Or the exception that ended the errand."""
    blobs: list[bytes]


class Till:
    """An actor that takes the cells' charges, until the worker collects them for the store."""

    def __init__(self) -> None:
        self._budget, self._collected, self._new = Budget(), Usage(), Usage()

    def charge(self, usage: Usage) -> None:
        self._new += usage

    def is_spent(self) -> bool:
        return self._budget.is_spent(self._collected + self._new)

    def collect(self, budget: Budget, collected: Usage) -> Usage:
        """The worker says how things stood before, so that a till whose node was lost can start again."""
        new, self._new = self._new, Usage()
        self._budget, self._collected = budget, collected + new
        return new


@dataclass(frozen=True)
class TillLedger:
    till: Any

    async def charge(self, usage: Usage) -> None:
        await self.till.charge.remote(usage)

    async def is_spent(self) -> bool:
        return await self.till.is_spent.remote()


class FetchedBlobs(BlobFolder):
    """A scratch folder that fetches an input when it is first opened."""

    def __init__(self, root: Path, inputs: dict[str, Any]) -> None:
        super().__init__(root)
        self._inputs = inputs

    def open(self, digest: str) -> IO[bytes]:
        if not self.path(digest).exists():
            put_bytes(self, cluster.get(self._inputs[digest]))
        return super().open(digest)

    def made_here(self) -> list[bytes]:
        return [path.read_bytes() for path in self.root.glob("*/*") if path.name not in self._inputs]


def run_errand(errand: Errand) -> Outcome:
    settings = load_settings(os.environ).model_copy(update={"limits": errand.limits})
    os.environ.update(settings.environment)

    with tempfile.TemporaryDirectory(prefix="pawbench-blobs-") as folder:
        blobs = FetchedBlobs(Path(folder), errand.inputs)
        sandboxes = Sandboxes(errand.sandbox, settings.for_sandboxes(), blobs)
        executor = LocalExecutor(Means(sandboxes, TillLedger(errand.till), errand.retries))
        step: Callable[..., Awaitable[object]] = getattr(executor, errand.method)
        try:
            return Outcome(anyio.run(step, *errand.arguments), blobs.made_here())
        except (CellError, BudgetSpentError) as error:
            return Outcome(error, [])
