"""What every export goes through: it is written beside its place, searched for secrets, and only then moved into it.

A report holds data compressed until its page needs it. The search must look inside that, so the packing is here too.
"""

import base64
import gzip
import hashlib
import io
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.masking import Secrets

_PACKED = re.compile(rb"H4sIAAAAAAA[A-Za-z0-9+/]+=*")
"""How gzip's header, with no time in it, starts in base64."""


def make_staging_folder(target: Path) -> Path:
    """Make a folder on the same disk as `target`. Raises InputError if that is a device or a pipe."""
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{target} is not a file or a folder. Give the path of one.")
    real = target.resolve()
    nearest = next(folder for folder in (real, *real.parents) if folder.is_dir())
    return Path(tempfile.mkdtemp(dir=nearest, prefix=".partial-"))


def mask_files(staged: Path, secrets: Secrets, *, is_report: bool) -> set[str]:
    """Mask the secrets in a file or a folder, and return their names. Imported or old results may hold some."""
    names: set[str] = set()
    if not secrets:
        return names

    def mask(content: bytes) -> bytes:
        found = secrets.names_in(io.BytesIO(content))
        names.update(found)
        return secrets.mask(content) if found else content

    for file in _files_in(staged):
        content = file.read_bytes()
        masked = mask(_change_packed(content, mask) if is_report else content)
        if masked != content:
            file.write_bytes(masked)
    return names


def move_into_place(staged: Path, target: Path, ledger_folder: Path, selection: str) -> None:
    """Replace a file, or files in a folder. There, what the last export of the same `selection` left over is removed.

    `ledger_folder` keeps the list of what each export has written. A file that has been edited since is not removed.
    """
    if staged.is_file():
        real = target.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.exists():
            shutil.copymode(real, staged)
        staged.replace(real)
        return

    written: dict[str, int] = {}
    for file in _files_in(staged):
        place = target / file.relative_to(staged)
        place.parent.mkdir(parents=True, exist_ok=True)
        written[str(place)] = file.replace(place).stat().st_mtime_ns

    ledger = (
        ledger_folder / hashlib.sha256(f"{target.resolve()} {selection}".encode(errors="replace")).hexdigest()
    )
    earlier: dict[str, int] = json.loads(ledger.read_bytes()) if ledger.exists() else {}
    for path, modified in earlier.items():
        with suppress(FileNotFoundError):
            if path not in written and Path(path).stat().st_mtime_ns == modified:
                Path(path).unlink()

    ledger_folder.mkdir(exist_ok=True)
    partial = ledger.with_suffix(".partial")
    partial.write_text(json.dumps(written))
    partial.replace(ledger)


def pack(value: object) -> str:
    """Return a value as gzipped JSON in base64."""
    written = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return _packed(written).decode()


def _files_in(path: Path) -> list[Path]:
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]


def _change_packed(page: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Apply `change` to the JSON of each packed value in a page."""

    def repack(found: re.Match[bytes]) -> bytes:
        try:
            written = gzip.decompress(base64.b64decode(found[0]))
        except (ValueError, OSError, EOFError, zlib.error):  # It is an agent's text, which only looks packed.
            return found[0]
        changed = change(written)
        return found[0] if changed == written else _packed(changed)

    return _PACKED.sub(repack, page)


def _packed(written: bytes) -> bytes:
    return base64.b64encode(gzip.compress(written, compresslevel=6, mtime=0))
