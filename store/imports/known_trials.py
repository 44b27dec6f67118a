"""Recognising a Harbor trial that was imported before. Its identity is in its cell's `import_digest`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.imports.records import CellRows, Changes, load_cell_rows, with_versions
from pawbench_mcp.store.imports.staging import CellUpdate
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import Blobs, FileVersion, is_older, load_tree, read_bytes

IdentifyTrial = Callable[[bytes], tuple[str, str]]
"""Reads a trial's result file, and returns the trial's identity and the digest of that version."""


@dataclass
class TrialMatch:
    """How some incoming trials compare with the store."""

    new: list[CellRows] = field(default_factory=list[CellRows])
    updates: list[CellUpdate] = field(default_factory=list[CellUpdate])
    run_id: str = ""
    """A run that has one of them already, if any does."""


@dataclass(frozen=True)
class _Trial:
    rows: CellRows
    versions: tuple[FileVersion, ...]
    """Those of its result file, oldest first."""

    @property
    def identity(self) -> str:
        return self.rows.cell["import_digest"]


class KnownTrials:
    """Some stored trials. Those that an import leaves as they are get noted in `changes`. Does blocking I/O."""

    def __init__(
        self, cells: Sequence[CellRows], blobs: Blobs, identify: IdentifyTrial, changes: Changes
    ) -> None:
        self._blobs = blobs
        self._identify = identify
        self._changes = changes
        # A trial has several cells only if an earlier release imported it again after a change.
        self._by_identity = defaultdict[str, list[_Trial]](list)
        for trial in map(self._trial_of, cells):
            self._by_identity[trial.identity].append(trial)

    def has(self, identity: str) -> bool:
        return identity in self._by_identity

    def is_wanted(self, identity: str, former_identity: str, version: FileVersion) -> bool:
        """Tell whether a trial is new or has changed, so that a reader need not read the files of the others.

        A cell that is found by the trial's `former_identity` is known by its `identity` from now on.
        """
        stored = self._by_identity.get(identity) or self._by_identity.get(former_identity)
        if not stored:
            return True
        self._by_identity[identity] = stored
        return self._outdated(stored, [version]) is not None

    def match(self, cells: Sequence[CellRows]) -> TrialMatch:
        """Sort the cells of trials into the new ones and those that update a stored cell. The rest are dropped."""
        if not self._by_identity:
            return TrialMatch(new=list(cells))

        match = TrialMatch()
        for trial in map(self._trial_of, cells):
            stored = self._by_identity.get(trial.identity)
            if not stored:
                match.new.append(trial.rows)
                continue
            match.run_id = stored[-1].rows.run_id
            if old := self._outdated(stored, trial.versions):
                match.updates.append(
                    CellUpdate(old.rows, trial.rows, with_versions(old.versions, trial.versions))
                )
            if set(trial.rows.reviews).difference(*(twin.rows.reviews for twin in stored)):
                self._changes.more_history.append(match.run_id)
        return match

    def _outdated(self, stored: Sequence[_Trial], versions: Sequence[FileVersion]) -> _Trial | None:
        """Compare a trial with the cells that it has here, and return the one to update, if any."""
        same = [trial for trial in stored if trial.versions[-1].digest == versions[-1].digest]
        trial = (same or stored)[-1]
        self._changes.run_ids.append(trial.rows.run_id)
        if len(stored) > 1:
            self._changes.doubled.append(" and ".join(twin.rows.id for twin in stored))

        if same:
            self._changes.unchanged[trial.rows.run_id] += 1
        elif is_older(versions, trial.versions):
            self._changes.newer_here.append(trial.rows.id)
        else:
            return trial
        return None

    def _trial_of(self, rows: CellRows) -> _Trial:
        if versions := rows.imported_grade.get("imported_from"):
            return _Trial(rows, tuple(map(FileVersion.model_validate, versions)))

        # Release 0.2.0 recorded no version, and another identity. The cell's logs hold its result file.
        digest = rows.cell["import_digest"]
        with suppress(DamagedBlobError, InputError, OSError, KeyError, ValidationError):
            logs = load_tree(self._blobs, Episode.model_validate_json(rows.episode or "{}").logs)
            identity, digest = self._identify(read_bytes(self._blobs, logs["result.json"].digest))
            rows = replace(rows, cell=rows.cell | {"import_digest": identity})
        return _Trial(rows, (FileVersion(digest=digest, modified_at=rows.grades[0]["graded_at"]),))


async def load_trial_rows(store: Store, suites: Collection[str]) -> list[CellRows]:
    """Load the cells of these suites that were imported from trials, oldest first."""
    runs = await store.rows(
        """SELECT id FROM runs WHERE suite IN (SELECT value FROM json_each(?))
           AND EXISTS (SELECT 1 FROM cells WHERE run_id = runs.id AND import_digest IS NOT NULL)""",
        [json_list(suites)],
    )
    cells = await load_cell_rows(store, [row[0] for row in runs])
    return [rows for rows in cells if rows.cell["import_digest"] and rows.grades]
