"""The SQLite file: opening it, migrating it, and reading and writing it."""

import errno
import json
import os
import shutil
import sqlite3
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import aiosqlite
import anyio
from anyio import to_thread

from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
BUSY_SECONDS = 30

Row = sqlite3.Row
Transaction = aiosqlite.Connection
Parameters = Sequence[object] | Mapping[str, object]
Record = dict[str, Any]
"""A row's values by column."""

KEEP_EXISTING = "ON CONFLICT DO NOTHING"

OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""

_FILE_NAME = "pawbench.db"
_ROWS_IN_A_STATEMENT = 500
"""A statement may have 32,766 parameters."""
_OPENING_BYTES = 64 * 1024
"""Even reading needs space, for the index of SQLite's log."""

_MIN_RESERVE_BYTES = MEGABYTE // 4
_MAX_RESERVE_BYTES = 8 * MEGABYTE
"""Twice what SQLite lets its log grow to. The log must be copied into the database before it can be used again."""
_LEFT_FREE_BYTES = MEGABYTE

# A temporary view takes the place of the table of its name, so that no query can forget to leave hidden runs out.
_WITHOUT_HIDDEN_RUNS = """
    CREATE TEMP VIEW runs AS SELECT * FROM main.runs WHERE NOT is_hidden;
    CREATE TEMP VIEW cells AS
        SELECT * FROM main.cells WHERE run_id NOT IN (SELECT id FROM main.runs WHERE is_hidden);
    CREATE TEMP VIEW imports AS
        SELECT * FROM main.imports WHERE run_id NOT IN (SELECT id FROM main.runs WHERE is_hidden);
"""


