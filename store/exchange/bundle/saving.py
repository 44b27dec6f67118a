"""Adding a checked bundle's runs to the store, under new ids."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from anyio import to_thread

from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.database import KEEP_EXISTING, Record, Store, Transaction, rows
from pawbench_mcp.store.exchange.bundle.merging import Merger, find_copies, imported_runs
from pawbench_mcp.store.exchange.bundle.reading import Bundle
from pawbench_mcp.store.exchange.bundle.tables import (
    CELLS_TABLES,
    WORKERS_COLUMNS,
    Tables,
    documents_in,
    portable,
)
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.store.exchange.staging import Staging, open_staging
from pawbench_mcp.store.hidden_runs import short_transaction
from pawbench_mcp.store.lifecycle import end_run
from pawbench_mcp.store.records import UNDER_WAY, Plan
from pawbench_mcp.store.references import required_blobs
from pawbench_mcp.store.suites import BUNDLE_SOURCE, JOBS_SOURCE, own_fields_of, write_suite
from pawbench_mcp.store.variants import write_variant
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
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
    added_variants: list[str] = field(default_factory=list[str])
    changes: Changes = field(default_factory=Changes)


async def save_bundle(store: Store, bundle: Bundle, destination: Destination) -> Saved:
    """Store the results that are new, and update those that have changed. Raises InputError if the disk has no room."""
    changes = Changes()
    async with open_staging(store) as staging:
        copies = await find_copies(store, bundle)
        imported_ids = await to_thread.run_sync(imported_runs, bundle)
        wanted_ids = {run["id"] for run in bundle.runs if run["id"] not in copies}.union(imported_ids)
        wanted = await to_thread.run_sync(bundle.tables, wanted_ids)
        await to_thread.run_sync(_copy_blobs, bundle, wanted, store)
        tasks = await to_thread.run_sync(
            lambda: [Task.model_validate_json(record["definition"]) for record in wanted["tasks"]]
        )
        await staging.add_tasks(tasks)

        known = await Merger(store, staging, bundle, changes).merge(wanted, destination.suite_names, copies)
        new_ids = [run["id"] for run in bundle.runs if run["id"] not in known.runs]
        tables = wanted if wanted_ids == set(new_ids) else await to_thread.run_sync(bundle.tables, new_ids)
        await to_thread.run_sync(known.remove_cells, tables)

        saved = Saved(known.runs, tables, changes=changes)
        await _Writer(store, staging, destination, saved).write(tasks)

    changes.run_ids += [saved.run_ids[run_id] for run_id in new_ids]
    changes.new_cells += len(tables["cells"])
    changes.new_submissions += sum(record["submission"] is not None for record in tables["imports"])
    return saved


def plans_in(tables: Tables) -> dict[str, Plan]:
    return {run["id"]: Plan.model_validate_json(run["plan"]) for run in tables["runs"]}


def variants_in(tables: Tables) -> list[Variant]:
    """List the variants that the runs used, oldest first."""
    variants: list[Variant] = []
    for plan in plans_in(tables).values():
        for choice in plan.harnesses.values():
            variants += choice.definitions
    return variants


def _copy_blobs(bundle: Bundle, tables: Tables, store: Store) -> None:
    digests = required_blobs(documents_in(tables), bundle.archive)
    needed = sum(bundle.archive.sizes[digest] for digest in digests if not store.blobs.path(digest).exists())
    free = shutil.disk_usage(store.home).free
    if needed > free:
        raise InputError(
            f"It needs {needed // MEGABYTE} MB in the home folder, whose disk has {free // MEGABYTE} MB free."
        )
    bundle.archive.copy_blobs(digests, store.blobs)


class _Writer:
    """Inserts the records of the new runs, and makes every reference to a run, a cell or a grade follow its new id."""

    def __init__(self, store: Store, staging: Staging, destination: Destination, saved: Saved) -> None:
        self._store = store
        self._staging = staging
        self._destination = destination
        self._saved = saved
        self._tables = saved.tables
        self._origins: dict[str, tuple[str, str]] = {}
        """For each fork's run, the old and the new id of its origin."""

    async def write(self, tasks: list[Task]) -> None:
        await self._write_runs({task.hash for task in tasks if task.kind.has_own_image})
        await self._write_cells()
        await self._write_cells_records()
        await self._end_unfinished_runs()
        variants = await to_thread.run_sync(variants_in, self._tables)
        in_definitions = await to_thread.run_sync(own_fields_of, tasks)
        await self._staging.publish(partial(self._write_names, variants, in_definitions))

    def _new_id(self, old_id: str) -> str:
        """Give the id of a run or of a cell its run's new number."""
        run_id, dot, rest = old_id.partition(".")
        if run_id in self._saved.run_ids:
            return self._saved.run_ids[run_id] + dot + rest
        return NOT_BUNDLED + old_id.removeprefix(NOT_BUNDLED)

    async def _write_names(
        self, variants: list[Variant], in_definitions: Mapping[str, str], transaction: Transaction
    ) -> None:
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
        for variant in variants:
            if variant.name not in taken:
                await write_variant(transaction, variant)
                if variant.name not in self._saved.added_variants:
                    self._saved.added_variants.append(variant.name)

    async def _write_runs(self, tasks_with_images: set[str]) -> None:
        for run in self._tables["runs"]:
            changes = dict.fromkeys(WORKERS_COLUMNS) | {"suite": self._destination.suite_names[run["suite"]]}
            self._saved.run_ids[run["id"]] = await self._staging.add_run(run | changes)

        need_docker = {
            cell["run_id"] for cell in self._tables["cells"] if cell["task_hash"] in tasks_with_images
        }
        for old_id, bundled in (await to_thread.run_sync(plans_in, self._tables)).items():
            sandbox = "docker" if old_id in need_docker else self._destination.sandbox
            plan = portable(bundled).model_copy(update={"from_bundle": True, "sandbox": sandbox})
            if plan.chosen_from:
                plan = plan.model_copy(update={"chosen_from": self._new_id(plan.chosen_from)})
            if plan.fork:
                old, new = self._origins[old_id] = plan.fork.cell_id, self._new_id(plan.fork.cell_id)
                fork = plan.fork.model_copy(update={"cell_id": new})
                plan = plan.model_copy(update={"fork": fork, "slice": plan.slice.replace(old, new)})
            async with short_transaction(self._store) as transaction:
                await transaction.execute(
                    "UPDATE runs SET plan = ? WHERE id = ?",
                    [plan.model_dump_json(exclude_defaults=True), self._new_id(old_id)],
                )

        imports = [record | {"run_id": self._new_id(record["run_id"])} for record in self._tables["imports"]]
        await self._staging.add_rows("imports", imports)

    async def _write_cells(self) -> None:
        cells, configurations = await to_thread.run_sync(self._new_cells)
        await self._staging.add_rows("configurations", configurations, KEEP_EXISTING)
        await self._staging.add_rows("cells", cells)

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

    async def _write_cells_records(self) -> None:
        for table in CELLS_TABLES:
            records = await to_thread.run_sync(self._new_records, table)
            if table == "grades":
                await self._staging.add_grades(
                    records, {cell["grade_number"] for cell in self._tables["cells"]}
                )
            else:
                await self._staging.add_rows(table, records)

    def _new_records(self, table: str) -> list[Record]:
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


def _with_origin(text: str, old_id: str, new_id: str) -> str:
    episode = Episode.model_validate_json(text)
    changes = {
        "fork": episode.fork.model_copy(update={"origin": new_id}) if episode.fork else None,
        "warnings": tuple(warning.replace(old_id, new_id) for warning in episode.warnings),
    }
    return episode.model_copy(update=changes).model_dump_json(exclude_defaults=True)
