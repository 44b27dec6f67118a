"""Unpacking a suite's archive, refusing one that escapes its folder or is too large."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .errors import InputError
from .files import relative_path
from .limits import ARCHIVE_BYTES, ARCHIVE_MEMBERS, MEGABYTE


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    mode: int
    content: IO[bytes]


def unpack(archive: Path, folder: Path) -> None:
    """Write a zip or tar archive's files into `folder`. A link becomes a copy of the member that it names."""
    try:
        _write(_zip_members(archive) if archive.suffix.lower() == ".zip" else _tar_members(archive), folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{archive.name} is not a whole, unencrypted zip or tar archive. Give one that is, or a folder."
        ) from error


def _write(members: Iterable[Member], folder: Path) -> None:
    total_bytes = 0
    for count, member in enumerate(members, start=1):
        total_bytes += member.size
        if total_bytes > ARCHIVE_BYTES or count > ARCHIVE_MEMBERS:
            raise InputError(
                f"The archive holds more than {ARCHIVE_BYTES // MEGABYTE} MB or {ARCHIVE_MEMBERS} files. "
                "Split it, or unpack it yourself and add the folder."
            )

        file = folder / relative_path(member.name)
        if file.name.startswith("._"):  # Metadata that macOS adds beside each file.
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as copy:
            shutil.copyfileobj(member.content, copy)
        file.chmod(0o755 if member.mode & 0o100 else 0o644)


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            if not info.is_dir():
                yield Member(info.filename, info.file_size, info.external_attr >> 16, opened.open(info))


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as opened:
        for info in opened:
            try:
                content = opened.extractfile(info)
            except KeyError as error:
                raise InputError(f"The link {info.name!r} leads out of the archive. Remove it.") from error
            if content:
                size = info.size if info.isfile() else len(content.read())
                content.seek(0)
                yield Member(info.name, size, info.mode, content)
