"""Adding a checked bundle's runs to the store, under new ids."""

import json
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from anyio import to_thread

from ....sandbox.episode.records import Episode
from ....sandbox.harnesses.variants import Variant
from ....tasks.common.errors import InputError
from ....tasks.common.limits import MEGABYTE
from ....tasks.model import Task
from ...configurations import Configuration
from ...database import Store, Transaction, rows
from ...lifecycle import end_run
from ...records import UNDER_WAY, Plan
from ...references import required_blobs
from ...suites import save_tasks
from .reading import Bundle
from .tables import BUNDLED_ROWS, WORKERS_COLUMNS, Record, Tables, documents_in, insert_statement, portable

NOT_BUNDLED = "sender:"
"""Starts the id of a fork's origin if that was not in the bundle. The id that it had for the sender follows."""

_HISTORY_LENGTH = """SELECT (SELECT count(*) FROM grades JOIN cells ON cells.id = cell_id WHERE run_id = ?1)
    + (SELECT count(*) FROM reviews JOIN cells ON cells.id = cell_id WHERE run_id = ?1)"""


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


async def find_known_runs(store: Store, bundle: Bundle) -> dict[str, str]:
    """Return the id here of each run that the store has already, by its id in the bundle."""
    async with store.transaction() as transaction:
        return await _known_runs(transaction, bundle)


async def has_more_history(store: Store, bundle: Bundle, bundled_id: str, run_id: str) -> bool:
    """Tell whether the bundle has more grades and reviews of a run than the store has."""
    [[here]] = await store.rows(_HISTORY_LENGTH, [run_id])
    [there] = await to_thread.run_sync(
        lambda: bundle.database.execute(_HISTORY_LENGTH, [bundled_id]).fetchone()
    )
    return there > here


async def save_bundle(store: Store, bundle: Bundle, destination: Destination) -> Saved:
    """Store the runs that are new, in one transaction. Raises InputError if the disk has no room for them."""
    known = await find_known_runs(store, bundle)
    await to_thread.run_sync(_copy_blobs, bundle, _new_ids(bundle, known), store)

    async with store.transaction() as transaction:
        known = await _known_runs(transaction, bundle)  # Another import may have finished meanwhile.
        saved = Saved(known, await to_thread.run_sync(bundle.tables, _new_ids(bundle, known)))
        await _Writer(transaction, destination, saved).write()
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


def _new_ids(bundle: Bundle, known: Collection[str]) -> list[str]:
    return [run["id"] for run in bundle.runs if run["id"] not in known]


async def _known_runs(transaction: Transaction, bundle: Bundle) -> dict[str, str]:
    """A run keeps its label and its time of creation, to the microsecond, wherever it is imported.

    Results that both homes imported from the same file or trial are known by their digest.
    """

    def digests_of(run_id: str) -> str:
        found = bundle.database.execute(
            "SELECT digest FROM imports WHERE run_id = ?1 UNION SELECT import_digest FROM cells WHERE run_id = ?1",
            [run_id],
        )
        return json.dumps([row[0] for row in found])

    known: dict[str, str] = {}
    for run in bundle.runs:
        found = await rows(
            transaction,
            """SELECT id FROM runs WHERE created_at = ?1 AND label = ?2
               UNION ALL SELECT run_id FROM imports WHERE digest IN (SELECT value FROM json_each(?3))
               UNION ALL SELECT run_id FROM cells WHERE import_digest IN (SELECT value FROM json_each(?3))""",
            [run["created_at"], run["label"], await to_thread.run_sync(digests_of, run["id"])],
        )
        if found:
            known[run["id"]] = found[0][0]
    return known


def _copy_blobs(bundle: Bundle, run_ids: list[str], store: Store) -> None:
    digests = required_blobs(documents_in(bundle.tables(run_ids)), bundle.archive)
    needed = sum(bundle.archive.sizes[digest] for digest in digests if not store.blobs.path(digest).exists())
    free = shutil.disk_usage(store.blobs.root.parent).free
    if needed > free:
        raise InputError(
            f"It needs {needed // MEGABYTE} MB in the home folder, whose disk has {free // MEGABYTE} MB free."
        )
    bundle.archive.copy_blobs(digests, store.blobs)


