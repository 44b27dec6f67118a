"""File locks that let one process at a time install a toolkit or build an image, and that report any wait."""

import logging
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from filelock import BaseFileLock

POLL_SECONDS = 0.1

logger = logging.getLogger(__name__)


@contextmanager
def file_lock(path: Path, waiting_message: str, progress: Callable[[str], None]) -> Generator[None]:
    """Hold the lock at `path`. While someone else holds it, block and report `waiting_message`."""
    lock = _new_lock(path)
    for _ in _failed_attempts(lock, waiting_message, progress):
        time.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


@asynccontextmanager
async def async_file_lock(
    path: Path, waiting_message: str, progress: Callable[[str], None]
) -> AsyncGenerator[None]:
    """Do what `file_lock` does, without blocking the event loop."""
    lock = _new_lock(path)
    for _ in _failed_attempts(lock, waiting_message, progress):
        await anyio.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _new_lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock  # Slow to import, and seldom needed.

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


def _failed_attempts(
    lock: "BaseFileLock", waiting_message: str, progress: Callable[[str], None]
) -> Iterator[None]:
    """Try to take the lock until that succeeds, and yield after each failure so that the caller can sleep."""
    if _try_acquire(lock):
        return

    logger.info("%s (lock: %s)", waiting_message, lock.lock_file)
    started = time.monotonic()
    last_report = ""
    while not _try_acquire(lock):
        # The message changes every ten seconds, which also restores it if other work has replaced it.
        waited = int(time.monotonic() - started) // 10 * 10
        report = f"{waiting_message} ({waited} s so far)" if waited else waiting_message
        if report != last_report:
            progress(report)
            last_report = report
        yield
    logger.info("Got the lock %s after %.1f s", lock.lock_file, time.monotonic() - started)


def _try_acquire(lock: "BaseFileLock") -> bool:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    return True
