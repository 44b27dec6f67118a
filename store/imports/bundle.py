"""Adding a checked bundle's runs to the store, under new ids.

Runs that the sender imported are recognised and updated by the writer, as their files would be. But a new run is not
made an `ImportedRun`, which holds finished cells that refer to nothing else. A bundle's run may be a fork, be
unfinished, or have a grade that counts and is not its last. So its rows are copied table by table, through the
writer's staging.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from anyio import to_thread

from pawbench_mcp.store.bundles import (
    CELLS_TABLES,
    HISTORY_LENGTH,
    WORKERS_COLUMNS,
    BundledRecords,
    Tables,
    portable,
)
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.database import KEEP_EXISTING, Record, Store, Transaction, json_list, rows
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.imports.known_files import file_run
from pawbench_mcp.store.imports.records import CellRows, rows_by_cell, total_usage
from pawbench_mcp.store.imports.writer import Writer
from pawbench_mcp.store.lifecycle import end_run
from pawbench_mcp.store.records import UNDER_WAY, Plan
from pawbench_mcp.store.suites import BUNDLE_SOURCE, JOBS_SOURCE, own_fields_of, write_suite
from pawbench_mcp.store.variants import write_variant
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.harness import Variant
from pawbench_mcp.tasks.model.task import Task

NOT_BUNDLED = "sender:"
"""Starts the id of a fork's origin if that was not in the bundle. The id that it had for the sender follows."""


@dataclass(frozen=True)
class Destination:
    """What the importing home decides."""

    suite_names: Mapping[str, str]
    """The name here of each of the bundle's suites."""
    taken_suites: Collection[str]
    taken_variants: Collection[str]
    sandbox: str
    """Where a regrade runs the checks, unless a task has an image of its own."""


@dataclass
class Saved:
    run_ids: dict[str, str] = field(default_factory=dict[str, str])
    """Each run's id here, by its id in the bundle. It includes the runs that were here before."""
    tables: Tables = field(default_factory=Tables)
    """The records of the new runs, as the bundle has them."""
    variants: list[Variant] = field(default_factory=list[Variant])
    """Those that the new runs used, oldest first."""
    added_variants: list[str] = field(default_factory=list[str])


async def save_bundle(
    writer: Writer, records: BundledRecords, destination: Destination, copy_blobs: Callable[[Tables], None]
) -> Saved:
    """Store the results that are new, and update those that have changed.

    `copy_blobs` puts the blobs that some of the records name in the store. It is called in a thread.
    """
    copies = await _find_copies(writer.store, records.runs)
    # A run that the sender imported may have changed since it was copied.
    wanted_ids = set(await to_thread.run_sync(records.imported_runs))
    wanted_ids |= {run["id"] for run in records.runs if run["id"] not in copies}
    tables = await to_thread.run_sync(records.tables, wanted_ids)
    await to_thread.run_sync(copy_blobs, tables)
    tasks = await to_thread.run_sync(_tasks_in, tables)
    await writer.staging.add_tasks(tasks)

    known_ids, new_trials = await _merge_known(writer, records, tables, destination.suite_names, copies)
    new_ids = [run["id"] for run in records.runs if run["id"] not in known_ids]
    if set(new_ids) != wanted_ids:
        tables = await to_thread.run_sync(records.tables, new_ids)
    if new_trials:
        await to_thread.run_sync(_keep_only, new_trials, tables)

    saved = Saved(known_ids, tables)
    await _Copier(writer, destination, saved).copy(tasks)
    writer.changes.run_ids += [saved.run_ids[run_id] for run_id in new_ids]
    writer.changes.new_cells += len(tables["cells"])
    writer.changes.new_submissions += sum(record["submission"] is not None for record in tables["imports"])
    return saved


async def _find_copies(store: Store, runs: Sequence[Record]) -> dict[str, Record]:
    """Find the runs that came from this home or have come to it before, by their id in the bundle.

    A run keeps its label and its time of creation, to the microsecond, wherever it is imported.
    """
    found = await store.rows(
        "SELECT id, suite, label, created_at FROM runs WHERE label IN (SELECT value FROM json_each(?))",
        [json_list({run["label"] for run in runs})],
    )
    stored = {(row["created_at"], row["label"]): dict(row) for row in found}
    copies: dict[str, Record] = {}
    for run in runs:
        if copy := stored.get((run["created_at"], run["label"])):
            copies[run["id"]] = copy
    return copies


