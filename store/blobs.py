"""Content-addressed files: each distinct content is kept once, named by its SHA-256."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.failure import SandboxError

logger = logging.getLogger(__name__)


class DamagedBlobError(SandboxError, FileNotFoundError):
    """The store no longer has the content with this hash: its file is missing, or its bytes have changed."""


class BlobFolder:
    """Every read checks the content against its hash. A large file is hashed again only after it has changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._verified: dict[str, tuple[int, ...]] = {}

    def put(self, content: IO[bytes]) -> str:
        """Store a seekable stream, and repair its blob if that is damaged. Returns its hash.

        A blob is whole and on disk before its name appears.
        """
        digest = _sha256(content)
        path = self.path(digest)
        try:
            with path.open("rb") as stored:
                if self._is_intact(digest, stored):
                    os.utime(path)  # The new time keeps `sweep` away until a row refers to the blob.
                    self._remember(digest, stored)
                    return digest
            logger.warning("Repairing the damaged blob %s", path)
        except FileNotFoundError:
            pass

        content.seek(0)
        _write_whole(content, path)
        return digest

    def open(self, digest: str) -> IO[bytes]:
        """Open a blob for reading. Raises DamagedBlobError if it is missing or has changed."""
        try:
            stored = self.path(digest).open("rb")
        except FileNotFoundError:
            raise self._damaged(digest, "is missing") from None

        if not self._is_intact(digest, stored):
            stored.close()
            raise self._damaged(digest, "has changed since it was stored")
        return stored

    def path(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def size(self, digest: str) -> int:
        """Raises DamagedBlobError if the blob is missing."""
        try:
            return self.path(digest).stat().st_size
        except FileNotFoundError:
            raise self._damaged(digest, "is missing") from None

    def sweep(self, is_garbage: Callable[[str, float], bool]) -> int:
        """Delete files by their name and the time that they were last put, and return the bytes freed."""
        freed = 0
        for path in self.root.glob("*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if is_garbage(path.name, status.st_mtime):
                    path.unlink()
                    freed += status.st_size
        return freed

    def _is_intact(self, digest: str, stored: IO[bytes]) -> bool:
        if digest in self._verified and self._verified[digest] == _version(stored):
            return True
        if _sha256(stored) != digest:
            return False
        stored.seek(0)
        self._remember(digest, stored)
        return True

    def _remember(self, digest: str, stored: IO[bytes]) -> None:
        """Record that a large file is intact. Small ones are cheap to hash, and too many to keep a list of."""
        if os.fstat(stored.fileno()).st_size > MEGABYTE:
            self._verified[digest] = _version(stored)

    def _damaged(self, digest: str, how: str) -> DamagedBlobError:
        return DamagedBlobError(
            f"The stored file {self.path(digest)} {how}. Restore it from a backup, or store its content again: "
            "add_suite does that for a task's files, and running a cell again replaces its results."
        )


def _version(file: IO[bytes]) -> tuple[int, ...]:
    """Return a value that changes whenever the file is written to or replaced."""
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sha256(content: IO[bytes]) -> str:
    hasher = hashlib.sha256()
    while chunk := content.read(MEGABYTE):
        hasher.update(chunk)
    return hasher.hexdigest()


def _write_whole(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
