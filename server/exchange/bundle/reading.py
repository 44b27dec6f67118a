"""Reading a bundle for an import: checking all of it, choosing its names here, and saying what this home kept.

Nothing is stored until every check has passed, and nothing here runs a bundle's code.
"""

import json
import re
import shutil
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.suites import find_suite, name_for_import, suite_names
from pawbench_mcp.server.exchange.bundle.archive import Archive, open_archive
from pawbench_mcp.store.bundles import BundledRecords, Tables, damaged, documents_in
from pawbench_mcp.store.database import Record, Store
from pawbench_mcp.store.imports.bundle import Destination, Saved
from pawbench_mcp.store.records import Plan, RunStatus
from pawbench_mcp.store.references import required_blobs
from pawbench_mcp.store.suites import SUITE_NAME
from pawbench_mcp.store.variants import load_variant
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, some_of
from pawbench_mcp.tasks.common.json_values import mapping
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.container import Plugin, fingerprint_of
from pawbench_mcp.tasks.model.files import Tree, folders_above
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.harness import STOCK_VARIANTS, plain_variant_name
from pawbench_mcp.tasks.model.task import Problem, Task

_MAX_PATH_LENGTH = 20_000
_RUN_ID = re.compile(r"run-[0-9]{1,15}")


@contextmanager
def open_bundle(path: Path) -> Generator[tuple[Archive, BundledRecords]]:
    """Open and check a bundle. Raises InputError at its first fault. Does blocking I/O."""
    with open_archive(path) as archive, closing(BundledRecords()) as records:
        try:
            records.load(mapping(json.loads(archive.records())))
            _check(archive, records)
        except ValidationError as error:
            fault = f"a {error.title} in it cannot be read ({describe_invalid(error)[:300]})"
            raise InputError(f"{damaged(fault)} If a newer release wrote it, upgrade pawbench-mcp.") from None
        except (sqlite3.Error, ValueError, RecursionError) as error:
            raise damaged(f"its records cannot be read ({str(error)[:200]})") from None
        archive.verify_blobs()
        yield archive, records


def copy_blobs(archive: Archive, store: Store, tables: Tables) -> None:
    """Store the blobs that these records name. Raises InputError if the disk has no room. Does blocking I/O."""
    digests = required_blobs(documents_in(tables), archive)
    needed = sum(archive.sizes[digest] for digest in digests if not store.blobs.path(digest).exists())
    free = shutil.disk_usage(store.home).free
    if needed > free:
        raise InputError(
            f"It needs {needed // MEGABYTE} MB in the home folder, whose disk has {free // MEGABYTE} MB free."
        )
    archive.copy_blobs(digests, store.blobs)


async def choose_destination(
    context: ServerContext, records: BundledRecords, given_suite: str
) -> tuple[Destination, list[str]]:
    """Decide what the bundle's suites are called here, and where regrades run. Also returns notes on those names."""
    stated = list(dict.fromkeys(run["suite"] for run in records.runs))
    if given_suite and len(stated) > 1:
        raise InputError(
            f"It has the suites {some_of(stated)}, so they cannot get one name. Leave out suite."
        )

    names: dict[str, str] = {}
    notes: list[str] = []
    for name in stated:
        names[name], notes_on_name = await name_for_import(context, name, given_suite)
        notes += notes_on_name

    destination = Destination(
        suite_names=names,
        taken_suites=await suite_names(context),
        taken_variants=[*STOCK_VARIANTS, *map(plain_variant_name, context.settings.variants)],
        sandbox=await _sandbox_for_regrades(context),
    )
    return destination, notes


async def notes_on_saved(context: ServerContext, saved: Saved, destination: Destination) -> list[str]:
    """Say which of this home's suites and variants were kept, and which runs have other ids here."""
    notes = await _suite_notes(context, saved, destination) + await _variant_notes(context, saved)
    renumbered: list[str] = []
    for run in saved.tables["runs"]:
        if saved.run_ids[run["id"]] != run["id"]:
            renumbered.append(f"{run['id']} is {saved.run_ids[run['id']]}")
    if renumbered:
        notes.append(f"The sender's runs have other ids here: {some_of(renumbered, 20)}.")
    return notes


async def _sandbox_for_regrades(context: ServerContext) -> str:
    """The sender's choice is never used, since it may be to run checks with no isolation."""
    if context.settings.sandbox != "auto":
        return context.settings.sandbox
    try:
        return (await choose_sandboxes(context)).name
    except InputError:  # Results can be read with no sandbox. A regrade will then say how to get this one.
        return "docker"


async def _suite_notes(context: ServerContext, saved: Saved, destination: Destination) -> list[str]:
    notes: list[str] = []
    for suite in saved.tables["suites"]:
        name = destination.suite_names[suite["name"]]
        if name not in destination.taken_suites:
            continue
        own_tasks = {task.hash for task in (await find_suite(context, name)).tasks}
        bundled = {row["hash"] for row in saved.tables["suite_tasks"] if row["suite"] == suite["name"]}
        if differing := len(bundled - own_tasks):
            notes.append(
                f"Your suite {name} was kept. It lacks {differing} of the bundle's tasks, or has other versions of "
                "them. To rank the bundle's runs on their own tasks, name them in run_ids."
            )
    return notes


