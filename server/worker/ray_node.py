"""What runs on the nodes of a Ray cluster. They share no file system with the worker, and use their own keys."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import anyio
import ray
from anyio import to_thread

from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.gateway.spending import Admission, BudgetSpentError, CallsUnderWay
from pawbench_mcp.sandbox.runtime.retries import Retries
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.server.worker.executors import LocalExecutor
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.model.episode import Limits, Progress
from pawbench_mcp.tasks.model.failure import CellError
from pawbench_mcp.tasks.model.files import put_bytes
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Budget, Usage

cluster: Any = ray


@dataclass(frozen=True)
class RemoteCall:
    method: str
    """The name of a method of `LocalExecutor`."""
    arguments: tuple[object, ...]
    sandbox: str
    limits: Limits
    retries: Retries
    inputs: dict[str, Any]
    """References into Ray's object store, by hash."""
    collector: Any
    id: str


@dataclass(frozen=True)
class Outcome:
    result: Any
    """The return value, or the exception that the call raised."""
    blobs: list[bytes]


@dataclass(frozen=True)
class Update:
    """One publication of a cell's progress, with the blobs that the cell has made since its last one."""

    cell_id: str
    progress: Progress
    steps: Mapping[int, Step]
    has_files: bool
    blobs: list[bytes]


class UsageCollector:
    """An actor that takes the cells' charges and progress, until the worker collects them for the store."""

    def __init__(self) -> None:
        self._budget, self._collected, self._new = Budget(), Usage(), Usage()
        self._under_way = CallsUnderWay()
        self._updates: list[Update] = []
        self._wanting_files: set[str] = set()

    def admit(self, call: str, model: str, most: Usage) -> Admission:
        return self._under_way.admit(call, model, most, self._budget, self._collected + self._new)

    def charge(self, call: str, usage: Usage) -> None:
        self._new += usage
        self._under_way.end(call, usage)

    def forget(self, remote_call_id: str) -> None:
        self._under_way.forget(remote_call_id)

    def collect(self, budget: Budget, collected: Usage) -> Usage:
        """Return the new charges. The worker passes its totals, so that a restarted collector knows them too."""
        new, self._new = self._new, Usage()
        self._budget, self._collected = budget, collected + new
        return new

    def publish(self, update: Update) -> None:
        self._updates.append(update)

    def are_files_wanted(self, cell_id: str) -> bool:
        return cell_id in self._wanting_files

    def collect_updates(self, wanting_files: set[str]) -> list[Update]:
        self._wanting_files = wanting_files
        updates, self._updates = self._updates, []
        return updates


@dataclass(frozen=True)
class CollectorLedger:
    collector: Any
    remote_call_id: str

    async def admit(self, call: str, model: str, most: Usage) -> Admission:
        return await self.collector.admit.remote(self.remote_call_id + call, model, most)

    async def charge(self, call: str, usage: Usage) -> None:
        await self.collector.charge.remote(self.remote_call_id + call, usage)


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
        return [path.read_bytes() for path in self.files_made_here()]

    def files_made_here(self) -> list[Path]:
        return [path for path in self.root.glob("*/*") if path.name not in self._inputs]


class CollectorBoard:
    def __init__(self, collector: Any, blobs: FetchedBlobs) -> None:
        self._collector, self._blobs = collector, blobs
        self._sent: set[Path] = set()

    async def publish(
        self, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
    ) -> None:
        blobs = await to_thread.run_sync(self._unsent_blobs)
        await self._collector.publish.remote(Update(cell_id, progress, steps, has_files, blobs))

    async def are_files_wanted(self, cell_id: str) -> bool:
        return await self._collector.are_files_wanted.remote(cell_id)

    def _unsent_blobs(self) -> list[bytes]:
        unsent = set(self._blobs.files_made_here()) - self._sent
        self._sent |= unsent
        return [path.read_bytes() for path in unsent]


def run_remote_call(remote_call: RemoteCall) -> Outcome:
    settings = load_settings(os.environ).model_copy(update={"limits": remote_call.limits})
    os.environ.update(settings.environment)

    with tempfile.TemporaryDirectory(prefix="pawbench-blobs-") as folder:
        blobs = FetchedBlobs(Path(folder), remote_call.inputs)
        sandboxes = Sandboxes(remote_call.sandbox, settings.for_sandboxes(), blobs)
        remote_call.collector.forget.remote(
            remote_call.id
        )  # A lost node may have begun this with calls under way.
        ledger = CollectorLedger(remote_call.collector, remote_call.id)
        board = CollectorBoard(remote_call.collector, blobs)
        executor = LocalExecutor(CellResources(sandboxes, ledger, remote_call.retries, board=board))
        step: Callable[..., Awaitable[object]] = getattr(executor, remote_call.method)
        try:
            return Outcome(anyio.run(step, *remote_call.arguments), blobs.made_here())
        except (CellError, BudgetSpentError) as error:
            return Outcome(error, [])
