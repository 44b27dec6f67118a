"""Writing runs to a bundle."""

import io
import json
from collections.abc import Collection
from pathlib import Path
from typing import IO

from anyio import to_thread
from pydantic import ValidationError

from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.exchange.bundle.archive import check_limits, write_archive
from pawbench_mcp.store.exchange.bundle.tables import (
    WORKERS_COLUMNS,
    Tables,
    documents_in,
    portable,
    read_tables,
)
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.references import required_blobs
from pawbench_mcp.store.suites import BUNDLE_SOURCE, JOBS_SOURCE
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.masking import Secrets

_MESSAGES = (("runs", "message"), ("cells", "error"), ("episodes", "episode"), ("grades", "grade"))
"""The columns in which our own messages may name the home folder."""


class _KeyFoundError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


async def write_bundle(store: Store, run_ids: Collection[str], path: Path, secrets: Secrets) -> None:
    """Write the runs to `path`. Raises InputError if they are too large or damaged, or if they hold a secret.

    Secrets are masked in plans and messages. A file or a task is named by its hash, so it cannot be changed.
    """
    try:
        records, digests = await _collect(store, run_ids, secrets)
    except _KeyFoundError as found:
        holders = [run_id for run_id in run_ids if await _holds_a_key(store, run_id, secrets)]
        raise InputError(
            f"No bundle was written, because the value of {found.name} is in the files or records of "
            f"{some_of(holders, 10)}. Name the other runs, or revoke that key and remove it from your settings."
        ) from None
    except DamagedBlobError as error:
        raise InputError(f"No bundle was written, because it would not be whole. {error}") from None
    except ValidationError as error:
        raise InputError(
            f"No bundle was written, because a stored record cannot be read: {describe_invalid(error)[:300]}."
        ) from None
    await to_thread.run_sync(write_archive, path, records, digests, store.blobs)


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
