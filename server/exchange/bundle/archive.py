"""A bundle's file: a zip archive of a manifest, the records, and each blob under its hash.

No member is ever unpacked to a path that the archive gives.
"""

import hashlib
import io
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pawbench_mcp.store.bundles import damaged
from pawbench_mcp.store.database import MIGRATIONS
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import mapping
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.files import Blobs

FORMAT = "pawbench-mcp bundle"
VERSION = 1

MAX_UNPACKED_BYTES = 8192 * MEGABYTE
MAX_DOCUMENT_BYTES = 256 * MEGABYTE
"""For what is parsed in memory: the records, a trace, or a list of files."""
MAX_MEMBERS = 500_000
MAX_RATIO = 100
"""How many times its own size a bundle may unpack to, once that is more than `SMALL_BYTES`."""
SMALL_BYTES = 32 * MEGABYTE

_MAX_READ_BYTES = 80 * MEGABYTE
_MANIFEST = "manifest.json"
_RECORDS = "records.json"
_BLOB = re.compile(r"blobs/([0-9a-f]{64})")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)

_SMALLER = "Export fewer runs in each bundle."


def is_bundle(path: Path) -> bool:
    """Tell whether a file is meant to be a bundle, whether or not it is whole. Does blocking I/O."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".bundle" or file.read(2) == b"PK"


class _LimitedFile(io.BufferedReader):
    """`zipfile` reads the whole list of members at once, before their number can be checked."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_READ_BYTES:
            raise InputError(f"Its list of files is too long. A bundle may have {MAX_MEMBERS}. {_SMALLER}")
        return super().read(size)


class Archive:
    """An open bundle whose sizes and manifest have been checked. Its blobs can be read, as from any `Blobs`."""

    def __init__(self, archive: zipfile.ZipFile, packed_bytes: int) -> None:
        self._zip = archive
        members = archive.infolist()
        if _MANIFEST not in archive.namelist():
            raise InputError(
                f"It is a zip archive with no {_MANIFEST}, so it is not a bundle. If it holds other results, unpack it."
            )
        _check_sizes(members, packed_bytes)
        _check_compression(members)
        self._records_hash = self._read_manifest()
        self.sizes = _blob_sizes(members)
        """Each blob's size, by its hash."""

    def records(self) -> bytes:
        content = b"".join(self._chunks(_RECORDS))
        if hashlib.sha256(content).hexdigest() != self._records_hash:
            raise damaged(f"{_RECORDS} does not have the hash that the manifest gives")
        return content

    def put(self, content: IO[bytes]) -> str:
        raise io.UnsupportedOperation("A bundle is only read.")

    def open(self, digest: str) -> IO[bytes]:
        """Read a trace or a list of files into memory."""
        if self.require(digest) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"It has a trace or a list of files of over {MAX_DOCUMENT_BYTES // MEGABYTE} MB."
            )
        return io.BytesIO(b"".join(self._chunks(f"blobs/{digest}")))

    def require(self, digest: str) -> int:
        """Return a blob's size. Raises InputError if it is missing."""
        if digest not in self.sizes:
            raise damaged(f"the file {digest[:64]!a} is missing")
        return self.sizes[digest]

    def verify_blobs(self) -> None:
        for digest in self.sizes:
            hasher = hashlib.sha256()
            for chunk in self._chunks(f"blobs/{digest}"):
                hasher.update(chunk)
            if hasher.hexdigest() != digest:
                raise damaged(f"the content of blobs/{digest} does not have that hash")

    def copy_blobs(self, digests: Collection[str], blobs: Blobs) -> None:
        for digest in digests:
            with self._zip.open(f"blobs/{digest}") as content:
                if blobs.put(content) != digest:
                    raise damaged("it changed while it was being read")

    def _read_manifest(self) -> object:
        """Check the format, and return the hash of the records."""
        try:
            manifest = mapping(json.loads(next(self._chunks(_MANIFEST), b"")))
        except (ValueError, RecursionError):
            raise damaged(f"{_MANIFEST} is not valid JSON") from None
        if manifest.get("format") != FORMAT:
            raise InputError(f"Its {_MANIFEST} is another program's, so it is not a bundle.")

        version, schema = manifest.get("version"), manifest.get("schema")
        if not (isinstance(version, int) and isinstance(schema, int)):
            raise damaged(f"{_MANIFEST} gives no version")
        if version > VERSION or schema > len(MIGRATIONS):
            raise InputError("It was written by a newer release. Upgrade pawbench-mcp to import it.")
        return manifest.get("records")

    def _chunks(self, name: str) -> Iterator[bytes]:
        """Yield a member's content. `zipfile` stops at the size that the member declares."""
        try:
            with self._zip.open(name) as member:
                while chunk := member.read(MEGABYTE):
                    yield chunk
        except KeyError:
            raise damaged(f"{name} is missing") from None
        except _ZIP_ERRORS as error:
            raise damaged(f"{name} cannot be unpacked ({error})") from None


