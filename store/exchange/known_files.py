"""Recognising a run file or a submission that was imported before, and bringing its run up to date."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from anyio import to_thread
from pydantic import ValidationError

from pawbench_mcp.store.database import Record, Store
from pawbench_mcp.store.exchange.cell_rows import CellRows, load_cell_rows
from pawbench_mcp.store.exchange.changes import Changes, Updated
from pawbench_mcp.store.exchange.foreign import stated_time
from pawbench_mcp.store.exchange.staging import Staging
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.store.exchange.updates import CellUpdate, update_cells
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.records import Plan
from pawbench_mcp.tasks.model.files import FileVersion, is_older
from pawbench_mcp.tasks.model.task import Task


@dataclass
class ResultFile:
    """A run file or a submission, whether it is stored or is being imported."""

    run_id: str
    """Its id here or in a bundle. It is empty for a file that has just been read."""
    suite: str
    label: str
    model: str
    harness: str
    created_at: float
    versions: tuple[FileVersion, ...]
    """Oldest first."""
    submission: Submission | None

    @property
    def pair(self) -> tuple[str, str, str, bool]:
        """Files that differ in this are never versions of each other."""
        return self.suite, self.model, self.harness.lower(), self.submission is None

    def was_at(self, other: "ResultFile") -> bool:
        place = other.versions[-1].place
        return bool(place) and any(version.place == place for version in self.versions)


def result_file(run: Record) -> ResultFile:
    """Describe a run from its row, joined with its row in `imports`."""
    try:
        plan = Plan.model_validate_json(run["plan"])
        submission = Submission.model_validate_json(run["submission"]) if run["submission"] else None
    except ValidationError:  # A damaged run is still known by its digest.
        plan, submission = Plan(), None

    stated_at = stated_time(submission.updated) if submission else None
    as_imported = FileVersion(digest=run["digest"], modified_at=run["created_at"], stated_at=stated_at)
    return ResultFile(
        run_id=run["id"],
        suite=run["suite"],
        label=run["label"],
        model=next(iter(plan.models), ""),
        harness=next(iter(plan.harnesses), ""),
        created_at=run["created_at"],
        versions=plan.imported_from or (as_imported,),
        submission=submission,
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
    """The files that the store has, including those of the import that is going on. The caller holds the staging."""

    def __init__(self, store: Store, staging: Staging, changes: Changes) -> None:
        self._store = store
        self._staging = staging
        self._changes = changes
        self._by_pair = defaultdict[Hashable, list[ResultFile]](list)
        self._by_digest: dict[str, ResultFile] = {}
        self._by_creation: dict[tuple[float, str], ResultFile] = {}
        self._results: dict[str, _Results] = {}

    async def load(self) -> None:
        found = await self._store.rows("SELECT * FROM runs JOIN imports ON run_id = id ORDER BY number")
        for file in await to_thread.run_sync(lambda: [result_file(dict(row)) for row in found]):
            self.add(file)
            self._by_creation[file.created_at, file.label] = file

    def add(self, file: ResultFile) -> None:
        self._by_pair[file.pair].append(file)
        self._by_digest |= {version.digest: file for version in file.versions}

    def namesake_of(self, file: ResultFile) -> str:
        """Return the latest run of the same pair and label, or ""."""
        named = [stored.run_id for stored in self._by_pair[file.pair] if stored.label == file.label]
        return named[-1] if named else ""

    async def merge(self, file: ResultFile, cells: Sequence[CellRows], tasks: Sequence[Task] = ()) -> str:
        """Bring the file's run up to date, and return its id. Returns "" if the file is of a new run.

        `tasks` are those of the cells, unless the store has them.
        """
        stored = self._by_creation.get((file.created_at, file.label))
        for version in reversed(file.versions):
            stored = stored or self._by_digest.get(version.digest)
        stored = stored or await self._find_changed(file, cells)
        if not stored:
            return ""

        self._changes.run_ids.append(stored.run_id)
        is_from_bundle = bool(file.run_id)  # Such a run may hold more than its file does.
        if file.submission or stored.submission:
            await self._merge_submission(stored, file)
        elif file.versions[-1].digest == stored.versions[-1].digest and not is_from_bundle:
            self._changes.unchanged[stored.run_id] += len(cells)
        else:
            await self._staging.add_tasks(tasks)
            await self._merge_cells(stored, file, cells)
        return stored.run_id

    async def _find_changed(self, file: ResultFile, cells: Sequence[CellRows]) -> ResultFile | None:
        """Find the run of which this is a version that the store has not seen."""
        newest_first = self._by_pair[file.pair][::-1]
        candidates = sorted(newest_first, key=lambda stored: not stored.was_at(file))
        if file.submission or not candidates:
            return next((stored for stored in candidates if _is_same_submission(stored, file)), None)

        theirs = await to_thread.run_sync(_Results, cells)
        for stored in candidates:
            ours = await self._results_of(stored)
            if await to_thread.run_sync(_is_same_run, stored, ours, file, theirs):
                return stored
        return None

    async def _results_of(self, stored: ResultFile) -> _Results:
        if stored.run_id not in self._results:
            cells = await load_cell_rows(self._store, [stored.run_id])
            self._results[stored.run_id] = await to_thread.run_sync(_Results, cells)
        return self._results[stored.run_id]

    async def _merge_submission(self, stored: ResultFile, file: ResultFile) -> None:
        old, new = stored.submission, file.submission
        if not (old and new) or old == new:
            self._changes.unchanged[stored.run_id] += 1
        elif is_older(file.versions, stored.versions):
            self._changes.newer_here.append(stored.run_id)
        else:
            stored.submission = new
            await self._record_version(stored, file)
            self._changes.updated.append(Updated(stored.run_id, old.overall, new.overall))

    async def _merge_cells(self, stored: ResultFile, file: ResultFile, cells: Sequence[CellRows]) -> None:
        changes, run_id = self._changes, stored.run_id
        ours = await self._results_of(stored)
        matches, added, absent = await to_thread.run_sync(_match, ours.all, cells)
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
            changes.updated += await update_cells(self._store, updates)
            changes.absent += [result.rows.id for result in absent]

        if added:
            await self._staging.add_cells(run_id, await to_thread.run_sync(_numbered, added, ours.tasks))
            changes.new_cells += len(added)
            changes.extended[run_id] += len(added)
        if added or updates:
            del self._results[run_id]
            if not is_stale:
                # This comes last, so that an import that was cut short is finished by the next.
                await self._record_version(stored, file)

    async def _record_version(self, stored: ResultFile, file: ResultFile) -> None:
        earlier = dict.fromkeys((*stored.versions, *file.versions[:-1]))
        stored.versions = (*earlier, file.versions[-1])
        self._by_digest |= {version.digest: stored for version in stored.versions}
        versions = json.dumps([version.model_dump(exclude_defaults=True) for version in stored.versions])
        async with short_transaction(self._store) as transaction:
            await transaction.execute(
                "UPDATE runs SET plan = json_set(plan, '$.imported_from', json(?)), ended_at = ? WHERE id = ?",
                [versions, time.time(), stored.run_id],
            )
            if stored.submission:
                await transaction.execute(
                    "UPDATE imports SET submission = ? WHERE run_id = ?",
                    [stored.submission.as_json(), stored.run_id],
                )


def _is_same_submission(stored: ResultFile, file: ResultFile) -> bool:
    """A submission is known by the `run` that it names, or else by the path of its file."""
    old, new = stored.submission, file.submission
    if not (old and new) or old.identity != new.identity:
        return False
    if new.run or old == new or stored.was_at(file):
        return True
    return stored.label == file.label and not (stored.versions[-1].place and file.versions[-1].place)


def _is_same_run(stored: ResultFile, ours: _Results, file: ResultFile, theirs: _Results) -> bool:
    """A run file has no id, and its name may be as plain as results.json, so the results must tell."""
    shared = (ours.tasks & theirs.tasks).total()
    measured = (ours.measured_tasks & theirs.measured_tasks).total()
    alike = ours.efforts & theirs.efforts
    has_same_name = stored.label == file.label
    if not shared:
        return False
    if stored.was_at(file):  # It may have been overwritten by another run.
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


def _numbered(added: Sequence[_Result], stored: Counter[str]) -> list[CellRows]:
    """Number each new cell after those that its task has."""
    repeats = stored.copy()
    cells: list[CellRows] = []
    for result in added:
        repeats[result.task] += 1
        repeat = repeats[result.task]
        numbers = {"id": f".{result.task}.{repeat}", "repeat": repeat, "configuration_id": None}
        cells.append(replace(result.rows, cell=result.rows.cell | numbers))
    return cells
