"""A file that sets disk space aside. Deleting rows needs space too, so this is what lets a full disk be emptied."""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from pawbench_mcp.tasks.common.limits import MEGABYTE

MIN_BYTES = MEGABYTE // 4
MAX_BYTES = 8 * MEGABYTE
"""Twice what SQLite lets its log grow to. The log must be copied into the database before it can be used again."""

_LEFT_FREE_BYTES = MEGABYTE


class Reserve:
    """Its methods do blocking I/O. They never raise, since the store works without a reserve."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._file = database.with_suffix(".reserve")

    def fill(self) -> None:
        """Grow the reserve in step with the database, as far as the disk has room."""
        with suppress(OSError):
            self._file.touch()
            size = self._file.stat().st_size
            wanted = min(MIN_BYTES + self._database.stat().st_size, MAX_BYTES)
            room = shutil.disk_usage(self._file).free - _LEFT_FREE_BYTES
            with self._file.open("r+b") as file:
                file.seek(size)
                # Zeros would take no space on a file system that compresses.
                file.write(os.urandom(max(0, min(wanted - size, room))))

    def release(self, size: int = MAX_BYTES) -> None:
        with suppress(OSError):
            os.truncate(self._file, max(0, self._file.stat().st_size - size))


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
