"""Finding which of a bundle's results the store has already, and bringing those up to date."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.store.database import Record, Store, json_list
from pawbench_mcp.store.exchange.bundle.reading import Bundle
from pawbench_mcp.store.exchange.bundle.tables import CELLS_TABLES, Tables
from pawbench_mcp.store.exchange.cell_rows import CellRows, rows_by_cell, total_usage
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.store.exchange.known_files import KnownFiles, result_file
from pawbench_mcp.store.exchange.known_trials import (
    KnownTrials,
    imported_trials,
    load_known_trials,
    outdated_cell,
)
from pawbench_mcp.store.exchange.staging import Staging
from pawbench_mcp.store.exchange.updates import CellUpdate, update_cells
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.tasks.model.usage import Usage

_HISTORY_LENGTH = """SELECT (SELECT count(*) FROM grades JOIN cells ON cells.id = cell_id WHERE run_id = ?1)
    + (SELECT count(*) FROM reviews JOIN cells ON cells.id = cell_id WHERE run_id = ?1)"""


@dataclass
class Known:
    """What a bundle has in common with the store. The keys are the bundle's ids."""

    runs: dict[str, str] = field(default_factory=dict[str, str])
    """The id here of each run that needs no new run."""
    cells: set[str] = field(default_factory=set[str])
    """The cells of the other runs that are here already."""
    usage: dict[str, Usage] = field(default_factory=dict[str, Usage])
    """For each run that has such cells, what the rest of its cells spent."""

    def remove_cells(self, tables: Tables) -> None:
        tables["cells"] = [cell for cell in tables["cells"] if cell["id"] not in self.cells]
        for table in CELLS_TABLES:
            tables[table] = [record for record in tables[table] if record["cell_id"] not in self.cells]
        for run in tables["runs"]:
            if run["id"] in self.usage:
                run.update(self.usage[run["id"]].model_dump())


async def find_copies(store: Store, bundle: Bundle) -> dict[str, Record]:
    """Find the runs that came from this home or have come to it before, by their id in the bundle.

    A run keeps its label and its time of creation, to the microsecond, wherever it is imported.
    """
    found = await store.rows(
        "SELECT id, suite, label, created_at FROM runs WHERE label IN (SELECT value FROM json_each(?))",
        [json_list({run["label"] for run in bundle.runs})],
    )
    stored = {(row["created_at"], row["label"]): dict(row) for row in found}
    copies = {run["id"]: stored.get((run["created_at"], run["label"])) for run in bundle.runs}
    return {run_id: copy for run_id, copy in copies.items() if copy}


def imported_runs(bundle: Bundle) -> list[str]:
    """List the runs that the sender imported from files or trials. Another home may have those too."""
    found = bundle.database.execute(
        "SELECT run_id FROM imports UNION SELECT run_id FROM cells WHERE import_digest IS NOT NULL"
    )
    return [row[0] for row in found]


class Merger:
    """Compares each run of a bundle with the store. A run that was imported is compared result by result."""

    def __init__(self, store: Store, staging: Staging, bundle: Bundle, changes: Changes) -> None:
        self._store = store
        self._bundle = bundle
        self._changes = changes
        self._files = KnownFiles(store, staging, changes)
        self._trials: dict[frozenset[str], KnownTrials] = {}
        self._known = Known()

    async def merge(
        self, tables: Tables, suite_names: Mapping[str, str], copies: Mapping[str, Record]
    ) -> Known:
        """`tables` must include the records of the `imported_runs`, and the store must have their tasks and blobs."""
        await self._files.load()
        imports = {record["run_id"]: record for record in tables["imports"]}
        cells_by_run = defaultdict[str, list[CellRows]](list)
        for rows in await to_thread.run_sync(rows_by_cell, tables):
            cells_by_run[rows.cell["run_id"]].append(rows)

        for run in self._bundle.runs:
            run_id, suite, copy = run["id"], suite_names[run["suite"]], copies.get(run["id"])
            cells = cells_by_run[run_id]
            are_trials = bool(cells) and all(rows.cell["import_digest"] for rows in cells)
            are_graded = (are_trials or run_id in imports) and await to_thread.run_sync(_are_graded, cells)
            if are_graded and run_id in imports:
                file = result_file(run | imports[run_id] | {"suite": suite})
                if stored_id := await self._files.merge(file, cells):
                    self._known.runs[run_id] = stored_id
            elif are_graded:
                await self._merge_trials(run_id, cells, frozenset([suite, copy["suite"] if copy else suite]))
            elif copy:
                await self._skip(run_id, copy["id"])
        return self._known

    async def _merge_trials(self, run_id: str, cells: Sequence[CellRows], suites: frozenset[str]) -> None:
        if suites not in self._trials:
            self._trials[suites] = await load_known_trials(self._store, suites)
        known = self._trials[suites]
        if not known:
            return

        new: list[CellRows] = []
        updates: list[CellUpdate] = []
        for trial in await to_thread.run_sync(imported_trials, cells, self._store.blobs):
            stored = known.get(trial.identity)
            if not stored:
                new.append(trial.rows)
                continue
            self._known.cells.add(trial.rows.id)
            self._known.runs[run_id] = stored[-1].run_id
            if outdated := outdated_cell(stored, trial.versions, self._changes):
                updates.append(outdated.update_to(trial.rows, trial.versions))
            if set(trial.rows.reviews).difference(*(twin.rows.reviews for twin in stored)):
                self._changes.more_history.append(stored[-1].run_id)

        if new and self._known.runs.pop(run_id, None):
            self._known.usage[run_id] = await to_thread.run_sync(total_usage, new)
        if updates:
            self._changes.updated += await update_cells(self._store, updates)
            self._trials.clear()

    async def _skip(self, run_id: str, stored_id: str) -> None:
        def count_bundled() -> tuple[int, int]:
            database = self._bundle.database
            [cells] = database.execute("SELECT count(*) FROM cells WHERE run_id = ?", [run_id]).fetchone()
            return cells, database.execute(_HISTORY_LENGTH, [run_id]).fetchone()[0]

        cell_count, their_history = await to_thread.run_sync(count_bundled)
        [[our_history]] = await self._store.rows(_HISTORY_LENGTH, [stored_id])
        self._known.runs[run_id] = stored_id
        self._changes.run_ids.append(stored_id)
        self._changes.unchanged[stored_id] += cell_count
        if their_history > our_history:
            self._changes.more_history.append(stored_id)


def _are_graded(cells: Sequence[CellRows]) -> bool:
    return all(rows.imported_grade and rows.cell["status"] not in UNDER_WAY for rows in cells)
