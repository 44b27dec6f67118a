"""The one writer of imports. It recognises what was imported before, updates that, and adds the rest.

Results are recognised in one of two ways. A run file or a submission is known as a whole, and its run grows with it
(`known_files.py`). A Harbor trial is known by itself, wherever its folder lies, and a job's new trials make a new run
(`known_trials.py`). The rows are written by `staging.py`.
"""

import sqlite3
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from anyio import to_thread

from pawbench_mcp.store.configurations import partial_configuration
from pawbench_mcp.store.database import KEEP_EXISTING, Store, Transaction, rows
from pawbench_mcp.store.hidden_runs import one_at_a_time, remove_hidden_runs, shrink_database
from pawbench_mcp.store.imports.known_files import KnownFiles
from pawbench_mcp.store.imports.known_trials import IdentifyTrial, KnownTrials, load_trial_rows
from pawbench_mcp.store.imports.records import CellRows, Changes, ImportedRun, numbered
from pawbench_mcp.store.imports.staging import CellUpdate, Staging
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.store.runs import run_record
from pawbench_mcp.store.suites import JOBS_SOURCE, write_suite


class Writer:
    """Stores one import, and notes in `changes` what it did with each result."""

    def __init__(self, store: Store, identify_trial: IdentifyTrial) -> None:
        self.store = store
        self.staging = Staging(store)
        self.changes = Changes()
        self.files = KnownFiles(store, self.staging, self.changes)
        self._identify_trial = identify_trial
        self._trials: dict[frozenset[str], KnownTrials] = {}

    async def save(self, runs: Sequence[ImportedRun]) -> None:
        """Store what is new in these runs, and update what has changed. The new runs appear all at once."""
        updates: list[CellUpdate] = []
        suites_with_new_trials: set[str] = set()
        for run in runs:
            if run.plan.kind == "job":
                known = await self.known_trials(run.suite)
                match = await to_thread.run_sync(known.match, run.cells)
                updates += match.updates
                if match.new:
                    await self._add_trials(run, match.new)
                    suites_with_new_trials.add(run.suite)
            elif not await self.files.merge(run):
                await self._add_file(run)

        await self.update_trials(updates)
        await self.staging.publish(partial(_make_suites, suites_with_new_trials))

    async def known_trials(self, *suites: str) -> KnownTrials:
        """Return the stored trials of these suites. They are loaded once, and again after an update."""
        key = frozenset(suites)
        if key not in self._trials:
            cells = await load_trial_rows(self.store, key)
            self._trials[key] = await to_thread.run_sync(
                KnownTrials, cells, self.store.blobs, self._identify_trial, self.changes
            )
        return self._trials[key]

    async def update_trials(self, updates: Sequence[CellUpdate]) -> None:
        if updates:
            self.changes.updated += await self.staging.update_cells(updates)
            self._trials.clear()

    async def _add_file(self, file: ImportedRun) -> None:
        record = run_record(file.suite, file.label, file.plan)
        record["status"] = "finished"
        record["unpriced_calls"] = 1  # The cost is unknown. This keeps it from showing as 0.
        submission = None
        if file.submission:
            record["message"] = "A submission holds means and no cells. get_leaderboard shows them."
            submission = file.submission.as_json()
            self.changes.new_submissions += 1

        file.id = await self.staging.add_run(record)
        origin = {"run_id": file.id, "digest": file.versions[0].digest, "submission": submission}
        await self.staging.add_rows("imports", [origin])
        await self._add_cells(file.id, file.cells)

        if file.cells and (namesake := self.files.namesake_of(file)):
            self.changes.namesakes[file.id] = namesake
        self.files.add(file)

    async def _add_trials(self, job: ImportedRun, new: Sequence[CellRows]) -> None:
        """Make a run of a job's new trials. Its plan lists the models and the repeats of those alone."""
        [harness] = job.plan.harnesses
        configuration = partial_configuration(job.plan, harness)
        await self.staging.add_rows("configurations", [configuration.as_record()], KEEP_EXISTING)

        cells = await to_thread.run_sync(numbered, new, (), configuration.id)
        models = dict.fromkeys(trial.cell["model"] for trial in cells if trial.cell["model"] != NO_MODEL)
        repeats = max(trial.cell["repeat"] for trial in cells)
        plan = job.plan.model_copy(update={"models": tuple(models), "repeats": repeats})
        run_id = await self.staging.add_run(run_record(job.suite, job.label, plan) | {"status": "finished"})
        await self._add_cells(run_id, cells)

    async def _add_cells(self, run_id: str, cells: Sequence[CellRows]) -> None:
        await self.staging.add_cells(run_id, cells)
        self.changes.run_ids.append(run_id)
        self.changes.new_cells += len(cells)


@asynccontextmanager
async def open_writer(store: Store, identify_trial: IdentifyTrial) -> AsyncGenerator[Writer]:
    """Wait until no other import or deletion is going on. If the block fails, its new runs are removed."""
    async with one_at_a_time(store):
        await remove_hidden_runs(store)
        try:
            writer = Writer(store, identify_trial)
            await writer.files.load()
            yield writer
        except Exception:
            await to_thread.run_sync(store.reserve.release)  # The cause may be a full disk.
            with suppress(sqlite3.Error):  # The next import or deletion tries again.
                await remove_hidden_runs(store)
                await shrink_database(store)
            raise
        finally:
            await to_thread.run_sync(store.reserve.fill)


async def _make_suites(names: Collection[str], transaction: Transaction) -> None:
    """Make each suite of all the tasks that its runs have. A suite that has tasks of its own is kept."""
    for name in names:
        if await rows(
            transaction, "SELECT 1 FROM suites WHERE name = ? AND source != ?", [name, JOBS_SOURCE]
        ):
            continue
        tasks = await rows(
            transaction,
            """SELECT min(task_hash) FROM cells JOIN runs ON runs.id = run_id
               WHERE suite = ? GROUP BY task ORDER BY task""",
            [name],
        )
        record = {"name": name, "source": JOBS_SOURCE, "version": "", "problems": "[]"}
        await write_suite(transaction, record, [row[0] for row in tasks])