@contextmanager
def open_archive(path: Path) -> Generator[Archive]:
    """Raises InputError if the file is no bundle, or is damaged, too large or too new. Does blocking I/O."""
    with _LimitedFile(io.FileIO(path)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except _ZIP_ERRORS:
            raise damaged("it is not a whole zip archive, so it may have been cut short") from None
        with archive:
            yield Archive(archive, os.fstat(file.fileno()).st_size)


def write_archive(path: Path, records: bytes, digests: Collection[str], blobs: Blobs) -> None:
    """Write a bundle. Does blocking I/O."""
    unpacked_bytes = _write_zip(path, records, digests, blobs, zipfile.ZIP_DEFLATED)
    if _is_too_dense(unpacked_bytes, path.stat().st_size):  # An import would refuse it.
        _write_zip(path, records, digests, blobs, zipfile.ZIP_STORED)


def check_limits(member_count: int, unpacked_bytes: int, records_bytes: int) -> None:
    """Raises InputError if a bundle of this size could not be imported."""
    if member_count > MAX_MEMBERS:
        raise InputError(f"It has {member_count} files, and a bundle may have {MAX_MEMBERS}. {_SMALLER}")
    sizes = {"files": (unpacked_bytes, MAX_UNPACKED_BYTES), "records": (records_bytes, MAX_DOCUMENT_BYTES)}
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(
                f"Its {what} take {size // MEGABYTE} MB, and the limit is {limit // MEGABYTE} MB. {_SMALLER}"
            )


def _check_sizes(members: list[zipfile.ZipInfo], packed_bytes: int) -> None:
    unpacked_bytes = sum(member.file_size for member in members)
    records_bytes = sum(member.file_size for member in members if member.filename == _RECORDS)
    check_limits(len(members), unpacked_bytes, records_bytes)
    if _is_too_dense(unpacked_bytes, packed_bytes):
        raise InputError(
            f"It would unpack to {unpacked_bytes // MEGABYTE} MB, which is over {MAX_RATIO} times its size. "
            "export_results writes no such bundle."
        )


def _is_too_dense(unpacked_bytes: int, packed_bytes: int) -> bool:
    return unpacked_bytes > max(SMALL_BYTES, MAX_RATIO * packed_bytes)


def _check_compression(members: list[zipfile.ZipInfo]) -> None:
    """`zipfile` limits the memory that unpacking takes only for these two methods."""
    for member in members:
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise damaged(f"{member.filename[:100]!a} is encrypted, or compressed in another way")


def _blob_sizes(members: list[zipfile.ZipInfo]) -> dict[str, int]:
    if len({member.filename for member in members}) < len(members):
        raise damaged("two of its files have the same name")

    sizes: dict[str, int] = {}
    for member in members:
        if blob := _BLOB.fullmatch(member.filename):
            sizes[blob[1]] = member.file_size
        elif member.filename not in (_MANIFEST, _RECORDS, "blobs/"):
            raise damaged(f"it holds {member.filename[:100]!a}, which is no part of a bundle")
    return sizes


def _write_zip(path: Path, records: bytes, digests: Collection[str], blobs: Blobs, compression: int) -> int:
    """Return the size of the content."""
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "schema": len(MIGRATIONS),
        "records": hashlib.sha256(records).hexdigest(),
    }
    with zipfile.ZipFile(path, "w", compression, compresslevel=3) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        archive.writestr(_RECORDS, records)
        for digest in sorted(digests):
            with blobs.open(digest) as blob, archive.open(f"blobs/{digest}", "w", force_zip64=True) as member:
                shutil.copyfileobj(blob, member, MEGABYTE)
        return sum(member.file_size for member in archive.infolist())