class _Writer:
    """Inserts the records of the new runs, and makes every reference to a run, a cell or a grade follow its new id."""

    def __init__(self, transaction: Transaction, destination: Destination, saved: Saved) -> None:
        self._transaction = transaction
        self._destination = destination
        self._saved = saved
        self._tables = saved.tables
        self._plans: dict[str, Plan] = {}
        self._origins: dict[str, tuple[str, str]] = {}
        """For each fork's run, the old and the new id of its origin."""

    async def write(self) -> None:
        self._plans = await to_thread.run_sync(plans_in, self._tables)
        tasks = await to_thread.run_sync(
            lambda: [Task.model_validate_json(record["definition"]) for record in self._tables["tasks"]]
        )
        await save_tasks(self._transaction, tasks)
        await self._write_suites()
        await self._write_variants()
        await self._write_runs({task.hash for task in tasks if task.kind.has_own_image})
        await self._write_cells()
        await self._write_cells_records()
        await self._end_unfinished_runs()

    async def _insert(self, table: str, record: Record) -> int:
        """Insert a record as a new row, and return that row's number."""
        values = dict(record)
        if table != "progress_steps":  # There, `number` is a step's place in its trace.
            values.pop("number", None)
        [[number]] = await rows(
            self._transaction, f"{insert_statement(table, values)} RETURNING rowid", values
        )
        return number

    def _new_id(self, old_id: str) -> str:
        """Give the id of a run or of a cell its run's new number."""
        run_id, dot, rest = old_id.partition(".")
        if run_id in self._saved.run_ids:
            return self._saved.run_ids[run_id] + dot + rest
        return NOT_BUNDLED + old_id.removeprefix(NOT_BUNDLED)

    async def _write_suites(self) -> None:
        for suite in self._tables["suites"]:
            name = self._destination.suite_names[suite["name"]]
            is_stored = await rows(self._transaction, "SELECT 1 FROM suites WHERE name = ?", [name])
            if is_stored or name in self._destination.taken_suites:
                continue
            await self._insert("suites", suite | {"name": name})
            for member in self._tables["suite_tasks"]:
                if member["suite"] == suite["name"]:
                    await self._insert("suite_tasks", member | {"suite": name})

    async def _write_variants(self) -> None:
        stored = await rows(self._transaction, "SELECT name FROM variants")
        taken = {*self._destination.taken_variants, *(row[0] for row in stored)}
        for variant in await to_thread.run_sync(variants_in, self._tables):
            if variant.name in taken:
                continue
            await self._transaction.execute(
                "INSERT OR REPLACE INTO variants (name, version, definition) VALUES (?, ?, ?)",
                [variant.name, variant.version, variant.model_dump_json(exclude_defaults=True)],
            )
            if variant.name not in self._saved.added_variants:
                self._saved.added_variants.append(variant.name)

    async def _write_runs(self, tasks_with_images: set[str]) -> None:
        for run in self._tables["runs"]:
            suite = self._destination.suite_names[run["suite"]]
            number = await self._insert(
                "runs", run | dict.fromkeys(("id", *WORKERS_COLUMNS)) | {"suite": suite}
            )
            self._saved.run_ids[run["id"]] = f"run-{number}"
            await self._transaction.execute(
                "UPDATE runs SET id = 'run-' || number WHERE number = ?", [number]
            )

        need_docker = {
            cell["run_id"] for cell in self._tables["cells"] if cell["task_hash"] in tasks_with_images
        }
        for old_id, bundled in self._plans.items():
            sandbox = "docker" if old_id in need_docker else self._destination.sandbox
            plan = portable(bundled).model_copy(update={"from_bundle": True, "sandbox": sandbox})
            if plan.fork:
                old, new = self._origins[old_id] = plan.fork.cell_id, self._new_id(plan.fork.cell_id)
                fork = plan.fork.model_copy(update={"cell_id": new})
                plan = plan.model_copy(update={"fork": fork, "slice": plan.slice.replace(old, new)})
            await self._transaction.execute(
                "UPDATE runs SET plan = ? WHERE id = ?",
                [plan.model_dump_json(exclude_defaults=True), self._new_id(old_id)],
            )

        for record in self._tables["imports"]:
            await self._insert("imports", record | {"run_id": self._new_id(record["run_id"])})

    async def _write_cells(self) -> None:
        configurations = {record["id"]: record["configuration"] for record in self._tables["configurations"]}
        new_configuration_ids: dict[tuple[str, str], str] = {}
        for cell in self._tables["cells"]:
            changes: Record = {"id": self._new_id(cell["id"]), "run_id": self._new_id(cell["run_id"])}
            if old_id := cell["configuration_id"]:
                key = cell["run_id"], old_id
                if key not in new_configuration_ids:
                    new_configuration_ids[key] = await self._write_configuration(
                        cell["run_id"], configurations[old_id]
                    )
                changes["configuration_id"] = new_configuration_ids[key]
            await self._insert("cells", cell | changes)

    async def _write_configuration(self, run_id: str, text: str) -> str:
        """Store a configuration under the hash of its content, which changes if it names a fork's origin."""
        configuration = Configuration.model_validate_json(text)
        if origin := self._origins.get(run_id):
            configuration = configuration.model_copy(update={"fork": configuration.fork.replace(*origin)})
        await self._transaction.execute(
            "INSERT OR IGNORE INTO configurations VALUES (?, ?)", [configuration.id, configuration.as_json()]
        )
        return configuration.id

    async def _write_cells_records(self) -> None:
        """Write the rows of every table that belongs to cells."""
        counting = {cell["grade_number"] for cell in self._tables["cells"]}
        for table in BUNDLED_ROWS:
            for record in self._tables[table]:
                if "cell_id" not in record:
                    break
                changes = {"cell_id": self._new_id(record["cell_id"])}
                origin = self._origins.get(record["cell_id"].partition(".")[0])
                if origin and table == "episodes":
                    changes["episode"] = _with_origin(record["episode"], *origin)

                number = await self._insert(table, record | changes)
                if table == "grades" and record["number"] in counting:
                    await self._transaction.execute(
                        "UPDATE cells SET grade_number = ? WHERE id = ?", [number, changes["cell_id"]]
                    )

    async def _end_unfinished_runs(self) -> None:
        """Cancel what the sender had yet to run, so that the worker of a regrade finds no cell waiting."""
        unfinished = {
            run["id"] for run in self._tables["runs"] if run["status"] in (*UNDER_WAY, "interrupted")
        }
        unfinished |= {cell["run_id"] for cell in self._tables["cells"] if cell["status"] in UNDER_WAY}
        for old_id in unfinished:
            await end_run(
                self._transaction, self._new_id(old_id), "cancelled", "It was exported before it ended."
            )


def _with_origin(text: str, old_id: str, new_id: str) -> str:
    episode = Episode.model_validate_json(text)
    changes = {
        "fork": episode.fork.model_copy(update={"origin": new_id}) if episode.fork else None,
        "warnings": tuple(warning.replace(old_id, new_id) for warning in episode.warnings),
    }
    return episode.model_copy(update=changes).model_dump_json(exclude_defaults=True)
