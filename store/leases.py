"""A lease gives one worker the right to run a run. It expires unless the worker renews it.

Every write of a result first checks the lease. So a worker that was presumed dead, or whose run was cancelled, can
neither duplicate a result nor undo one. A worker's places at models are renewed with its lease, and expire with it.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from anyio import to_thread

from pawbench_mcp.store.cells import CELL_COLUMNS, cell_from
from pawbench_mcp.store.configurations import Configuration, write_configurations, write_packages
from pawbench_mcp.store.database import Row, Store, Transaction, json_list, rows
from pawbench_mcp.store.history import append_grade, write_episode, write_failure
from pawbench_mcp.store.lifecycle import end_run
from pawbench_mcp.store.progress import delete_progress, load_cells_wanting_files, write_progress
from pawbench_mcp.store.records import Cell, Round, RunStatus
from pawbench_mcp.tasks.model.episode import Episode, Progress
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Usage

CELLS_AHEAD = 2
"""For each place at a model, this many more cells may start. One would not do if a start takes longer than an agent."""


class LeaseLostError(Exception):
    pass


@dataclass(frozen=True)
class ConcurrencyLimits:
    """Limits that hold across all the runs of a home."""

    machine: str
    cpus: int
    cells: int
    memory_mb: int
    cells_by_model: Mapping[str, int]

    def busy_models(self, running: Sequence[Row]) -> list[str]:
        """The models that have as many running cells as places."""
        counts = Counter(cell["model"] for cell in running)
        return [model for model, places in self.cells_by_model.items() if counts[model] >= places]

    def full_models(self, running: Sequence[Row]) -> list[str]:
        """The models for which no further cell may start ahead.

        None does while a cell is starting on each core, since it would only delay those.
        """
        counts = Counter[str]()
        starting = 0
        for cell in running:
            if cell["model"] not in self.cells_by_model or cell["ended_by"]:
                continue
            if cell["is_in_queue"] or not cell["has_had_place"]:
                counts[cell["model"]] += 1
            if cell["machine"] == self.machine and not cell["is_in_queue"] and not cell["has_had_place"]:
                starting += 1

        full: list[str] = []
        for model, places in self.cells_by_model.items():
            has_enough = counts[model] >= places
            if counts[model] >= places * (1 + CELLS_AHEAD) or (has_enough and starting >= self.cpus):
                full.append(model)
        return full

    def free_memory_mb(self, running_mb: list[int]) -> int:
        """The memory that one more cell may use, given what each running cell uses."""
        if len(running_mb) >= self.cells:
            return 0
        if not running_mb:
            return sys.maxsize  # Any cell may start on an idle machine, however small that is.
        return max(0, self.memory_mb - sum(running_mb))


@dataclass(frozen=True)
class Lease:
    store: Store
    run_id: str
    token: str
    seconds: float

    async def renew(self, message: str = "") -> None:
        async with self._held() as transaction:
            until = time.time() + self.seconds
            await transaction.execute(
                "UPDATE runs SET status = 'running', leased_until = ?, worker_pid = ?, message = ? WHERE id = ?",
                [until, os.getpid(), message, self.run_id],
            )
            await transaction.execute(
                "UPDATE places SET leased_until = ? WHERE lease = ?", [until, self.token]
            )

    async def claim(self, limits: ConcurrencyLimits, tasks_ahead: Sequence[str] | None = None) -> Cell | None:
        """Mark the next queued cell as running, and return it. None if the limits allow none now.

        While a model is busy, cells may start ahead of their turn: first those of other models, and then its own.
        They must be of `tasks_ahead`, if that is given.
        """
        async with self._held() as transaction:
            running = await rows(
                transaction,
                """SELECT model, memory_mb, machine, ended_by, waited_seconds IS NOT NULL AS has_had_place,
                          (lease, cells.id) IN (SELECT lease, cell_id FROM places) AS is_in_queue
                   FROM cells INDEXED BY running_cells JOIN runs ON runs.id = run_id
                   WHERE cells.status = 'running' AND leased_until > ?""",
                [time.time()],
            )
            busy = limits.busy_models(running)
            number = await self._first_queued(transaction, busy, tasks_ahead if busy else None)
            if busy and number is None:
                number = await self._first_queued(transaction, limits.full_models(running), tasks_ahead)

            # An attempt or a submitted output is planned with no memory. It takes no slot, and never waits.
            here = [
                row["memory_mb"] for row in running if row["machine"] == limits.machine and row["memory_mb"]
            ]
            claimed = await rows(
                transaction,
                f"""UPDATE cells SET status = 'running', claimed_at = ?, waited_seconds = NULL
                    WHERE number = ? AND memory_mb <= ? RETURNING {CELL_COLUMNS}""",
                [time.time(), number, limits.free_memory_mb(here)],
            )
            if claimed:  # Whatever an earlier worker left of this cell is about to be done again.
                await delete_progress(transaction, claimed[0]["cell_id"])
            await transaction.execute(
                "UPDATE runs SET machine = ? WHERE id = ?", [limits.machine, self.run_id]
            )
        return cell_from(claimed[0]) if claimed else None

    async def _first_queued(
        self, transaction: Transaction, full_models: Sequence[str], tasks: Sequence[str] | None
    ) -> int | None:
        found = await rows(
            transaction,
            """SELECT number FROM cells WHERE run_id = ?1 AND status = 'queued'
               AND model NOT IN (SELECT value FROM json_each(?2))
               AND (?3 IS NULL OR task IN (SELECT value FROM json_each(?3))) ORDER BY number LIMIT 1""",
            [self.run_id, json_list(full_models), None if tasks is None else json_list(tasks)],
        )
        return found[0][0] if found else None

    async def take_places(self, cell_id: str, limits: Mapping[str, int]) -> bool:
        """Queue the cell at each of these models, and return whether it now has a place at them all.

        Of the cells that wait, over all runs, the one that was claimed first goes first.
        """
        async with self._held() as transaction:
            now = time.time()
            known = {"lease": self.token, "cell": cell_id, "now": now, "until": now + self.seconds}
            await transaction.execute(
                """INSERT INTO places (lease, cell_id, model, claimed_at, asked_at, leased_until)
                   SELECT :lease, cells.id, value, claimed_at, :now, :until FROM cells, json_each(:models)
                   WHERE cells.id = :cell ON CONFLICT DO NOTHING""",
                known | {"models": json_list(limits)},
            )
            before_it = await rows(
                transaction,
                """SELECT model, count(*) FROM places AS own JOIN places AS other USING (model)
                   WHERE own.lease = :lease AND own.cell_id = :cell AND other.rowid != own.rowid
                   AND (other.leased_until > :now OR other.lease = :lease)
                   AND (other.is_held OR other.claimed_at < own.claimed_at) GROUP BY model""",
                known,
            )
            if any(count >= limits[model] for model, count in before_it):
                return False

            [[asked_at], *_] = await rows(
                transaction,
                "UPDATE places SET is_held = 1 WHERE lease = :lease AND cell_id = :cell RETURNING asked_at",
                known,
            )
            await transaction.execute(
                "UPDATE cells SET waited_seconds = coalesce(waited_seconds, 0) + ? WHERE id = ?",
                [now - asked_at, cell_id],
            )
        return True

    async def leave_places(self, cell_id: str) -> None:
        """Free the cell's places, even if the lease has been lost. Those of dead workers are cleared away too."""
        await self.store.execute(
            """DELETE FROM places WHERE (lease = ? AND cell_id = ?)
               OR (leased_until < ? AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.lease = places.lease))""",
            [self.token, cell_id, time.time()],
        )

    async def has_queued_cells(self) -> bool:
        return bool(
            await self.store.rows(
                "SELECT 1 FROM cells WHERE run_id = ? AND status = 'queued' LIMIT 1", [self.run_id]
            )
        )

    async def first_task(self, *statuses: str) -> str | None:
        """Return the task of the run's first cell that has one of these statuses."""
        found = await self.store.rows(
            """SELECT task FROM cells WHERE number = (
                   SELECT min(number) FROM cells WHERE run_id = ? AND status IN (SELECT value FROM json_each(?)))""",
            [self.run_id, json_list(statuses)],
        )
        return found[0][0] if found else None

    async def settle(self, note: str) -> None:
        """Take the tasks after the last one that has begun out of the run, and record why."""
        async with self._held() as transaction:
            await transaction.execute(
                """DELETE FROM cells WHERE run_id = ?1 AND number > (
                       SELECT max(number) FROM cells WHERE run_id = ?1 AND task IN (
                           SELECT task FROM cells WHERE run_id = ?1 AND status != 'queued'))""",
                [self.run_id],
            )
            await transaction.execute(
                "UPDATE runs SET plan = json_set(plan, '$.settled', ?) WHERE id = ?", [note, self.run_id]
            )

    async def end_round(self, rounds: Sequence[Round]) -> None:
        """Record a race's rounds so far, and take out the waiting cells of the sides that the last one dropped."""
        async with self._held() as transaction:
            await transaction.executemany(
                """DELETE FROM cells WHERE run_id = ? AND model = ? AND harness = ? AND status = 'queued'
                   AND claimed_at IS NULL""",
                [(self.run_id, *pair) for pair in rounds[-1].dropped],
            )
            await transaction.execute(
                "UPDATE runs SET plan = json_set(plan, '$.rounds', json(?)) WHERE id = ?",
                [json_list(decided.model_dump() for decided in rounds), self.run_id],
            )

    async def save_configurations(self, configure: Callable[[str, str], Configuration]) -> None:
        async with self._held() as transaction:
            await write_configurations(transaction, self.run_id, configure)

    async def publish(
        self, cell_id: str, progress: Progress, steps: Mapping[int, Step], *, has_files: bool
    ) -> None:
        async with self._held() as transaction:
            await write_progress(transaction, cell_id, progress, steps, has_files=has_files)

    async def are_files_wanted(self, cell_id: str) -> bool:
        return cell_id in await load_cells_wanting_files(self.store, self.run_id)

    async def save_episode(self, cell_id: str, episode: Episode) -> None:
        digest = episode.setting.harness_packages
        packages = await to_thread.run_sync(read_bytes, self.store.blobs, digest) if digest else b""
        async with self._held() as transaction:
            await write_episode(transaction, cell_id, episode)
            if packages:
                await write_packages(transaction, cell_id, packages.decode())

    async def save_grade(self, cell_id: str, grade: Grade) -> None:
        async with self._held() as transaction:
            await append_grade(transaction, cell_id, grade)

    async def save_failure(self, cell_id: str, failure: Failure) -> None:
        async with self._held() as transaction:
            await write_failure(transaction, cell_id, failure)

    async def charge(self, usage: Usage) -> None:
        """Add to what the run has spent, even if the lease has been lost."""
        additions = ", ".join(f"{name} = {name} + :{name}" for name in Usage.model_fields)
        await self.store.execute(
            f"UPDATE runs SET {additions} WHERE id = :id", {**usage.amounts(), "id": self.run_id}
        )

    async def release(self, status: RunStatus, message: str = "") -> None:
        async with self._held() as transaction:
            await end_run(transaction, self.run_id, status, message)

    @asynccontextmanager
    async def _held(self) -> AsyncGenerator[Transaction]:
        async with self.store.transaction() as transaction:
            if not await rows(transaction, "SELECT 1 FROM runs WHERE lease = ?", [self.token]):
                raise LeaseLostError
            yield transaction


async def is_live(store: Store, token: str) -> bool:
    return bool(
        await store.rows("SELECT 1 FROM runs WHERE lease = ? AND leased_until > ?", [token, time.time()])
    )
