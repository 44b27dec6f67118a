"""Cells as Ray tasks. The store stays with the worker: files go out by hash, and outcomes come back."""

import math
import os
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any

import anyio
from anyio import to_thread
from ray.exceptions import RayError

from pawbench_mcp.sandbox.episode.cell import CellSpec, Places
from pawbench_mcp.sandbox.harnesses.choice import adapter_of
from pawbench_mcp.server.core.isolation import services_memory_mb
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.worker.executors import Capacity, RunLedger
from pawbench_mcp.server.worker.ray_node import (
    Outcome,
    RemoteCall,
    Update,
    UsageCollector,
    cluster,
    run_remote_call,
)
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.progress import load_cells_wanting_files
from pawbench_mcp.store.references import referenced_blobs
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import put_bytes, read_bytes
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.task import Task

CPUS_FOR_A_CELL = 0.5
PROCESS_MB = 300
"""What a Ray process needs beside its sandbox, mostly for LiteLLM."""
MAX_LOST_NODES = 5
MAX_FILES_ON_OFFER = 2048
CONNECT_SECONDS = 60
COLLECT_SECONDS = 0.25


class RayExecutor:
    def __init__(
        self,
        settings: Settings,
        sandbox: str,
        blobs: BlobFolder,
        ledger: RunLedger,
        lease: Lease | None = None,
    ) -> None:
        """The cells' progress is stored through `lease`."""
        self._lease = lease
        self._settings, self._sandbox, self._blobs, self._ledger = settings, sandbox, blobs, ledger
        self._collector = cluster.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(
            UsageCollector
        ).remote()
        self._remote_function = cluster.remote(num_cpus=CPUS_FOR_A_CELL, max_retries=MAX_LOST_NODES)(
            run_remote_call
        )
        self._offer = lru_cache(MAX_FILES_ON_OFFER)(self._put_in_object_store)
        self._collecting = anyio.Lock()

    async def capacity(self) -> Capacity:
        """Ray itself queues what its nodes have no room for."""
        return Capacity("ray", cpus=1 << 20, cells=1 << 20, memory_mb=1 << 40)

    async def warm_up(self) -> None:
        """Do nothing, because the nodes make the calls."""

    async def run_agent(self, spec: CellSpec, places: Places) -> Episode:
        """A cell waits for its places here, since a task that waits on a node would keep others from running there."""
        await places.take(spec.model, spec.user_model, spec.judge)
        memory_mb = adapter_of(spec.harness, self._blobs).memory_with(spec.harness.variants)
        return await self._send("run_agent", (spec,), memory_mb + services_memory_mb(spec.task))

    async def grade(
        self, task: Task, episode: Episode, judge: Model | None, tokens: Mapping[str, str], places: Places
    ) -> Grade:
        await places.take(judge)
        return await self._send("grade", (task, episode, judge, tokens), memory_mb=0)

    async def collect_charges(self) -> None:
        async with self._collecting:
            new = await _value_of(self._collector.collect.remote(self._ledger.budget, self._ledger.usage))
            await self._ledger.charge("", new)
            if self._lease:
                await self._collect_progress(self._lease)

    async def _collect_progress(self, lease: Lease) -> None:
        wanting_files = await load_cells_wanting_files(lease.store, lease.run_id)
        updates: list[Update] = await _value_of(self._collector.collect_updates.remote(wanting_files))
        for update in updates:
            for content in update.blobs:
                await to_thread.run_sync(put_bytes, self._blobs, content)
            await lease.publish(update.cell_id, update.progress, update.steps, has_files=update.has_files)

    async def keep_collecting(self) -> None:
        while True:
            await anyio.sleep(COLLECT_SECONDS)
            await self.collect_charges()

    def _put_in_object_store(self, digest: str) -> Any:
        return cluster.put(read_bytes(self._blobs, digest))

    async def _send(self, method: str, arguments: tuple[object, ...], memory_mb: int) -> Any:
        """Call a method of `LocalExecutor` on a node. Ray repeats the call elsewhere if that node is lost."""
        call_id = uuid.uuid4().hex

        def submit() -> Any:
            documents = [
                (type(argument), argument.model_dump_json())
                for argument in arguments
                if isinstance(argument, Frozen)
            ]
            digests = referenced_blobs(documents, self._blobs)
            inputs = {digest: self._offer(digest) for digest in digests}
            limits, retries = self._settings.limits, self._settings.retries
            remote_call = RemoteCall(
                method, arguments, self._sandbox, limits, retries, inputs, self._collector, call_id
            )
            return self._remote_function.options(memory=(memory_mb + PROCESS_MB) * MEGABYTE).remote(
                remote_call
            )

        try:
            outcome: Outcome = await _value_of(await to_thread.run_sync(submit))
        except RayError as error:
            raise SandboxError(f"Ray could not run the cell: {str(error)[-1000:]}") from error
        finally:
            self._collector.forget.remote(call_id)

        await self.collect_charges()
        for content in outcome.blobs:
            await to_thread.run_sync(put_bytes, self._blobs, content)
        if isinstance(outcome.result, Exception):
            raise outcome.result
        return outcome.result


async def _value_of(reference: Any) -> Any:
    unlimited = anyio.CapacityLimiter(math.inf)
    return await to_thread.run_sync(cluster.get, reference, abandon_on_cancel=True, limiter=unlimited)


@asynccontextmanager
async def on_ray(
    settings: Settings, sandbox: str, blobs: BlobFolder, ledger: RunLedger, lease: Lease | None = None
) -> AsyncGenerator[RayExecutor]:
    """Ray ends a driver's tasks when it exits, which is what stops a cancelled run's cells."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        with anyio.fail_after(CONNECT_SECONDS):
            connect = partial(cluster.init, address=settings.ray_address, log_to_driver=False)
            await to_thread.run_sync(connect, abandon_on_cancel=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {settings.ray_address}. Start one, or correct PAWBENCH_RAY_ADDRESS. {error}"
        ) from error

    executor = RayExecutor(settings, sandbox, blobs, ledger, lease)
    await executor.collect_charges()
    async with background() as tasks:
        tasks.start_soon(executor.keep_collecting)
        yield executor
