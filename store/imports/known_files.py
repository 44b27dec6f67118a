"""Recognising a run file or a submission that was imported before, and bringing its run up to date."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from anyio import to_thread
from pydantic import ValidationError

from pawbench_mcp.store.database import Record, Store
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.imports.records import (
    CellRows,
    Changes,
    ImportedRun,
    Updated,
    load_cell_rows,
    numbered,
    stated_time,
    with_versions,
)
from pawbench_mcp.store.imports.staging import CellUpdate, Staging
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.submissions import Submission
from pawbench_mcp.tasks.model.files import FileVersion, is_older


def file_run(row: Record) -> ImportedRun:
    """Describe a stored or bundled file, without its cells, from its rows in `runs` and `imports`."""
    try:
        plan = Plan.model_validate_json(row["plan"])
        submission = Submission.model_validate_json(row["submission"]) if row["submission"] else None
    except ValidationError:  # A damaged run is still known by its digest.
        plan, submission = Plan(), None

    if not plan.imported_from:
        stated_at = stated_time(submission.updated) if submission else None
        as_imported = FileVersion(digest=row["digest"], modified_at=row["created_at"], stated_at=stated_at)
        plan = plan.model_copy(update={"imported_from": (as_imported,)})
    return ImportedRun(
        row["suite"], row["label"], plan, submission=submission, id=row["id"], created_at=row["created_at"]
    )


@dataclass(frozen=True)
class _Result:
    """A cell of a run file."""

    rows: CellRows

    @property
    def task(self) -> str:
        return self.rows.cell["task"]

    @cached_property
    def effort(self) -> tuple[float, int, int]:
        """The time and the tokens. Grading leaves them as they are, and a second run does not repeat them."""
        cell = self.rows.cell
        return cell["seconds"] or 0, cell["input_tokens"], cell["output_tokens"]

    @cached_property
    def value(self) -> Hashable:
        grade = self.rows.imported_grade | {"task_hash": "", "imported_from": ()}
        return self.task, self.effort, self.rows.cell["ended_by"], json.dumps(grade, sort_keys=True)


class _Results:
    """The cells of a run file, counted in the ways by which two files are compared."""

    def __init__(self, cells: Sequence[CellRows]) -> None:
        self.all = [_Result(rows) for rows in cells]
        measured = [result for result in self.all if any(result.effort)]
        self.tasks = Counter(result.task for result in self.all)
        self.measured_tasks = Counter(result.task for result in measured)
        self.efforts = Counter((result.task, result.effort) for result in measured)

    @cached_property
    def values(self) -> Counter[Hashable]:
        return Counter(result.value for result in self.all)


class KnownFiles:
    """The files that the store has, including those of the import that is going on."""

    def __init__(self, store: Store, staging: Staging, changes: Changes) -> None:
        self._store = store
        self._staging = staging
        self._changes = changes
        self._by_pair = defaultdict[Hashable, list[ImportedRun]](list)
        self._by_digest: dict[str, ImportedRun] = {}
        self._by_creation: dict[tuple[float | None, str], ImportedRun] = {}
        self._results: dict[str, _Results] = {}

    async def load(self) -> None:
        found = await self._store.rows("SELECT * FROM runs JOIN imports ON run_id = id ORDER BY number")
        for file in await to_thread.run_sync(lambda: [file_run(dict(row)) for row in found]):
            self.add(file)
            self._by_creation[file.created_at, file.label] = file

    def add(self, file: ImportedRun) -> None:
        self._by_pair[_pair(file)].append(file)
        self._by_digest |= {version.digest: file for version in file.versions}

    def namesake_of(self, file: ImportedRun) -> str:
        """Return the latest run of the same pair and label, or ""."""
        named = [stored.id for stored in self._by_pair[_pair(file)] if stored.label == file.label]
        return named[-1] if named else ""

    async def merge(self, file: ImportedRun) -> str:
        """Bring the file's run up to date, and return its id. Returns "" if the file is of a new run."""
        stored = await self._find(file)
        if not stored:
            return ""

        self._changes.run_ids.append(stored.id)
        is_from_bundle = bool(file.id)  # Such a run may hold more than its file does.
        if file.submission or stored.submission:
            await self._merge_submission(stored, file)
        elif file.versions[-1].digest == stored.versions[-1].digest and not is_from_bundle:
            self._changes.unchanged[stored.id] += len(file.cells)
        else:
            await self._merge_cells(stored, file)
        return stored.id

    async def _find(self, file: ImportedRun) -> ImportedRun | None:
        """Find the file's run: as a bundle's copy of it, by a version that it has had, or else by its results."""
        if copy := self._by_creation.get((file.created_at, file.label)):
            return copy
        for version in reversed(file.versions):
            if version.digest in self._by_digest:
                return self._by_digest[version.digest]

        newest_first = self._by_pair[_pair(file)][::-1]
        candidates = sorted(newest_first, key=lambda stored: not _has_same_path(stored, file))
        if file.submission or not candidates:
            return next((stored for stored in candidates if _is_same_submission(stored, file)), None)

        theirs = await to_thread.run_sync(_Results, file.cells)
        for stored in candidates:
            ours = await self._results_of(stored)
            if await to_thread.run_sync(_is_same_run, stored, ours, file, theirs):
                return stored
        return None

    async def _results_of(self, stored: ImportedRun) -> _Results:
        if stored.id not in self._results:
            cells = await load_cell_rows(self._store, [stored.id])
            self._results[stored.id] = await to_thread.run_sync(_Results, cells)
        return self._results[stored.id]

    async def _merge_submission(self, stored: ImportedRun, file: ImportedRun) -> None:
        old, new = stored.submission, file.submission
        if not (old and new) or old == new:
            self._changes.unchanged[stored.id] += 1
        elif is_older(file.versions, stored.versions):
            self._changes.newer_here.append(stored.id)
        else:
            stored.submission = new
            await self._record_version(stored, file)
            self._changes.updated.append(Updated(stored.id, old.overall, new.overall))

    async def _merge_cells(self, stored: ImportedRun, file: ImportedRun) -> None:
        changes, run_id = self._changes, stored.id
        ours = await self._results_of(stored)
        matches, added, absent = await to_thread.run_sync(_match, ours.all, file.cells)
        updates: list[CellUpdate] = []
        for old, new in matches:
            if old.value == new.value:
                changes.unchanged[run_id] += 1
            else:
                updates.append(CellUpdate(old.rows, new.rows, file.versions[-1:]))
            if not set(new.rows.reviews) <= set(old.rows.reviews):
                changes.more_history.append(run_id)

        is_stale = is_older(file.versions, stored.versions, is_part=bool(absent) and not added)
        if is_stale:
            changes.newer_here += [update.stored.id for update in updates]
        else:
            changes.updated += await self._staging.update_cells(updates)
            changes.absent += [result.rows.id for result in absent]

        if added:
            cells = await to_thread.run_sync(
                numbered, [new.rows for new in added], [old.rows for old in ours.all]
            )
            await self._staging.add_cells(run_id, cells)
            changes.new_cells += len(added)
            changes.extended[run_id] += len(added)
        if added or updates:
            del self._results[run_id]
            if not is_stale:
                # This comes last, so that an import that was cut short is finished by the next.
                await self._record_version(stored, file)

    async def _record_version(self, stored: ImportedRun, file: ImportedRun) -> None:
        stored.plan = stored.plan.model_copy(
            update={"imported_from": with_versions(stored.versions, file.versions)}
        )
        self._by_digest |= {version.digest: stored for version in stored.versions}
        versions = json.dumps([version.model_dump(exclude_defaults=True) for version in stored.versions])
        async with short_transaction(self._store) as transaction:
            await transaction.execute(
                "UPDATE runs SET plan = json_set(plan, '$.imported_from', json(?)), ended_at = ? WHERE id = ?",
                [versions, time.time(), stored.id],
            )
            if stored.submission:
                await transaction.execute(
                    "UPDATE imports SET submission = ? WHERE run_id = ?",
                    [stored.submission.as_json(), stored.id],
                )