class Reserve:
    """A file that sets disk space aside. Deleting rows needs space too, so this is what lets a full disk be emptied.

    Its methods do blocking I/O. They never raise, since the store works without a reserve.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._file = database.with_suffix(".reserve")

    def fill(self) -> None:
        """Grow the reserve in step with the database, as far as the disk has room."""
        with suppress(OSError):
            self._file.touch()
            size = self._file.stat().st_size
            wanted = min(_MIN_RESERVE_BYTES + self._database.stat().st_size, _MAX_RESERVE_BYTES)
            room = shutil.disk_usage(self._file).free - _LEFT_FREE_BYTES
            with self._file.open("r+b") as file:
                file.seek(size)
                # Zeros would take no space on a file system that compresses.
                file.write(os.urandom(max(0, min(wanted - size, room))))

    def release(self, size: int = _MAX_RESERVE_BYTES) -> None:
        with suppress(OSError):
            os.truncate(self._file, max(0, self._file.stat().st_size - size))


class Store:
    """Reads have a connection of their own, so they never wait for a write."""

    def __init__(self, reader: aiosqlite.Connection, writer: aiosqlite.Connection, blobs: BlobFolder) -> None:
        self.blobs = blobs
        self.home = blobs.root.parent
        self.reserve = Reserve(self.home / _FILE_NAME)
        self._reader = reader
        self._writer = writer
        self._writing = anyio.Lock()

    async def rows(self, query: str, parameters: Parameters = ()) -> list[Row]:
        """Run a query that sees no hidden run. To include those, name `main.runs`, `main.cells` or `main.imports`."""
        return await rows(self._reader, query, parameters)

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Open a write transaction. Once it has begun, it is shielded from cancellation.

        Every worker's heartbeat waits until it ends, so a large change must be split, as in `hidden_runs.py`.
        """
        return self._begin("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractAsyncContextManager[Transaction]:
        """Open a transaction whose queries all see the store at one moment. Other processes can write meanwhile."""
        return self._begin("BEGIN DEFERRED")

    async def execute(self, statement: str, parameters: Parameters = ()) -> list[Row]:
        """Run one writing statement in its own transaction, and return its rows."""
        async with self.transaction() as transaction:
            return await rows(transaction, statement, parameters)

    async def checkpoint(self) -> None:
        """Copy SQLite's log into the database if there is room, so that the next write reuses the log's space."""
        async with self._writing:
            try:
                await rows(self._writer, "PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.OperationalError as error:
                if not is_disk_full(error):
                    raise

    @asynccontextmanager
    async def _begin(self, statement: str) -> AsyncGenerator[Transaction]:
        async with self._writing:
            with anyio.CancelScope(shield=True):
                await self._writer.execute(statement)
                try:
                    yield self._writer
                    await self._writer.commit()
                except BaseException:
                    await self._writer.rollback()
                    raise


async def rows(connection: aiosqlite.Connection, query: str, parameters: Parameters = ()) -> list[Row]:
    return list(await connection.execute_fetchall(query, parameters))


async def insert_rows(
    transaction: Transaction, table: str, records: Sequence[Record], on_conflict: str = ""
) -> None:
    """Insert records that all have the same columns. The names of those become a part of the SQL.

    Each statement inserts many rows. With one for each, the write lock would be held while Python's threads take turns.
    """
    for start in range(0, len(records), _ROWS_IN_A_STATEMENT):
        batch = records[start : start + _ROWS_IN_A_STATEMENT]
        columns = list(batch[0])
        placeholders = ", ".join([f"({', '.join('?' * len(columns))})"] * len(batch))
        await transaction.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES {placeholders} {on_conflict}",
            [record[column] for record in batch for column in columns],
        )


def json_list(values: Iterable[object]) -> str:
    """Make one parameter of many values, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps(list(values))


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@asynccontextmanager
async def open_store(home: Path) -> AsyncGenerator[Store]:
    """Raises InputError if the home folder cannot hold a store, or holds one that this release cannot read."""
    _require_sqlite()
    file = home / _FILE_NAME
    async with AsyncExitStack() as connections:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            store = await _open_even_if_full(file, connections)
        except (OSError, sqlite3.DatabaseError) as error:
            fix = "The disk is full. Free some space" if is_disk_full(error) else "Fix that"
            raise InputError(
                f"The store {file} cannot be opened: {error}. {fix}, or set PAWBENCH_HOME to another folder."
            ) from error
        await to_thread.run_sync(store.reserve.fill)
        yield store


def _require_sqlite() -> None:
    needs = ""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needs = f"SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later"
    else:
        with closing(sqlite3.connect(":memory:")) as connection:
            try:
                connection.execute("SELECT json('1')")
            except sqlite3.OperationalError:  # Before 3.38, they had to be chosen when SQLite was built.
                needs = "SQLite's JSON functions"
    if needs:
        raise InputError(
            f"pawbench-mcp needs {needs}, which this Python lacks: it has SQLite {sqlite3.sqlite_version}. Install "
            "pawbench-mcp under a Python that brings its own, such as one from `uv python install` or conda-forge."
        )


async def _open_even_if_full(file: Path, connections: AsyncExitStack) -> Store:
    try:
        return await _open(file, connections)
    except (OSError, sqlite3.OperationalError) as error:
        if not is_disk_full(error):
            raise
    await connections.aclose()
    Reserve(file).release(_OPENING_BYTES)
    return await _open(file, connections)


async def _open(file: Path, connections: AsyncExitStack) -> Store:
    writer = await _connect(file, connections)
    await _migrate(writer, file)
    reader = await _connect(file, connections)
    await reader.executescript(_WITHOUT_HIDDEN_RUNS)
    return Store(reader, writer, BlobFolder(file.parent / "blobs"))


async def _connect(file: Path, connections: AsyncExitStack) -> aiosqlite.Connection:
    connection = await aiosqlite.connect(file, timeout=BUSY_SECONDS, isolation_level=None)
    connections.push_async_callback(_close, connection)
    connection.row_factory = Row
    await connection.executescript("PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")
    return connection


async def _close(connection: aiosqlite.Connection) -> None:
    with anyio.CancelScope(shield=True):
        await connection.close()


async def _migrate(connection: aiosqlite.Connection, file: Path) -> None:
    async def version() -> int:
        return (await rows(connection, "PRAGMA user_version"))[0][0]

    if await version() > len(MIGRATIONS):
        raise InputError(f"{file} was written by a newer release. Upgrade pawbench-mcp to open it.")
    if await version() == len(MIGRATIONS):
        return

    from filelock import AsyncFileLock  # Slow to import, and seldom needed.

    # A change of journal mode fails at once if the file is busy, so processes take turns.
    async with AsyncFileLock(file.with_suffix(".lock")):
        if await version() == 0:  # This lets the file shrink. It can be chosen only while the file is empty.
            await connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        await rows(connection, "PRAGMA journal_mode = WAL")
        for done in range(await version(), len(MIGRATIONS)):
            script = MIGRATIONS[done].read_text()
            await connection.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {done + 1}; COMMIT"
            )
