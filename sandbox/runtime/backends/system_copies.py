"""Finding other versions of a task's project among this machine's system files, which bubblewrap shows to an agent.

Programs often carry their own copies of a library. A later version would have the fix that the task asks for.
Everything here does blocking I/O.
"""

import os
import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes

SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pm", ".php", ".go", ".rs", ".sh")
MIN_LINES = 10
MIN_SHARE = 0.5
"""A file is a version of one with the same name if it has this share of that one's lines."""


def find_copies(files: Tree, blobs: Blobs, folders: Sequence[str]) -> tuple[str, ...]:
    """List the files under `folders` that are versions of these, and the folders with their bytecode."""
    found: dict[str, None] = {}
    for path, entry in files.items():
        name = PurePosixPath(path).name
        others = [
            f"{folder}/{other}" for folder in folders for other in _by_name(Path(folder).resolve())[name]
        ]
        if entry.kind != "file" or not others:
            continue
        lines = _telling_lines(read_bytes(blobs, entry.digest, TASK_FILE_BYTES))
        for other in others if len(lines) >= MIN_LINES else ():
            if len(lines & _lines_of(other)) >= MIN_SHARE * len(lines):
                found[other] = None
                if (bytecode := Path(other).with_name("__pycache__")).is_dir():
                    found[str(bytecode)] = None
    return tuple(found)


@cache
def _by_name(folder: Path) -> defaultdict[str, list[str]]:
    """List a folder's source files by their names. Python's own are left out, since the sandbox needs them."""
    library = os.path.realpath(sysconfig.get_path("stdlib"))
    paths = defaultdict[str, list[str]](list)
    for parent, _, names in os.walk(folder):
        if f"{parent}/".startswith(f"{library}/") and "-packages" not in parent:
            continue
        for name in names:
            if name.endswith(SUFFIXES):
                paths[name].append(os.path.relpath(f"{parent}/{name}", folder))
    return paths


def _lines_of(path: str) -> set[bytes]:
    if Path(path).is_symlink() or not os.access(path, os.R_OK):
        return set()
    with Path(path).open("rb") as file:
        return _telling_lines(file.read(TASK_FILE_BYTES))


def _telling_lines(content: bytes) -> set[bytes]:
    """Leave out short lines and comments. Unrelated files share those, as they share a licence's header."""
    lines = map(bytes.strip, content.splitlines())
    return {line for line in lines if len(line) >= 12 and not line.startswith((b"#", b"/", b"*"))}
