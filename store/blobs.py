"""Content-addressed files: each distinct content is kept once, named by its SHA-256."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO


class BlobFolder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, content: IO[bytes]) -> str:
        """Store a seekable stream. A blob is whole and on disk before its name appears."""
        hasher = hashlib.sha256()
        while chunk := content.read(1 << 20):
            hasher.update(chunk)
        path = self.path(hasher.hexdigest())

        try:
            os.utime(path)  # Already there. The new time keeps `sweep` away until a row refers to it.
        except FileNotFoundError:
            content.seek(0)
            _write_whole(content, path)
        return hasher.hexdigest()

    def open(self, digest: str) -> IO[bytes]:
        return self.path(digest).open("rb")

    def path(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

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
