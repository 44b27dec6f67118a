"""Recognising a Harbor trial that was imported before."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from anyio import to_thread
from pydantic import ValidationError

from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.exchange.cell_rows import CellRows, load_cell_rows
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.store.exchange.harbor_result import TrialResult
from pawbench_mcp.store.exchange.updates import CellUpdate
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import Blobs, FileVersion, is_older, load_tree, read_bytes


@dataclass(frozen=True)
class ImportedTrial:
    """A trial's cell, in the store or in a bundle."""

    rows: CellRows
    versions: tuple[FileVersion, ...]
    """Those of its result file, oldest first."""

    @property
    def identity(self) -> str:
        return self.rows.cell["import_digest"]

    @property
    def run_id(self) -> str:
        return self.rows.cell["run_id"]

    def update_to(self, incoming: CellRows, versions: Sequence[FileVersion]) -> CellUpdate:
        earlier = dict.fromkeys((*self.versions, *versions[:-1]))
        return CellUpdate(self.rows, incoming, (*earlier, versions[-1]))


KnownTrials = dict[str, list[ImportedTrial]]
"""By identity. A trial has several cells only if an earlier release imported it again after a change."""


def imported_trials(cells: Sequence[CellRows], blobs: Blobs) -> list[ImportedTrial]:
    """Does blocking I/O for the cells whose grade names no version. Their logs hold their result file."""
    trials: list[ImportedTrial] = []
    for rows in cells:
        versions = tuple(map(FileVersion.model_validate, rows.imported_grade.get("imported_from", ())))
        if not versions:
            digest = rows.cell["import_digest"]
            with suppress(DamagedBlobError, InputError, OSError, KeyError, ValidationError):
                logs = load_tree(blobs, Episode.model_validate_json(rows.episode or "{}").logs)
                result = TrialResult.model_validate_json(read_bytes(blobs, logs["result.json"].digest))
                rows = replace(rows, cell=rows.cell | {"import_digest": result.identity})
                digest = result.outcome_digest
            versions = (FileVersion(digest=digest, modified_at=rows.grades[0]["graded_at"]),)
        trials.append(ImportedTrial(rows, versions))
    return trials


async def load_known_trials(store: Store, suites: Collection[str]) -> KnownTrials:
    runs = await store.rows(
        """SELECT id FROM runs WHERE suite IN (SELECT value FROM json_each(?))
           AND EXISTS (SELECT 1 FROM cells WHERE run_id = runs.id AND import_digest IS NOT NULL)""",
        [json_list(suites)],
    )
    cells = await load_cell_rows(store, [row[0] for row in runs])
    known = defaultdict[str, list[ImportedTrial]](list)
    trials = [rows for rows in cells if rows.cell["import_digest"] and rows.grades]
    for trial in await to_thread.run_sync(imported_trials, trials, store.blobs):
        known[trial.identity].append(trial)
    return dict(known)


def outdated_cell(
    stored: Sequence[ImportedTrial], versions: Sequence[FileVersion], changes: Changes
) -> ImportedTrial | None:
    """Compare a trial with the cells that it has here, and return the one to update. Any other outcome is noted."""
    same = [trial for trial in stored if trial.versions[-1].digest == versions[-1].digest]
    trial = (same or stored)[-1]
    changes.run_ids.append(trial.run_id)
    if len(stored) > 1:
        changes.doubled.append(" and ".join(twin.rows.id for twin in stored))

    if same:
        changes.unchanged[trial.run_id] += 1
    elif is_older(versions, trial.versions):
        changes.newer_here.append(trial.rows.id)
    else:
        return trial
    return None
