"""Reading a folder or a file as it was at a revision of the git repository that holds it. It does blocking I/O."""

import io
import tempfile
from pathlib import Path
from typing import IO

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.paths import repository_of
from pawbench_mcp.tasks.folders import read_checkout, write_folder
from pawbench_mcp.tasks.git import Repository, open_repository
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes

_LFS_POINTER = b"version https://git-lfs."


class _MemoryBlobs:
    """Holds a commit's files until those with secrets have been left out."""

    def __init__(self) -> None:
        self._contents: list[bytes] = []

    def put(self, content: IO[bytes]) -> str:
        self._contents.append(content.read())
        return f"{len(self._contents) - 1:064x}"

    def open(self, digest: str) -> IO[bytes]:
        return io.BytesIO(self._contents[int(digest, 16)])


def read_revision(path: Path, revision: str, blobs: Blobs, secret_files: list[str]) -> tuple[Tree, str]:
    """Return what `read_checkout` would if the revision were checked out, and the commit's hash. Raises InputError."""
    top = repository_of(path.resolve())
    if not top:
        raise InputError(f"{path} is not in a git repository, so it has no revision {revision[:100]!r}.")

    held = _MemoryBlobs()
    with open_repository(str(top)) as repository:
        commit = repository.commit(revision)
        files = _files_at(repository, commit, path.resolve().relative_to(top), held)

    with tempfile.TemporaryDirectory(prefix="pawbench-revision-") as temporary:
        root = Path(temporary, path.name)
        write_folder(files, held, root)
        for name, entry in files.items():
            if entry.kind == "link":
                (root / name).symlink_to(entry.target)
        return read_checkout(root, blobs, secret_files), commit


def _files_at(repository: Repository, commit: str, path: Path, blobs: Blobs) -> Tree:
    """Read a folder of a commit, or one file under its own name."""
    inside = "/".join(path.parts)
    kind = "tree"
    if inside:
        listed = repository.text("--literal-pathspecs", "ls-tree", commit, "--", inside).split()
        kind = listed[1] if listed and listed[0] != "120000" else ""
    if kind not in ("tree", "blob"):
        raise InputError(f"The commit {commit[:12]} has no {inside}. Commit it, or name another revision.")

    if kind == "tree":
        checkout = repository.checkout(f"{commit}:{inside}", blobs)
        files, absent = checkout.files, list(checkout.submodules)
    else:
        beside = repository.checkout(f"{commit}:{'/'.join(path.parts[:-1])}", blobs)
        files, absent = {path.name: beside.files[path.name]}, list[str]()

    for name, entry in files.items():
        if entry.kind == "file" and read_bytes(blobs, entry.digest, len(_LFS_POINTER)) == _LFS_POINTER:
            absent.append(name)
    if absent:
        raise InputError(
            f"The commit {commit[:12]} does not hold the files of {some_of(absent, 5)}, which are in a submodule or "
            "in Git LFS. Check it out in a folder of its own, and give that folder a table in config.toml."
        )
    return files
