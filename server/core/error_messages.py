"""Which exceptions are the user's to act on, and in what words. Tools, commands and the worker share this."""

import errno
import sqlite3
from typing import cast

from ...sandbox.runtime.errors import CellError
from ...tasks.common.errors import InputError

DISK_FULL = (
    "The disk is full. Nothing that was stored is harmed. Free some room, as with delete_run, and try again; "
    "resume_run goes on with a run that stopped."
)


def explain(error: BaseException) -> str:
    """The cause and the fix. Empty if the error is a fault of ours."""
    if isinstance(error, BaseExceptionGroup):
        return explain(cast(BaseExceptionGroup[BaseException], error).exceptions[0])
    if isinstance(error, InputError | CellError):
        return str(error)

    if isinstance(error, sqlite3.OperationalError):
        is_full = getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
        return (
            DISK_FULL if is_full else f"The store could not be used: {error}. Check the home folder's disk."
        )

    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DISK_FULL
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return ""
