"""The record, in the cache folder, of what is in use and when each thing was last used.

Every home folder that shares the cache shares this record. It rests on file locks, which end with their process.

    uses/gate        Locked in shared mode during each install or build, and exclusively while space is freed.
    uses/held/TOKEN  Locked by a live process. It lists the keys that the process uses.
    uses/last/KEY    Its time of modification is the key's last use.

A key is a toolkit's key, or an image's id.
"""

import fcntl
import logging
import os
import platform
import secrets
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.locks import POLL_SECONDS

MADE_FOR_LABEL = "pawbench.cache"
"""On an image or a volume: the cache folder of the process that made it."""
RECORDED_IN_LABEL = "pawbench.uses"
"""On a container: the machine and the cache folder that record what it uses. A container inherits the other label."""

GATE_SECONDS = 3
"""How long freeing waits for the gate. Looking up an image or an installation that exists takes less."""

_WAITING = "Waiting while `pawbench-mcp cache` frees space"

logger = logging.getLogger(__name__)


def made_for(cache: Path) -> dict[str, str]:
    return {MADE_FOR_LABEL: os.path.realpath(cache)}


def recorded_in(cache: Path) -> dict[str, str]:
    return {RECORDED_IN_LABEL: f"{platform.node()}:{os.path.realpath(cache)}"}


class CachePins:
    """Pins toolkits and images, so that they are not freed until this object is collected or its process ends.

    A cache that cannot be written to does not stop a run, since one in Docker may need nothing from it.
    """

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "uses"
        self._keys: list[str] = []
        self._descriptor: int | None = None

    @asynccontextmanager
    async def preparing(self, progress: Callable[[str], None]) -> AsyncGenerator[None]:
        """Keep anything from being freed during the block, in which things are found or made, and then pinned."""
        with ExitStack() as stack:
            try:
                gate = stack.enter_context(_opened(self._folder / "gate", create=True))
                if not _try_lock(gate, fcntl.LOCK_SH):
                    logger.info(_WAITING)
                    while not _try_lock(gate, fcntl.LOCK_SH):
                        progress(_WAITING)
                        await anyio.sleep(POLL_SECONDS)
                    logger.info("The cache can be used again")
            except OSError as error:
                logger.warning("The cache cannot record what is in use: %s", error)
            yield

    def pin(self, key: str) -> None:
        if key in self._keys:
            return
        self._keys.append(key)
        try:
            os.write(self._descriptor or self._create_list(), f"{key}\n".encode())
            _stamp(self._folder, [key])
        except OSError as error:
            logger.warning("The cache cannot record that %s is in use: %s", key, error)

    def _create_list(self) -> int:
        file = self._folder / "held" / secrets.token_hex(8)
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)
        weakref.finalize(self, _release, file, descriptor, self._keys)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._descriptor = descriptor
        return descriptor


class Uses:
    """Reads the record. Its methods do blocking I/O."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder = cache / "uses"

    def held_keys(self) -> set[str]:
        keys: set[str] = set()
        for file in self._folder.glob("held/*"):
            with suppress(FileNotFoundError):
                if _is_locked(file):
                    keys.update(file.read_text().splitlines())
        return keys

    def last_use(self, key: str) -> float | None:
        try:
            return (self._folder / "last" / key).stat().st_mtime
        except FileNotFoundError:
            return None

    def forget(self, key: str) -> None:
        (self._folder / "last" / key).unlink(missing_ok=True)

    def is_installing(self) -> bool:
        """Whether an install or a build holds its lock. Release 0.1.0 takes these locks too, but not the gate."""
        return any(map(_is_locked, [*self._cache.glob("receipts/*.lock"), *self._cache.glob("locks/*")]))

    @contextmanager
    def paused(self) -> Generator[None]:
        """Keep anything from coming into use during the block. Raises InputError during an install or a build."""
        busy = InputError(
            "An install or a build is under way, so nothing was removed. Try again when it has ended."
        )
        deadline = time.monotonic() + GATE_SECONDS
        with _opened(self._folder / "gate", create=True) as gate:
            while not _try_lock(gate, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise busy
                time.sleep(POLL_SECONDS)
            if self.is_installing():
                raise busy

            for file in self._folder.glob("held/*"):
                if not _is_locked(file):  # Its process was killed.
                    file.unlink(missing_ok=True)
            yield


@contextmanager
def _opened(file: Path, *, create: bool = False) -> Generator[int]:
    """Open a file in order to lock it. Closing it ends the lock."""
    if create:
        file.parent.mkdir(parents=True, exist_ok=True)
    # NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(file: Path) -> bool:
    try:
        with _opened(file) as descriptor:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _release(file: Path, descriptor: int, keys: list[str]) -> None:
    with suppress(OSError):
        file.unlink()
        _stamp(file.parents[1], keys)
    os.close(descriptor)


def _stamp(folder: Path, keys: Iterable[str]) -> None:
    (folder / "last").mkdir(exist_ok=True)
    for key in keys:
        (folder / "last" / key).touch()
