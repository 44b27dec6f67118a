"""Download and unpack a suite's archive.

A download is not unpacked before its checksum has been verified. An archive that escapes its folder, or is too large,
is refused.
"""

import hashlib
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urljoin, urlsplit

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import ARCHIVE_BYTES, ARCHIVE_MEMBERS, MEGABYTE
from pawbench_mcp.tasks.folders import links_leading_out
from pawbench_mcp.tasks.model.files import relative_path

SILENCE_SECONDS = 60


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    mode: int
    content: IO[bytes] | None = None
    """None for a folder."""
    target: str = ""
    """Set only for a link to a folder."""


def is_archive_url(source: str) -> bool:
    return re.match(r"https?://[^#?]+\.(zip|tgz|tar(\.\w+)?)([#?]|$)", source, re.IGNORECASE) is not None


def download(source: str, folder: Path) -> Path:
    """Download an archive into `folder`, verify its checksum and return its path.

    The checksum comes from `URL#sha256=HEX`, or else from the SHA256SUMS file beside the archive.
    """
    url, _, pin = source.partition("#")
    file = folder / Path(unquote(urlsplit(url).path)).name
    expected = pin.removeprefix("sha256=").lower() or _listed_checksum(url, file.name)

    checksum = hashlib.sha256()
    with file.open("wb") as copy:
        for chunk in _fetch(url, ARCHIVE_BYTES):
            checksum.update(chunk)
            copy.write(chunk)

    if checksum.hexdigest() != expected:
        raise InputError(
            f"{file.name} has the SHA-256 {checksum.hexdigest()}, not {expected[:100]}, so it was not unpacked. "
            "Try again; if it differs again, the archive is not the one that was published."
        )
    return file


def unpack(archive: Path, folder: Path) -> None:
    """Write a zip or tar archive's files into `folder`. A link to a file becomes a copy of it."""
    read_members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    try:
        _write(read_members(archive), folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{archive.name} is not a whole, unencrypted zip or tar archive. Give one that is, or a folder."
        ) from error


def _listed_checksum(url: str, name: str) -> str:
    fix = "To give the checksum yourself, end the URL with #sha256=HEX."
    try:
        listing = b"".join(_fetch(urljoin(url, "SHA256SUMS"), MEGABYTE)).decode(errors="replace")
    except InputError as error:
        raise InputError(f"{error} {fix}") from None

    line = re.search(rf"([0-9a-fA-F]{{64}}) [ *](\./)?{re.escape(name)}\s*$", listing, re.MULTILINE)
    if not line:
        raise InputError(f"The SHA256SUMS beside {name} does not list it. {fix}")
    return line[1].lower()


def _fetch(url: str, most_bytes: int) -> Iterator[bytes]:
    import http.client  # These two are slow to import, and seldom needed.
    import urllib.request

    too_large = InputError(f"{url} is larger than the limit of {most_bytes // MEGABYTE} MB.")
    try:
        with urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as response:
            if (response.length or 0) > most_bytes:
                raise too_large
            received = 0
            while chunk := response.read(MEGABYTE):
                received += len(chunk)
                if received > most_bytes:
                    raise too_large
                yield chunk
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(
            f"{url} could not be downloaded: {error}. Check the network, or download the archive and add that file."
        ) from None


def _write(members: Iterable[_Member], folder: Path) -> None:
    total_bytes = 0
    links: dict[Path, str] = {}
    for count, member in enumerate(members, start=1):
        total_bytes += member.size
        if total_bytes > ARCHIVE_BYTES or count > ARCHIVE_MEMBERS:
            raise InputError(
                f"The archive holds more than {ARCHIVE_BYTES // MEGABYTE} MB or {ARCHIVE_MEMBERS} files. "
                "Split it, or unpack it yourself and add the folder."
            )

        if member.name.strip("./") == "" and not member.content:  # The archive's own root.
            continue
        path = folder / relative_path(member.name)
        if path.name.startswith("._") or "__MACOSX" in path.parts:  # Metadata that macOS adds.
            continue

        path.parent.mkdir(parents=True, exist_ok=True)
        if member.target:
            links[path] = member.target
        elif member.content:
            with path.open("wb") as copy:
                shutil.copyfileobj(member.content, copy)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
        else:
            path.mkdir(exist_ok=True)

    _write_links(links, folder)


def _write_links(links: dict[Path, str], folder: Path) -> None:
    """Create the links, and reject any that leads out of `folder`.

    This is the last step, so no file is written through a link. Every link's folder already exists, so no link is
    created below another.
    """
    for link, target in links.items():
        if not link.exists():
            link.symlink_to(target)
    if escaping := links_leading_out(links, folder):
        raise _leads_out(escaping[0].name)


def _leads_out(link: str) -> InputError:
    return InputError(
        f"The link {link!r} leads out of the archive. Remove it, or unpack it yourself and add the folder."
    )


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            content = None if info.is_dir() else opened.open(info)
            yield _Member(info.filename, info.file_size, info.external_attr >> 16, content)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for info in opened:
            try:
                content = opened.extractfile(info)
            except KeyError as error:
                raise _leads_out(info.name) from error
            if content:
                size = info.size if info.isfile() else len(content.read())
                content.seek(0)
                yield _Member(info.name, size, info.mode, content)
            elif info.isdir() or info.issym():
                yield _Member(info.name, 0, info.mode, target=info.linkname)
