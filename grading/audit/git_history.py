"""Searching every version of every file in a git repository for a task's solution.

Only the repository's objects are read, in a new repository. Its configuration and hooks are never used, and a commit
that no branch leads to is searched like any other.
"""

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.folders import write_folder
from pawbench_mcp.tasks.model.files import Blobs, Tree

MIN_BYTES = 16
"""Texts shorter than this may be equal by chance."""
MAX_FILE_BYTES = 2 * MEGABYTE
MAX_HISTORY_BYTES = 8192 * MEGABYTE

_OBJECT_PATH = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}|pack/[\w-]+\.(pack|idx)")
_HEREDOC = re.compile(rb"""<< *["']?(\w+)["']?[^\n]*\n(?P<content>.*?)^\1$""", re.MULTILINE | re.DOTALL)
_FILE_IN_PATCH = re.compile(rb"^\+\+\+ .*\n((?:[-+ @\\].*\n?|\n)*?)(?=^--- |^[^-+ @\\\n]|\Z)", re.MULTILINE)


class GitError(Exception):
    """The history could not be read. The message says why."""


@dataclass(frozen=True)
class KnownSolution:
    texts: list[bytes]
    """The reference solution's script and its other files."""
    written: dict[str, str]
    """The path of each file that running it wrote, by digest."""


def holds_solution(objects: Tree, solution: KnownSolution, current: Collection[str], blobs: Blobs) -> str:
    """Say what part of the solution the history holds, or return an empty string. Does blocking I/O.

    `current` has the digests of the files that the agent is given anyway. Raises GitError.
    """
    contained = _whole_files(solution.texts)
    patches = _added_lines(solution.texts)
    patches_in_history: dict[int, str] = {}
    patches_in_current_files: set[int] = set()

    for name, content in _file_versions(objects, blobs):
        digest = hashlib.sha256(content).hexdigest()
        applied = [number for number, lines in enumerate(patches) if _has_all(content, lines)]
        if digest in current:
            patches_in_current_files.update(applied)
        elif digest in solution.written:
            return f"{solution.written[digest]} as the reference solution leaves it (object {name})"
        elif content in contained:
            return f"a file that the reference solution contains (object {name})"
        else:
            patches_in_history.update(dict.fromkeys(applied, name))

    for number, name in patches_in_history.items():
        if number not in patches_in_current_files:
            return f"a file with the lines that the reference solution's patch adds (object {name})"
    return ""


def _has_all(content: bytes, lines: list[bytes]) -> bool:
    return all(line in content for line in lines)


def _whole_files(texts: list[bytes]) -> set[bytes]:
    """Return the texts, and the content of each here-document in them."""
    files = set(texts)
    for text in texts:
        files.update(found["content"] for found in _HEREDOC.finditer(text))
    return files


def _added_lines(texts: list[bytes]) -> list[list[bytes]]:
    """For each file that a unified diff in `texts` changes, list the lines that it adds."""
    patches: list[list[bytes]] = []
    for text in texts:
        for hunks in _FILE_IN_PATCH.findall(text):
            added = [line[1:].strip() for line in hunks.splitlines() if line.startswith(b"+")]
            if sum(map(len, added)) >= MIN_BYTES:
                patches.append(added)
    return patches


def _file_versions(objects: Tree, blobs: Blobs) -> Iterator[tuple[str, bytes]]:
    """Yield the short object name and the content of each file version that is neither tiny nor huge."""
    git = shutil.which("git")
    if not git:
        raise GitError("Install git on this machine.")

    with tempfile.TemporaryDirectory(prefix="pawbench-history-") as folder:
        repository = Path(folder)
        (repository / "refs").mkdir()
        (repository / "objects").mkdir()
        (repository / "HEAD").write_text("ref: refs/heads/main\n")
        kept = {path: entry for path, entry in objects.items() if _OBJECT_PATH.fullmatch(path)}
        write_folder(kept, blobs, repository / "objects")

        with subprocess.Popen(
            [git, "cat-file", "--batch", "--batch-all-objects", "--unordered"],
            env={"GIT_DIR": folder, "GIT_CONFIG_NOSYSTEM": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            assert process.stdout
            yield from _read_batch(process.stdout)
        if process.returncode:
            raise GitError("git finds it damaged.")


def _read_batch(output: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Parse what `git cat-file --batch` prints: for each object a header line, its content and a line end."""
    total_bytes = 0
    while header := output.readline().decode().split():
        if len(header) != 3:
            raise GitError("git finds it damaged.")
        name, kind, size = header[0], header[1], int(header[2])
        total_bytes += size
        if total_bytes > MAX_HISTORY_BYTES:
            raise GitError(f"Only the first {MAX_HISTORY_BYTES // MEGABYTE} MB of its history were read.")

        if kind == "blob" and MIN_BYTES <= size <= MAX_FILE_BYTES:
            yield name[:12], output.read(size)
        else:
            for start in range(0, size, MEGABYTE):
                output.read(min(MEGABYTE, size - start))
        output.read(1)
