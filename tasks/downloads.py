"""Downloading a suite's archive. None is unpacked before its checksum has been verified."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import ARCHIVE_BYTES, MEGABYTE

SILENCE_SECONDS = 60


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
        for chunk in _read(url, ARCHIVE_BYTES):
            checksum.update(chunk)
            copy.write(chunk)

    if checksum.hexdigest() != expected:
        raise InputError(
            f"{file.name} has the SHA-256 {checksum.hexdigest()}, not {expected[:100]}, so it was not unpacked. "
            "Try again; if it differs again, the archive is not the one that was published."
        )
    return file


def _listed_checksum(url: str, name: str) -> str:
    fix = "To give the checksum yourself, end the URL with #sha256=HEX."
    try:
        listing = b"".join(_read(urljoin(url, "SHA256SUMS"), MEGABYTE)).decode(errors="replace")
    except InputError as error:
        raise InputError(f"{error} {fix}") from None

    line = re.search(rf"([0-9a-fA-F]{{64}}) [ *](\./)?{re.escape(name)}\s*$", listing, re.MULTILINE)
    if not line:
        raise InputError(f"The SHA256SUMS beside {name} does not list it. {fix}")
    return line[1].lower()


def _read(url: str, most_bytes: int) -> Iterator[bytes]:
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
