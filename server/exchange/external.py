"""What the readers of other programs' files share: lenient models, limits, and safe reading of a trial's folder."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from pawbench_mcp.store.imports.records import stated_time
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import printable, shorten
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Blobs, Entry, FileVersion, Tree, file_entry

MAX_FOLDERS = 5000
MAX_FILE_BYTES = 64 * MEGABYTE
MAX_TRIAL_BYTES = 256 * MEGABYTE
MAX_TRIAL_FILES = 2000

KEY_REMOVED = "[key removed]"

_AGENTS_FOLDERS = ("workspaces", "transcripts")
"""PawBench's runner keeps the agents' own files in these folders, so they are not searched for results."""

Tokens = Annotated[int, Field(ge=0, lt=10**12)]


class ExternalModel(Frozen):
    """A part of a file that another program wrote. Fields that we do not use are ignored."""

    model_config = ConfigDict(extra="ignore")


def file_version(file: Path, digest: str, stated: object, position: int = 0) -> FileVersion:
    """Describe a file as it is now. `position` tells apart a pair's runs in one file. Does blocking I/O."""
    place = hashlib.sha256(os.fsencode(f"{position}:{file.resolve()}")).hexdigest()[:16]
    return FileVersion(
        digest=digest, modified_at=file.stat().st_mtime, stated_at=stated_time(stated), place=place
    )


def refusal(file: Path, fault: str) -> InputError:
    """Build the error that rejects a whole import because of one file."""
    return InputError(f"{file}: {shorten(fault, 1500).rstrip('.')}. Nothing was imported.")


def is_searched(folder_name: str) -> bool:
    """Tell whether results are looked for in a folder of this name."""
    return folder_name not in _AGENTS_FOLDERS and not folder_name.startswith(".")


class TrialFolder:
    """Reads the files of one Harbor trial, without leaving its folder and without its keys.

    Paths are relative to the folder. Every method does blocking I/O.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.keys: list[str] = []
        """These are replaced by `KEY_REMOVED` in everything that is read."""
        self.left_out: list[str] = []
        """A sentence for each file that could not be stored."""
        self._stored_bytes = 0
        self._stored_files = 0

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def read(self, name: str) -> bytes:
        """Raises InputError unless `name` is a regular file inside the folder, within the size limit."""
        try:
            file = (self.path / name).resolve()
            if not file.is_relative_to(self.path):
                raise InputError(f"{name} leads out of the trial's folder.")
            if not file.exists():
                raise InputError(f"{name} is missing.")
            if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{name} is not a plain file of at most {MAX_FILE_BYTES // MEGABYTE} MB.")
            content = file.read_bytes()
        except (OSError, RuntimeError, ValueError) as error:  # No permission, a loop of links, a NUL.
            raise InputError(f"{name[:200]!a} cannot be read ({type(error).__name__}).") from None
        return self._without_keys(content)

    def read_json(self, name: str) -> Json:
        """Raises InputError unless the file holds a JSON object."""
        try:
            document = mapping(json.loads(self.read(name)))
            if not document:
                raise InputError(f"{name} does not hold a JSON object with fields.")
            # The file may have spelled a key with escapes. Encoding it also replaces any lone surrogate.
            text = json.dumps(document, ensure_ascii=False)
            cleaned = self._without_keys(text.encode(errors="replace")).decode()
            return document if cleaned == text else json.loads(cleaned)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}.") from None

    def files_in(self, folder: str) -> list[str]:
        """List the files and links at any depth of a folder, those nearest its top first."""
        start = self.path / folder
        if not self.has(folder):
            return []
        if not Path(os.path.realpath(start)).is_relative_to(self.path):
            self.left_out.append(f"{folder} leads out of the trial's folder.")
            return []

        def note(error: OSError) -> None:
            self.left_out.append(f"A part of {folder} cannot be listed: {error.strerror}.")

        names: list[str] = []
        for parent, folders, files in os.walk(start, onerror=note):
            links = [name for name in folders if Path(parent, name).is_symlink()]
            names += [Path(parent, name).relative_to(self.path).as_posix() for name in files + links]
        return sorted(names, key=lambda name: (name.count("/"), name))

    def store(self, names: Iterable[str], blobs: Blobs) -> Tree:
        """Store these files and return their tree. A link is stored as a link, and is not followed."""
        tree: Tree = {}
        for name in names:
            try:
                tree[printable(name)] = self._store(name, blobs)
            except InputError as error:
                self.left_out.append(printable(str(error)))
        return tree

    def _without_keys(self, content: bytes) -> bytes:
        for key in self.keys:
            content = content.replace(key.encode(), KEY_REMOVED.encode())
        return content

    def _store(self, name: str, blobs: Blobs) -> Entry:
        if self._stored_files >= MAX_TRIAL_FILES or self._stored_bytes >= MAX_TRIAL_BYTES:
            limit = f"{MAX_TRIAL_FILES} files or {MAX_TRIAL_BYTES // MEGABYTE} MB"
            raise InputError(f"{name} is past a trial's limit of {limit}.")
        self._stored_files += 1

        if (self.path / name).is_symlink():
            return Entry(kind="link", target=printable(str((self.path / name).readlink())))
        entry = file_entry(blobs, self.read(name))
        self._stored_bytes += entry.size
        return entry