async def _merge_known(
    writer: Writer,
    records: BundledRecords,
    tables: Tables,
    suite_names: Mapping[str, str],
    copies: Mapping[str, Record],
) -> tuple[dict[str, str], dict[str, list[CellRows]]]:
    """Compare each run with the store. One that the sender imported is compared and updated result by result.

    Returns the id here of each run that needs no new run, and the new trials of each job that is here in part.
    Both are keyed by the run's id in the bundle.
    """
    imports = {record["run_id"]: record for record in tables["imports"]}
    cells_by_run = defaultdict[str, list[CellRows]](list)
    for cell in await to_thread.run_sync(rows_by_cell, tables):
        cells_by_run[cell.run_id].append(cell)

    known_ids: dict[str, str] = {}
    new_trials: dict[str, list[CellRows]] = {}
    for run in records.runs:
        run_id, suite, copy = run["id"], suite_names[run["suite"]], copies.get(run["id"])
        cells = cells_by_run[run_id]
        is_file = run_id in imports
        is_job = bool(cells) and all(trial.cell["import_digest"] for trial in cells)
        is_comparable = (is_file or is_job) and await to_thread.run_sync(_are_graded, cells)

        if is_comparable and is_file:
            file = file_run(run | imports[run_id] | {"suite": suite})
            file.cells = cells
            if stored_id := await writer.files.merge(file):
                known_ids[run_id] = stored_id
        elif is_comparable:
            known = await writer.known_trials(suite, copy["suite"] if copy else suite)
            match = await to_thread.run_sync(known.match, cells)
            await writer.update_trials(match.updates)
            if not match.new:
                known_ids[run_id] = match.run_id
            elif match.run_id:
                new_trials[run_id] = match.new
        elif copy:
            known_ids[run_id] = copy["id"]
            await _note_copy(writer, records, run_id, copy["id"])
    return known_ids, new_trials


def _are_graded(cells: Sequence[CellRows]) -> bool:
    return all(rows.imported_grade and rows.cell["status"] not in UNDER_WAY for rows in cells)


async def _note_copy(writer: Writer, records: BundledRecords, run_id: str, stored_id: str) -> None:
    cell_count, their_history = await to_thread.run_sync(records.size_of, run_id)
    [[our_history]] = await writer.store.rows(HISTORY_LENGTH, [stored_id])
    writer.changes.run_ids.append(stored_id)
    writer.changes.unchanged[stored_id] += cell_count
    if their_history > our_history:
        writer.changes.more_history.append(stored_id)


def _keep_only(new_trials: Mapping[str, Sequence[CellRows]], tables: Tables) -> None:
    """Take the other cells of these runs out of the tables, and out of the runs' totals."""
    dropped = {cell["id"] for cell in tables["cells"] if cell["run_id"] in new_trials}
    for run in tables["runs"]:
        if kept := new_trials.get(run["id"]):
            dropped -= {trial.id for trial in kept}
            run.update(total_usage(kept).model_dump())

    tables["cells"] = [cell for cell in tables["cells"] if cell["id"] not in dropped]
    for table in CELLS_TABLES:
        tables[table] = [record for record in tables[table] if record["cell_id"] not in dropped]


def _tasks_in(tables: Tables) -> list[Task]:
    return [Task.model_validate_json(record["definition"]) for record in tables["tasks"]]


def _plans_in(tables: Tables) -> dict[str, Plan]:
    return {run["id"]: Plan.model_validate_json(run["plan"]) for run in tables["runs"]}


