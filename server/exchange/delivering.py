"""Every export ends here. It is written beside its place, searched for secrets, and only then moved into it."""

import hashlib
import io
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pawbench_mcp.server.exchange.packing import change_packed
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.masking import Secrets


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

    def mask(content: bytes) -> bytes:
        found = secrets.names_in(io.BytesIO(content))
        names.update(found)
        return secrets.mask(content) if found else content

    for file in _files_in(staged) if secrets else ():
        content = file.read_bytes()
        masked = mask(change_packed(content, mask) if is_report else content)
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


def _files_in(path: Path) -> list[Path]:
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
