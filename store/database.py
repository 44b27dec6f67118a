"""The SQLite file: opening it, migrating it, and the two ways to use it."""

import sqlite3
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
import anyio

from ..tasks.common.errors import InputError
from .blobs import BlobFolder

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
BUSY_SECONDS = 30

Row = sqlite3.Row
Transaction = aiosqlite.Connection
Parameters = Sequence[object] | Mapping[str, object]


class Store:
    """Reads have a connection of their own, so they never wait for a write."""

    def __init__(self, reader: aiosqlite.Connection, writer: aiosqlite.Connection, blobs: BlobFolder) -> None:
        self.blobs = blobs
        self._reader = reader
        self._writer = writer
        self._writing = anyio.Lock()

    async def rows(self, query: str, parameters: Parameters = ()) -> list[Row]:
        return await rows(self._reader, query, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncGenerator[Transaction]:
        """Open a write transaction. Once it has begun, it is shielded from cancellation."""
        async with self._writing:
            with anyio.CancelScope(shield=True):
                await self._writer.execute("BEGIN IMMEDIATE")
                try:
                    yield self._writer
                    await self._writer.commit()
                except BaseException:
                    await self._writer.rollback()
                    raise

    async def execute(self, statement: str, parameters: Parameters = ()) -> list[Row]:
        """Run one writing statement in its own transaction, and return its rows."""
        async with self.transaction() as transaction:
            return await rows(transaction, statement, parameters)


async def rows(connection: aiosqlite.Connection, query: str, parameters: Parameters = ()) -> list[Row]:
    return list(await connection.execute_fetchall(query, parameters))


@asynccontextmanager
async def open_store(home: Path) -> AsyncGenerator[Store]:
    """Raises InputError if the home folder cannot hold a store, or holds one that this release cannot read."""
    file = home / "pawbench.db"
    connections: list[aiosqlite.Connection] = []
    try:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            for _ in ("reader", "writer"):
                connections.append(await _connect(file))
            await _migrate(connections[1], file)
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(
                f"The store {file} cannot be opened: {error}. Fix that, or set PAWBENCH_HOME to another folder."
            ) from error
        yield Store(connections[0], connections[1], BlobFolder(home / "blobs"))
    finally:
        with anyio.CancelScope(shield=True):
            for connection in connections:
                await connection.close()


async def _connect(file: Path) -> aiosqlite.Connection:
    connection = await aiosqlite.connect(file, timeout=BUSY_SECONDS, isolation_level=None)
    connection.row_factory = Row
    await connection.execute("PRAGMA foreign_keys = ON")
    return connection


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
        await rows(connection, "PRAGMA journal_mode = WAL")
        for done in range(await version(), len(MIGRATIONS)):
            script = MIGRATIONS[done].read_text()
            await connection.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {done + 1}; COMMIT"
            )
