"""Choosing the runs that go into a bundle, and writing them to it."""

import io
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

from anyio import to_thread
from pydantic import ValidationError

from pawbench_mcp.server.analysis.selection import Selection, select_runs
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange.bundle.archive import check_limits, write_archive
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.bundles import WORKERS_COLUMNS, Tables, documents_in, portable, read_tables
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.records import UNDER_WAY, Plan, Run
from pawbench_mcp.store.references import required_blobs
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.store.suites import BUNDLE_SOURCE, JOBS_SOURCE
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.masking import Secrets

CONTENT_NOTE = (
    "A bundle holds the suite's tasks with their checks and solutions, so share it only with people who may see "
    "those. import_results reads it."
)

_MESSAGES = (
    ("runs", "message"),
    ("cells", "error"),
    ("episodes", "episode"),
    ("grades", "grade"),
    ("notes", "text"),
)
"""The columns in which messages may name the home folder."""


class _KeyFoundError(Exception):
    """Its message is the name of the secret."""


async def choose_runs(
    context: ServerContext, run_ids: Sequence[str], suite: str
) -> tuple[list[Run], list[str]]:
    """Return the named runs, or else all of a suite's that can be bundled, and notes. Raises InputError."""
    scopes = await select_runs(context, Selection(suite, tuple(run_ids)))
    suites = [scope.suite for scope in scopes]
    if run_ids:
        candidates = [run for scope in scopes for run in scope.runs.values()]
    else:  # This includes forks and other runs that a leaderboard leaves out.
        candidates = [run for run in await load_runs(context.store) if run.suite in suites]

    runs: list[Run] = []
    notes: list[str] = []
    for run in candidates:
        obstacle = _obstacle(run)
        if obstacle and run_ids:
            raise InputError(obstacle)
        if obstacle:
            notes.append(f"Left out: {obstacle}")
        else:
            runs.append(run)
    if not runs:
        raise InputError(" ".join([f"{some_of(suites)} has no results to export.", *notes[:5]]))

    chosen = {run.id for run in runs}
    forks: list[str] = []
    for run in runs:
        if run.plan.fork and run.plan.fork.cell_id.partition(".")[0] not in chosen:
            forks.append(run.id)
    if forks:
        notes.append(f"These are forks of cells whose runs are not in the bundle: {some_of(forks, 10)}.")
    return runs, notes


async def write_bundle(store: Store, run_ids: Collection[str], path: Path, secrets: Secrets) -> None:
    """Write the runs to `path`. Raises InputError if they are too large or damaged, or if they hold a secret.

    Secrets are masked in plans and messages. A file or a task is named by its hash, so it cannot be changed.
    """
    try:
        records, digests = await _collect(store, run_ids, secrets)
    except _KeyFoundError as found:
        holders = [run_id for run_id in run_ids if await _holds_a_key(store, run_id, secrets)]
        raise InputError(
            f"No bundle was written, because the value of {found} is in the files or records of "
            f"{some_of(holders, 10)}. Name the other runs, or revoke that key and remove it from your settings."
        ) from None
    except DamagedBlobError as error:
        raise InputError(f"No bundle was written, because it would not be whole. {error}") from None
    except ValidationError as error:
        raise InputError(
            f"No bundle was written, because a stored record cannot be read: {describe_invalid(error)[:300]}."
        ) from None
    await to_thread.run_sync(write_archive, path, records, digests, store.blobs)


def _obstacle(run: Run) -> str:
    """Say why a run cannot be bundled, or return ""."""
    if not run.is_readable:
        return f"{run.id} cannot be used. {run.message}"
    if run.status in UNDER_WAY:
        return f"{run.id} is under way. Wait for it with get_run, or stop it with cancel_run."
    return ""


async def _holds_a_key(store: Store, run_id: str, secrets: Secrets) -> bool:
    try:
        await _collect(store, [run_id], secrets)
    except _KeyFoundError:
        return True
    return False


async def _collect(store: Store, run_ids: Collection[str], secrets: Secrets) -> tuple[bytes, set[str]]:
    """Return the bundle's records and the hashes of its blobs."""
    async with store.snapshot() as transaction:
        tables = await read_tables(transaction, run_ids)
    return await to_thread.run_sync(_prepare, tables, store, secrets)


def _prepare(tables: Tables, store: Store, secrets: Secrets) -> tuple[bytes, set[str]]:
    blobs = store.blobs
    _remove_local_details(tables, store.home, secrets)
    records = json.dumps(tables, separators=(",", ":")).encode()
    digests = required_blobs(documents_in(tables), blobs)

    size = len(records) + sum(blobs.size(digest) for digest in digests)
    try:
        check_limits(len(digests) + 2, size + MEGABYTE, len(records))
    except InputError as error:
        raise InputError(f"No bundle was written, because it could not be imported. {error}") from None

    _look_for_keys(io.BytesIO(records), secrets)
    for digest in digests:
        with blobs.open(digest) as blob:
            _look_for_keys(blob, secrets)
    return records, digests


def _remove_local_details(tables: Tables, home: Path, secrets: Secrets) -> None:
    for run in tables["runs"]:
        plan = secrets.mask_model(portable(Plan.model_validate_json(run["plan"])))
        run["plan"] = plan.model_dump_json(exclude_defaults=True)
        run.update(dict.fromkeys(WORKERS_COLUMNS))
    for suite in tables["suites"]:
        if suite["source"] != JOBS_SOURCE:
            suite["source"] = BUNDLE_SOURCE
    for table, column in _MESSAGES:
        for record in tables[table]:
            if record[column]:
                record[column] = secrets.mask_text(record[column]).replace(f"{home}/", "$PAWBENCH_HOME/")


def _look_for_keys(content: IO[bytes], secrets: Secrets) -> None:
    if names := secrets.names_in(content):
        raise _KeyFoundError(min(names))
