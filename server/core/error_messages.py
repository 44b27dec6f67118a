"""Which exceptions are the user's to act on, and in what words. Tools, commands and the worker share this."""

import sqlite3
from collections.abc import Generator
from contextlib import contextmanager
from typing import cast

from pawbench_mcp.store.database import is_disk_full
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.failure import CellError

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

    if is_disk_full(error):
        return DISK_FULL
    if isinstance(error, sqlite3.OperationalError):
        return f"The store could not be used: {error}. Check the home folder's disk."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return ""


@contextmanager
def naming_default_suite(asked: str, used: str) -> Generator[None]:
    """If the caller named no suite, say in an InputError from the block which one was used."""
    try:
        yield
    except InputError as error:
        if asked.strip():
            raise
        raise InputError(f"{error} That is in the default suite, {used}. For another, give suite.") from None
