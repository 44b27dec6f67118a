"""Where suites come from: a folder, an archive or its URL, a git URL, or a name that stands for one of those."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from .archives import unpack
from .common.errors import InputError
from .common.paths import user_path
from .downloads import download, is_archive_url

_WORKBUDDY = "https://huggingface.co/datasets/tencent/workbuddy-bench"
_WORKBUDDY_ARCHIVES = {"code": "code", "web": "web", "office": "office", "security": "sec"}

KNOWN_SOURCES = {
    "pawbench": "https://github.com/agentscope-ai/PawBench.git#0f794a8bb6c27aa9ee4091b2691fa30e4ed9cc8f",
    "pa-bench": "https://github.com/vibrantlabsai/PA-Bench.git#e78f649021585e8478df669e1804758a72569249",
    **{
        f"workbuddy-{subset}": f"{_WORKBUDDY}/resolve/main/wb-bench-{archive}-v1.0.tar.gz"
        for subset, archive in _WORKBUDDY_ARCHIVES.items()
    },
}

WORKBUDDY_LICENCE = (
    "WorkBuddy Bench is Tencent's, under its own licence, which says that it is not intended for use within the "
    f"European Union. Read it first: https://github.com/Tencent/workbuddy-bench/blob/main/LICENSE and {_WORKBUDDY}"
)

BUNDLED = {path.name: path for path in sorted((Path(__file__).parent / "bundled").iterdir()) if path.is_dir()}

CLONE_SECONDS = 1800


def is_git_url(source: str) -> bool:
    return re.match(r"(https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:", source) is not None


def without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


def default_name(source: str) -> str:
    """Derive a suite's name from the last part of a path or URL."""
    location = source.partition("#")[0] if is_git_url(source) else os.path.realpath(user_path(source))
    last = re.split(r"[/:]", location.rstrip("/").removesuffix("/tasks"))[-1]
    stem = re.sub(r"(\.git|\.zip|\.tgz|\.tar(\.\w+)?)$", "", last.lower())
    return re.sub(r"[^\w.-]+", "-", stem).strip("-.")[:64] or "suite"


@contextmanager
def fetched(source: str) -> Generator[tuple[Path, str]]:
    """Yield a folder that holds the source's files, and the source's git commit if it has one.

    Anything that had to be downloaded or unpacked is deleted when the block ends.
    """
    if is_git_url(source) and "\0" in unquote(source):
        raise InputError("The URL contains a NUL character. Remove it.")
    if not is_git_url(source) and user_path(source).is_dir():
        yield user_path(source).resolve(), ""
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
        elif user_path(source).is_file():
            unpack(user_path(source), folder)
            yield _below_wrapper(folder), ""
        else:
            raise InputError(
                f"There is nothing at {user_path(source)}. Give a folder, a zip or tar archive, a git URL, "
                f"or one of these names: {', '.join(KNOWN_SOURCES)}."
            )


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
    if not shutil.which("git"):
        raise InputError("git is not installed. Install it, or download the suite and add its folder.")

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", "-C", str(folder), "-c", "core.autocrlf=false", *arguments],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=CLONE_SECONDS,
            check=True,
        ).stdout

    url, _, revision = source.partition("#")
    try:
        git("init")
        git("fetch", "--depth=1", "--", url, revision or "HEAD")
        git("checkout", "FETCH_HEAD")
        return git("rev-parse", "HEAD").strip()
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        cause = str(error.stderr or "it took too long").strip()[-500:]
        message = (
            f"git could not fetch {source}: {cause}\nCheck the URL, or clone it yourself and add the folder."
        )
        raise InputError(without_password(message)) from None
