"""Where suites come from: a folder, a task file, an archive or its URL, a git URL, or a name for one of those."""

import os
import re
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from pawbench_mcp.tasks.archives import download, is_archive_url, unpack
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.folders import is_task_document
from pawbench_mcp.tasks.git import GitError, is_git_url, run_git, without_password

_WORKBUDDY = "https://huggingface.co/datasets/tencent/workbuddy-bench"

KNOWN_SOURCES = {
    "pawbench": "https://github.com/agentscope-ai/PawBench.git#0f794a8bb6c27aa9ee4091b2691fa30e4ed9cc8f",
    "pa-bench": "https://github.com/vibrantlabsai/PA-Bench.git#e78f649021585e8478df669e1804758a72569249",
    "skillsbench": "https://github.com/benchflow-ai/skillsbench.git#b63b7b2850226b6aa4fb5929a8c1ac7bc4d9a6af",
    "workbuddy-code": f"{_WORKBUDDY}/resolve/main/wb-bench-code-v1.0.tar.gz",
    "workbuddy-web": f"{_WORKBUDDY}/resolve/main/wb-bench-web-v1.0.tar.gz",
    "workbuddy-office": f"{_WORKBUDDY}/resolve/main/wb-bench-office-v1.0.tar.gz",
    "workbuddy-security": f"{_WORKBUDDY}/resolve/main/wb-bench-sec-v1.0.tar.gz",
}

WORKBUDDY_LICENCE = (
    "WorkBuddy Bench is Tencent's, under its own licence, which says that it is not intended for use within the "
    f"European Union. Read it first: https://github.com/Tencent/workbuddy-bench/blob/main/LICENSE and {_WORKBUDDY}"
)

MALWARE_WARNING = (
    "WorkBuddy's Security subset holds malware samples. Adding it unpacks them on the server's machine and keeps "
    "them in the store, where a virus scanner may report or remove them. Use a machine that is meant for that."
)

_BUNDLED_FOLDER = Path(__file__).parent / "bundled"
BUNDLED = {path.name: path for path in sorted(_BUNDLED_FOLDER.iterdir()) if path.is_dir()}

_HASH = re.compile(r"[0-9a-f]{4,64}", re.IGNORECASE)
_FOLDER_TASK_FILES = ("task.toml", "instruction.md", "task.json", "task.yaml")


def is_task_file(source: str) -> bool:
    """Whether the source is a Markdown task, or the main file of a task that is a folder."""
    if is_git_url(source):
        return False
    path = user_path(source)
    return (path.suffix.lower() == ".md" or path.name.lower() in _FOLDER_TASK_FILES) and path.is_file()


def default_name(source: str) -> str:
    """Derive a suite's name from the last part of a path or URL."""
    location = source.partition("#")[0] if is_git_url(source) else str(_local_root(source))
    last = re.split(r"[/:]", location.rstrip("/").removesuffix("/tasks"))[-1]
    stem = re.sub(r"(\.git|\.md|\.zip|\.tgz|\.tar(\.\w+)?)$", "", last.lower())
    return re.sub(r"[^\w.-]+", "-", stem).strip("-.")[:64] or "suite"


@contextmanager
def fetched(source: str) -> Generator[tuple[Path, str]]:
    """Yield the source's folder, or its one Markdown task, and the source's git commit if it has one.

    Anything that had to be downloaded or unpacked is deleted when the block ends.
    """
    if is_git_url(source) and "\0" in unquote(source):
        raise InputError("The URL contains a NUL character. Remove it.")
    if is_task_file(source) or (not is_git_url(source) and user_path(source).is_dir()):
        yield _local_root(source), ""
        return

    with tempfile.TemporaryDirectory(prefix="pawbench-suite-") as temporary:
        # Readers look up to two folders above a task, and a lone task takes its name from its folder.
        folder = Path(temporary, "fetched", "suite", default_name(source)).resolve()
        folder.mkdir(parents=True)

        if is_archive_url(source):
            with tempfile.TemporaryDirectory(prefix="pawbench-download-") as downloads:
                unpack(download(source, Path(downloads)), folder)
            yield _below_wrapper(folder), ""
        elif is_git_url(source):
            commit = _clone(source, folder)
            _refuse_links_out(folder)
            yield folder, commit
        elif user_path(source).is_file() and user_path(source).suffix.lower() == ".json":
            raise InputError("For a skill's evals, give the folder that holds both them and the skill.")
        elif user_path(source).is_file():
            unpack(user_path(source), folder)
            yield _below_wrapper(folder), ""
        else:
            raise InputError(
                f"There is nothing at {user_path(source)}. Give a folder, a task file, a zip or tar archive, "
                f"a git URL, or one of these names: {', '.join(KNOWN_SOURCES)}."
            )


def _local_root(source: str) -> Path:
    """Return the path to read tasks from. The main file of a task that is a folder stands for that folder."""
    path = Path(os.path.realpath(user_path(source)))
    if (path.name.lower() in _FOLDER_TASK_FILES and path.is_file()) or is_task_document(path):
        return path.parent
    return path


def _below_wrapper(folder: Path) -> Path:
    """Step into the single top-level folder that most archives have, if there is one."""
    entries = list(folder.iterdir())
    if len(entries) == 1 and entries[0].is_dir():
        return entries[0]
    return folder


def _refuse_links_out(clone: Path) -> None:
    """Reject links that lead out of a clone. Following one would copy a file of this machine into a task."""
    for parent, folders, files in os.walk(clone):
        for name in [*folders, *files]:
            link = Path(parent, name)
            if link.is_symlink() and link.exists() and not link.resolve().is_relative_to(clone):
                raise InputError(
                    f"The link {link.relative_to(clone)} leads out of the repository. "
                    "If you trust it, clone it yourself and add the folder."
                )


def _clone(source: str, folder: Path) -> str:
    """Fetch the one commit that `URL` or `URL#revision` names, and return its hash."""

    def git(*arguments: str) -> str:
        return run_git(folder, *arguments).decode(errors="replace")

    url, _, revision = source.partition("#")
    try:
        git("init")
        try:
            git("fetch", "--depth=1", "--", url, revision or "HEAD")
            commit = "FETCH_HEAD"
        except GitError:
            if not _HASH.fullmatch(revision):
                raise
            # No server looks up a short hash, and some refuse a whole one. The history has either.
            git("fetch", "--tags", "--", url, "+refs/heads/*:refs/remotes/origin/*")
            commit = _commit_of(revision, git("rev-list", "--all").split())
        git("checkout", commit)
        return git("rev-parse", "HEAD").strip()
    except GitError as error:
        message = (
            f"git could not fetch {source}: {error}\nCheck the URL, or clone it yourself and add the folder."
        )
        raise InputError(without_password(message)) from None


def _commit_of(start: str, commits: list[str]) -> str:
    matches = [commit for commit in commits if commit.startswith(start.lower())]
    if not matches:
        raise InputError(
            f"No branch or tag of the repository has the commit {start}. Check what follows '#'."
        )
    if len(matches) > 1:
        raise InputError(f"{len(matches)} commits start with {start}. Give more of the hash.")
    return matches[0]