def _pair(file: ImportedRun) -> Hashable:
    """Files that differ in this are never versions of each other."""
    model, harness = next(iter(file.plan.models), ""), next(iter(file.plan.harnesses), "")
    return file.suite, model, harness.lower(), file.submission is None


def _has_same_path(stored: ImportedRun, file: ImportedRun) -> bool:
    place = file.versions[-1].place
    return bool(place) and any(version.place == place for version in stored.versions)


def _is_same_submission(stored: ImportedRun, file: ImportedRun) -> bool:
    """A submission is known by the `run` that it names, or else by the path of its file."""
    old, new = stored.submission, file.submission
    if not (old and new) or old.identity != new.identity:
        return False
    if new.run or old == new or _has_same_path(stored, file):
        return True
    return stored.label == file.label and not (stored.versions[-1].place and file.versions[-1].place)


def _is_same_run(stored: ImportedRun, ours: _Results, file: ImportedRun, theirs: _Results) -> bool:
    """A run file has no id, and its name may be as plain as results.json, so the results must tell."""
    shared = (ours.tasks & theirs.tasks).total()
    measured = (ours.measured_tasks & theirs.measured_tasks).total()
    alike = ours.efforts & theirs.efforts
    has_same_name = stored.label == file.label
    if not shared:
        return False
    if _has_same_path(stored, file):  # It may have been overwritten by another run.
        return bool(alike) or 2 * measured <= shared

    if measured:
        # One figure that every result repeats is a placeholder, and proves nothing.
        is_telling = len({effort for _, effort in alike}) > 1 or (has_same_name and measured == 1)
        if 2 * alike.total() <= measured or is_telling:
            return 2 * alike.total() > measured
    if not has_same_name:
        return False

    equal = (ours.values & theirs.values).total()
    if stored.versions[-1].place and file.versions[-1].place:
        return equal == min(len(ours.all), len(theirs.all))
    return 2 * equal >= shared  # With no path on record, it may be the same file.


_MATCH_BY: tuple[Callable[[_Result], Hashable], ...] = (
    lambda result: (result.value, result.rows.cell["repeat"]),
    lambda result: result.value,
    lambda result: (result.task, result.effort),
    lambda result: result.task,
)
"""From the surest to the loosest, so that a review stays with its result even if a task's repeats change places."""


def _match(
    ours: Sequence[_Result], cells: Sequence[CellRows]
) -> tuple[list[tuple[_Result, _Result]], list[_Result], list[_Result]]:
    """Pair each stored result with an incoming one. Also returns the incoming and the stored ones that are left."""
    matches: list[tuple[_Result, _Result]] = []
    added, absent = [_Result(rows) for rows in cells], list(ours)
    for key in _MATCH_BY:
        waiting = defaultdict[Hashable, list[_Result]](list)
        for old in reversed(absent):
            waiting[key(old)].append(old)

        unmatched: list[_Result] = []
        for new in added:
            if candidates := waiting.get(key(new)):
                matches.append((candidates.pop(), new))
            else:
                unmatched.append(new)
        taken = {old.rows.id for old, _ in matches}
        added, absent = unmatched, [old for old in absent if old.rows.id not in taken]
    return matches, added, absent