async def _variant_notes(context: ServerContext, saved: Saved) -> list[str]:
    kept: set[str] = set()
    for variant in saved.variants:
        if variant.is_stock or variant.name in saved.added_variants:
            continue
        own = await load_variant(context.store, variant.name)
        if own != variant:
            kept.add(variant.name)

    notes: list[str] = []
    if saved.added_variants:
        notes.append(
            f"These variants were added, and run only if you name them: {some_of(saved.added_variants)}."
        )
    if kept:
        notes.append(f"Your own variants were kept, though the bundle's may differ: {some_of(sorted(kept))}.")
    return notes


def _check(archive: Archive, records: BundledRecords) -> None:
    if not records.runs:
        raise damaged("it has no runs")
    for run in records.runs:
        _check_run(run)

    tables = records.tables([run["id"] for run in records.runs])
    task_ids = {record["hash"]: _checked_task(record).id for record in tables["tasks"]}
    records.check_cells()
    _check_references(tables, task_ids)
    for suite in tables["suites"]:
        TypeAdapter(list[Problem]).validate_json(suite["problems"])
    for digest in required_blobs(documents_in(tables), archive, _check_paths):
        archive.require(digest)


def _check_run(run: Record) -> None:
    is_named_well = _RUN_ID.fullmatch(run["id"] or "") and SUITE_NAME.fullmatch(run["suite"])
    if not is_named_well or run["status"] not in get_args(RunStatus):
        raise damaged(f"the id, the suite or the status of the run {str(run['id'])[:50]!a} is not valid")

    for choice in Plan.model_validate_json(run["plan"]).harnesses.values():
        for variant in choice.definitions:
            # LiteLLM also takes an endpoint as a parameter, to which it would send the importer's key.
            if forbidden := variant.parameters.keys() - set(SHAPING_PARAMETERS):
                raise damaged(f"a variant sets {min(forbidden)[:50]!a}, which no variant may set")


def _checked_task(record: Record) -> Task:
    """A task is found by its hash, and a plug-in is allowed by its fingerprint, so neither is taken on trust."""
    task = Task.model_validate_json(record["definition"])
    if task.hash != record["hash"]:
        raise damaged(f"the task {task.id[:100]!a} does not have the hash that is given for it")
    if task.plugin and task.plugin.fingerprint != _fingerprint(task.plugin):
        raise damaged(
            f"the plug-in of the task {task.id[:100]!a} does not have the fingerprint that is given for it"
        )
    return task


def _fingerprint(plugin: Plugin) -> str:
    """Compute the fingerprint as `add_suite` does, from all of the plug-in's files but the task's own."""
    if not re.fullmatch(r"tasks/(?!\.\.?$)[^/]+", plugin.task_folder):
        return "none, since its task has no folder of its own"
    own_folder = f"{plugin.task_folder}/"
    return fingerprint_of(
        {path: entry for path, entry in plugin.files.items() if not path.startswith(own_folder)}
    )


def _check_references(tables: Tables, task_ids: dict[str, str]) -> None:
    """Check that each cell agrees with its run, task, configuration and grades, and that its scores are in range."""
    cell_of_grade: dict[int, str] = {}
    for grade in tables["grades"]:
        cell_of_grade[grade["number"]] = grade["cell_id"]
        if Grade.model_validate_json(grade["grade"]).task_hash not in task_ids:
            raise damaged(f"a grade of {grade['cell_id'][:100]!a} is for a task that it lacks")

    configurations = {None, *(configuration["id"] for configuration in tables["configurations"])}
    for cell in tables["cells"]:
        checks = (
            cell["id"].startswith(f"{cell['run_id']}."),
            cell["task"] == task_ids.get(cell["task_hash"]),
            cell["configuration_id"] in configurations,
            cell["grade_number"] is None or cell_of_grade.get(cell["grade_number"]) == cell["id"],
            all(0 <= (cell[part] or 0) <= 1 + 1e-9 for part in ("score", "automated", "judge", "override")),
        )
        if not all(checks):
            raise damaged(
                f"the cell {cell['id'][:100]!a} does not agree with its run, its task or its grades"
            )


def _check_paths(tree: Tree) -> None:
    """Some trees are written to a folder on this machine, such as a plug-in's files."""
    for path in tree:
        if path.startswith("/") or "\0" in path or ".." in path.split("/"):
            raise damaged(f"the path {path[:100]!a} leaves its folder")
        if len(path) > _MAX_PATH_LENGTH:
            raise damaged(f"the path {path[:100]!a} is longer than any file's")
    for folder in folders_above(tree):
        if folder in tree and tree[folder].kind == "link":
            raise damaged(f"a path goes through a link, {folder[:100]!a}")