class _Copier:
    """Inserts the records of the new runs, and makes every reference to a run, a cell or a grade follow its new id."""

    def __init__(self, writer: Writer, destination: Destination, saved: Saved) -> None:
        self._store = writer.store
        self._staging = writer.staging
        self._destination = destination
        self._saved = saved
        self._tables = saved.tables
        self._origins: dict[str, tuple[str, str]] = {}
        """For each fork's run, the old and the new id of its origin."""

    async def copy(self, tasks: list[Task]) -> None:
        plans = await to_thread.run_sync(_plans_in, self._tables)
        await self._write_runs(plans, {task.hash for task in tasks if task.kind.has_own_image})
        await self._write_cells()
        await self._end_unfinished_runs()

        for plan in plans.values():
            for choice in plan.harnesses.values():
                self._saved.variants += choice.definitions
        in_definitions = await to_thread.run_sync(own_fields_of, tasks)
        await self._staging.publish(partial(self._write_names, in_definitions))

    def _new_id(self, old_id: str) -> str:
        """Give the id of a run or of a cell its run's new number."""
        run_id, dot, rest = old_id.partition(".")
        if run_id in self._saved.run_ids:
            return self._saved.run_ids[run_id] + dot + rest
        return NOT_BUNDLED + old_id.removeprefix(NOT_BUNDLED)

    async def _write_runs(self, plans: Mapping[str, Plan], tasks_with_images: set[str]) -> None:
        for run in self._tables["runs"]:
            changes = dict.fromkeys(WORKERS_COLUMNS) | {"suite": self._destination.suite_names[run["suite"]]}
            self._saved.run_ids[run["id"]] = await self._staging.add_run(run | changes)

        need_docker = {
            cell["run_id"] for cell in self._tables["cells"] if cell["task_hash"] in tasks_with_images
        }
        for old_id, bundled in plans.items():
            sandbox = "docker" if old_id in need_docker else self._destination.sandbox
            plan = portable(bundled).model_copy(update={"from_bundle": True, "sandbox": sandbox})
            for name in ("chosen_from", "fills_gaps_of", "control"):
                if other_run := getattr(plan, name):
                    plan = plan.model_copy(update={name: self._new_id(other_run)})
            if plan.fork:
                old, new = plan.fork.cell_id, self._new_id(plan.fork.cell_id)
                self._origins[old_id] = old, new
                fork = plan.fork.model_copy(update={"cell_id": new})
                plan = plan.model_copy(update={"fork": fork, "slice": plan.slice.replace(old, new)})
            async with short_transaction(self._store) as transaction:
                await transaction.execute(
                    "UPDATE runs SET plan = ? WHERE id = ?",
                    [plan.model_dump_json(exclude_defaults=True), self._new_id(old_id)],
                )

        imports = [record | {"run_id": self._new_id(record["run_id"])} for record in self._tables["imports"]]
        await self._staging.add_rows("imports", imports)
        notes = [
            note | {"number": None, "run_id": self._new_id(note["run_id"])} for note in self._tables["notes"]
        ]
        await self._staging.add_rows("notes", notes)

    async def _write_cells(self) -> None:
        cells, configurations = await to_thread.run_sync(self._new_cells)
        await self._staging.add_rows("configurations", configurations, KEEP_EXISTING)
        await self._staging.add_rows("cells", cells)
        for table in CELLS_TABLES:
            records = await to_thread.run_sync(self._new_records, table)
            if table == "grades":
                await self._staging.add_grades(records, {cell["grade_number"] for cell in cells})
            else:
                await self._staging.add_rows(table, records)

    def _new_cells(self) -> tuple[list[Record], list[Record]]:
        """Make the rows of the cells, and of their configurations."""
        texts = {record["id"]: record["configuration"] for record in self._tables["configurations"]}
        configurations: dict[tuple[str, str], Record] = {}
        cells: list[Record] = []
        for cell in self._tables["cells"]:
            changes = {"number": None, "id": self._new_id(cell["id"]), "run_id": self._new_id(cell["run_id"])}
            if old_id := cell["configuration_id"]:
                key = cell["run_id"], old_id
                if key not in configurations:
                    configurations[key] = self._new_configuration(cell["run_id"], texts[old_id])
                changes["configuration_id"] = configurations[key]["id"]
            cells.append(cell | changes)
        return cells, list(configurations.values())

    def _new_configuration(self, run_id: str, text: str) -> Record:
        """A configuration's id is the hash of its content, which changes if it names a fork's origin."""
        configuration = Configuration.model_validate_json(text)
        if origin := self._origins.get(run_id):
            configuration = configuration.model_copy(update={"fork": configuration.fork.replace(*origin)})
        return configuration.as_record()

    def _new_records(self, table: str) -> list[Record]:
        """Make the rows of one of the `CELLS_TABLES`."""
        records: list[Record] = []
        for record in self._tables[table]:
            changes: Record = {"cell_id": self._new_id(record["cell_id"])}
            origin = self._origins.get(record["cell_id"].partition(".")[0])
            if table == "episodes" and origin:
                changes["episode"] = _with_origin(record["episode"], *origin)
            if table == "reviews":
                changes["number"] = None
            records.append(record | changes)
        return records

    async def _end_unfinished_runs(self) -> None:
        """Cancel what the sender had yet to run, so that the worker of a regrade finds no cell waiting."""
        unfinished = {
            run["id"] for run in self._tables["runs"] if run["status"] in (*UNDER_WAY, "interrupted")
        }
        unfinished |= {cell["run_id"] for cell in self._tables["cells"] if cell["status"] in UNDER_WAY}
        for old_id in unfinished:
            async with short_transaction(self._store) as transaction:
                await end_run(
                    transaction, self._new_id(old_id), "cancelled", "It was exported before it ended."
                )

    async def _write_names(self, in_definitions: Mapping[str, str], transaction: Transaction) -> None:
        """Add the suites and the variants whose names are free."""
        stored = await rows(transaction, "SELECT name FROM suites")
        taken = {*self._destination.taken_suites, *(row[0] for row in stored)}
        members = sorted(self._tables["suite_tasks"], key=lambda member: member["position"])
        for suite in self._tables["suites"]:
            name = self._destination.suite_names[suite["name"]]
            if name not in taken:
                # Any other source could pass for that of a bundled suite, whose scripts may run with no sandbox.
                source = JOBS_SOURCE if suite["source"] == JOBS_SOURCE else BUNDLE_SOURCE
                own_fields = {
                    member["hash"]: member["own_fields"] or in_definitions[member["hash"]]
                    for member in members
                    if member["suite"] == suite["name"]
                }
                await write_suite(
                    transaction, suite | {"name": name, "source": source}, list(own_fields), own_fields
                )

        stored = await rows(transaction, "SELECT name FROM variants")
        taken = {*self._destination.taken_variants, *(row[0] for row in stored)}
        for variant in self._saved.variants:
            if variant.name not in taken:
                await write_variant(transaction, variant)
                if variant.name not in self._saved.added_variants:
                    self._saved.added_variants.append(variant.name)


def _with_origin(text: str, old_id: str, new_id: str) -> str:
    episode = Episode.model_validate_json(text)
    changes = {
        "fork": episode.fork.model_copy(update={"origin": new_id}) if episode.fork else None,
        "warnings": tuple(warning.replace(old_id, new_id) for warning in episode.warnings),
    }
    return episode.model_copy(update=changes).model_dump_json(exclude_defaults=True)
