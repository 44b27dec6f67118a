"""Reading commits from a git repository, without changing it or running anything that it configures.

A repository's own settings can name programs: hooks, filters, a pager, a command for fetching. So it is only cloned,
and every other command runs in that bare clone. Everything here does blocking I/O.
"""

import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import ARCHIVE_BYTES, ARCHIVE_MEMBERS, ASSET_BYTES, MEGABYTE
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, relative_path

GIT_SECONDS = 1800

_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
"""These are set if the server was started from a git hook."""


class GitError(InputError):
    """git failed. The message is what it printed."""


def is_git_url(source: str) -> bool:
    return re.match(r"(https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:", source) is not None


def without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


def run_git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Run git in a folder, and return what it prints. Raises GitError."""
    if not shutil.which("git"):
        raise InputError("git is not installed on the server's machine. Install it, or give a plain folder.")

    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    try:
        return subprocess.run(
            ["git", "-C", str(folder), "-c", "core.autocrlf=false", *arguments],
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
            input=stdin,
            capture_output=True,
            timeout=GIT_SECONDS,
            check=True,
        ).stdout
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        cause = (error.stderr or b"it took too long").decode(errors="replace").strip()[-500:]
        raise GitError(without_password(cause)) from None


def data_folders(folder: Path) -> list[Path]:
    """List the folders that git reads for a repository. A worktree or a shared clone has them elsewhere."""
    try:
        own = run_git(folder, "rev-parse", "--absolute-git-dir", "--git-common-dir")
        counts = run_git(folder, "-c", "core.quotePath=false", "count-objects", "-v")
    except GitError as error:
        raise InputError(f"{folder} cannot be read as a git repository: {error}") from None
    borrowed = re.findall(rb"(?m)^alternate: (.*)", counts)
    return [folder / os.fsdecode(name) for name in [*own.splitlines(), *borrowed]]


def ignored_paths(folder: Path) -> list[str]:
    """List what a folder's .gitignore files name. An empty repository is asked, so that its own is not read."""
    with tempfile.TemporaryDirectory(prefix="pawbench-git-") as empty:
        run_git(Path(empty), "init", "--quiet", "--bare", "--template=")
        places = [f"--git-dir={empty}", f"--work-tree={folder}"]
        listed = run_git(
            folder, *places, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
    paths = os.fsdecode(listed).split("\0")[:-1]
    return [path.removesuffix("/") for path in paths]


@dataclass(frozen=True)
class Checkout:
    files: Tree
    submodules: list[str]
    """Their files are in other repositories, and are not among `files`."""


@dataclass(frozen=True)
class Repository:
    """A bare clone."""

    folder: Path

    def text(self, *arguments: str) -> str:
        return run_git(self.folder, *arguments).decode(errors="replace")

    def commit(self, revision: str) -> str:
        """Return the full hash of the commit that a branch, a tag or a hash names. Raises InputError."""
        if "\0" not in revision:
            with suppress(GitError):
                return self.text(
                    "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
                ).strip()
        raise InputError(
            f"The repository has no commit {revision[:100]!r}, or several that start so. Check it, or fetch it first."
        )

    def checkout(self, commit: str, blobs: Blobs) -> Checkout:
        """Store a commit's files exactly as they were committed. Raises InputError past the limits on size."""
        listed: list[tuple[str, str, str, int]] = []
        submodules: list[str] = []
        for line in run_git(self.folder, "ls-tree", "-r", "-z", "--long", commit).split(b"\0")[:-1]:
            fields, _, name = line.partition(b"\t")
            mode, _, object_id, size = fields.decode().split()
            if mode == _SUBMODULE:
                submodules.append(_checked_path(name))
            elif not size.isdigit():
                raise InputError(
                    "The repository is a partial clone, and lacks this commit's files. Clone all of it."
                )
            else:
                listed.append((_checked_path(name), mode, object_id, int(size)))

        sizes = [size for *_, size in listed]
        if len(sizes) > ARCHIVE_MEMBERS or sum(sizes) > ARCHIVE_BYTES or max(sizes, default=0) > ASSET_BYTES:
            raise InputError(
                f"The commit's files are past the limits of {ARCHIVE_MEMBERS} files, {ARCHIVE_BYTES // MEGABYTE} MB "
                f"in all, or {ASSET_BYTES // MEGABYTE} MB for one. Give a folder with a part of them."
            )

        wanted = "".join(f"{object_id}\n" for _, _, object_id, _ in listed)
        contents = io.BytesIO(run_git(self.folder, "cat-file", "--batch", stdin=wanted.encode()))
        files: Tree = {}
        for path, mode, _, size in listed:
            contents.readline()  # Each object has a line before it, and a line end after it.
            content = contents.read(size + 1)[:-1]
            if mode == _LINK:
                files[path] = Entry(kind="link", target=content.decode(errors="replace"))
            else:
                files[path] = file_entry(blobs, content, executable=mode == _EXECUTABLE)
        return Checkout(files, submodules)


@contextmanager
def open_repository(location: str) -> Generator[Repository]:
    """Clone a folder or a URL for the time of the block. A folder's objects are read in place, and not copied."""
    if "\0" in location:
        raise InputError("The repository's name contains a NUL character. Remove it.")
    options = ["--bare"] if is_git_url(location) else ["--mirror", "--shared"]
    origin = location if is_git_url(location) else str(user_path(location))

    with tempfile.TemporaryDirectory(prefix="pawbench-git-") as temporary:
        try:
            run_git(Path(temporary), "clone", "--quiet", "--template=", *options, "--", origin, ".")
        except GitError as error:
            raise InputError(
                f"git could not read {without_password(origin)}: {error}\nGive a repository's top folder, or its URL."
            ) from None
        yield Repository(Path(temporary))


def _checked_path(name: bytes) -> str:
    """A hand-made commit can hold any name, such as `../x` or `.git/config`."""
    path = name.decode(errors="replace")
    if path.encode() != name or relative_path(path) != path or ".git" in path.lower().split("/"):
        raise InputError(f"The commit has a file named {name[:200]!r}, which cannot be used. Rename it.")
    return path
