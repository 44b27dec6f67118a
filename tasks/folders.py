"""Read a folder on this host into a tree, or write a tree to a folder.

Links are not followed. `SkillCopier` replaces those of skills, which would be dead in a sandbox, with copies.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.limits import ARCHIVE_MEMBERS, ASSET_BYTES, TASK_FILE_BYTES, check_size
from pawbench_mcp.tasks.common.paths import exists, repository_of
from pawbench_mcp.tasks.model.files import FOLDER, Blobs, Entry, Tree

TASK_DOCUMENT = "task.md"
SKILL_FILE = "SKILL.md"

_ALWAYS_SKIPPED = frozenset({".DS_Store"})
LITTER = _ALWAYS_SKIPPED | {"__pycache__"}
"""Files that Python, pip and the Finder leave in a folder. They are skipped so that a task's hash is stable."""

_NOT_SOURCE = LITTER | {".git", ".venv", "venv", "node_modules"}

_SECRET_FILE = re.compile(
    r"""\.env (?! .* \.(example|sample|template|dist) $) (\..+|rc)? | .+\.env | .+\.(p12|pfx)
        | \.(netrc|pypirc|pgpass|git-credentials|ssh|aws) | id_(rsa|dsa|ecdsa|ed25519)
        | (credentials|secrets)\.(json|toml|ya?ml)""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_CONTENT = {".pem": b"PRIVATE KEY", ".key": b"PRIVATE KEY", ".npmrc": b"_auth"}
"""Files with these endings hold a secret only if they have this text."""

_PAWBENCH_GRADING = re.compile(r"^##\W*(automated checks|llm judge rubric)", re.IGNORECASE | re.MULTILINE)


def read_file(file: Path, blobs: Blobs) -> Entry:
    size = check_size(file, ASSET_BYTES)
    is_executable = file.stat().st_mode & 0o100
    with file.open("rb") as content:
        return Entry(digest=blobs.put(content), size=size, mode=0o755 if is_executable else 0o644)


def read_folder(
    path: Path,
    blobs: Blobs,
    skip: Set[str] = _ALWAYS_SKIPPED,
    is_left_out: Callable[[Path], bool] = lambda _: False,
) -> Tree:
    """Store a folder's files in `blobs` and return their tree, which is empty if the folder does not exist."""
    found: list[Path] = []
    for folder, folders, files in os.walk(path):
        for names in (folders, files):
            names[:] = [name for name in names if name not in skip and not is_left_out(Path(folder, name))]
            found += [Path(folder, name) for name in names]
        if len(found) > ARCHIVE_MEMBERS:
            raise InputError(f"{path} holds more than {ARCHIVE_MEMBERS} files. Pack some into an archive.")

    tree: Tree = {}
    for file in sorted(found):
        if _is_cache(file):
            continue
        name = file.relative_to(path).as_posix()
        if name != os.fsencode(name).decode(errors="replace"):
            raise InputError(f"The name {name!a} is not UTF-8. Rename the file, or pack it into an archive.")
        if file.is_symlink():
            tree[name] = Entry(kind="link", target=str(file.readlink()))
        elif file.is_file():
            tree[name] = read_file(file, blobs)
        elif file.is_dir():
            tree[name] = FOLDER
    return tree


def read_checkout(
    path: Path, blobs: Blobs, secret_files: list[str], ignored: Set[Path] = frozenset()
) -> Tree:
    """Read one file, or a project's folder without its git history and installed packages.

    Files that hold secrets are left out too, and added to `secret_files`.
    """

    def is_left_out(file: Path) -> bool:
        if _holds_secrets(file):
            secret_files.append(f"{path.name}/{file.relative_to(path)}")
            return True
        return file in ignored

    if path.is_file():
        return {path.name: read_file(path, blobs)}
    if not path.is_dir():
        raise InputError(f"There is nothing at {path}. Correct the path in config.toml.")
    tree = read_folder(path, blobs, _NOT_SOURCE, is_left_out)
    return {name: entry for name, entry in tree.items() if entry != FOLDER}


def write_folder(tree: Tree, blobs: Blobs, path: Path, *, with_links: bool = False) -> None:
    """Write a tree's files into `path`. Links are written only if asked for, and only if they stay inside it."""
    links: dict[Path, str] = {}
    for name, entry in tree.items():
        file = path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "folder":
            file.mkdir(exist_ok=True)
        elif entry.kind == "link":
            links[file] = entry.target
        else:
            with blobs.open(entry.digest) as content, file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            file.chmod(entry.mode | 0o600)

    if with_links:
        for link, target in links.items():
            link.symlink_to(target)
        # Check them all before removing any, because one link may lead out through another.
        for link in links_leading_out(links, path):
            link.unlink()


def is_task_document(file: Path) -> bool:
    """Whether this is the task.md of a task that is a folder, and not a PawBench task that has that name."""
    if file.name.lower() != TASK_DOCUMENT or not file.is_file():
        return False
    if not any((file.parent / name).is_dir() for name in ("environment", "verifier")):
        return False
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        text = opened.read(TASK_FILE_BYTES)
    return text.lstrip().startswith("---") and not _PAWBENCH_GRADING.search(text)


def is_secret_name(path: str) -> bool:
    """Whether a file, or a folder above it, has a name such as `.env.local` or `.ssh`."""
    return any(map(_SECRET_FILE.fullmatch, path.split("/")))


def note_on_secret_files(paths: Iterable[str]) -> str:
    return (
        f"These files were left out, as such files hold secrets: {some_of(sorted(set(paths)), 8)}. "
        "A harness's pass_env gives an agent a key."
    )


def links_leading_out(links: Iterable[Path], root: Path) -> list[Path]:
    root = root.resolve()
    return [link for link in links if not Path(os.path.realpath(link)).is_relative_to(root)]


def link_target(link: Path, root: Path) -> Path:
    """Return what a link leads to. Raises InputError if that is missing, is outside `root`, or holds secrets."""
    target, root = Path(os.path.realpath(link)), root.resolve()
    shown = f"{link.parent.name}/{link.name}"
    if not exists(link):
        raise InputError(f"The link {shown} leads to nothing. Correct it, or remove it.")
    if not target.is_relative_to(root):
        raise InputError(
            f"The link {shown} leads out of the folder that was given. Put a copy in its place, "
            "or give a folder that holds both."
        )
    inside = target.relative_to(root)
    if ".git" in inside.parts or is_secret_name(inside.as_posix()) or _holds_secrets(target):
        raise InputError(f"The link {shown} leads to {target.name}, which may hold secrets. Remove the link.")
    return target


def reach_of(folder: Path) -> Path:
    """Return where the skills that a folder links to may lie.

    Skill installers fill a user's folder with links to anywhere. A repository may be a stranger's, so its links
    must stay inside it.
    """
    return repository_of(folder) or Path(folder.anchor)


@dataclass
class SkillCopier:
    """Replaces the links that stand for skills, and those that lead out of a skill, with copies."""

    root: Path
    """The folder that the user gave."""
    blobs: Blobs
    reach: Path | None = None
    """A wider folder, in which a link may lead to a skill and to nothing else."""
    secret_files: list[str] = field(default_factory=list[str])
    """The files that were left out of the copies."""
    _entry_count: int = 0

    def copy_into(self, tree: Tree, folder: Path, works: Callable[[Path], bool] = lambda _: False) -> Tree:
        """Return the tree of `folder` with the copies. A link for which `works` is true is kept."""
        return self._copied(tree, folder, works, self.root, ())

    def _copied(
        self, tree: Tree, folder: Path, works: Callable[[Path], bool], root: Path, followed: tuple[Path, ...]
    ) -> Tree:
        copied = dict(tree)
        for name, entry in tree.items():
            link = folder / name
            if entry.kind != "link" or works(link):
                continue
            if not (_stands_for_skills(link) or _leaves(link, folder)):
                continue

            own_root = self._root_for(link, folder, root)
            target = link_target(link, own_root)
            if target in followed or link.parent.resolve().is_relative_to(target):
                continue  # A copy would never end.
            if target.is_file():
                copied[name] = read_file(target, self.blobs)
            elif target.is_dir():
                files = self._read(target)
                inner = self._copied(files, target, lambda _: False, own_root, (*followed, target))
                copied[name] = FOLDER
                copied |= {f"{name}/{path}": entry for path, entry in inner.items()}
        return copied

    def _root_for(self, link: Path, folder: Path, root: Path) -> Path:
        """Return `root`, or the skill's own folder if the link stands for a skill that is within reach."""
        target = Path(os.path.realpath(link))
        if not self.reach or target.is_relative_to(root.resolve()) or not target.is_relative_to(self.reach):
            return root
        if link.name == target.name == SKILL_FILE:
            return target.parent
        is_skills = (target / SKILL_FILE).exists() or (target.name == "skills" and _is_skills(target))
        return target if is_skills and not _skill_above(link, folder) else root

    def _read(self, folder: Path) -> Tree:
        tree = read_checkout(folder, self.blobs, self.secret_files)
        self._entry_count += len(tree)
        if self._entry_count > ARCHIVE_MEMBERS:
            raise InputError(f"The skills' links lead to more than {ARCHIVE_MEMBERS} files. Remove some.")
        return tree


def _is_cache(path: Path) -> bool:
    """Whether this is cached bytecode. Bytecode without its source is not, since a task may be about it."""
    source = path.parent.parent / f"{path.name.partition('.')[0]}.py"
    return path.name == "__pycache__" or (path.parent.name == "__pycache__" and source.exists())


def _holds_secrets(file: Path) -> bool:
    sign = _SECRET_CONTENT.get(file.suffix or file.name)
    return is_secret_name(file.name) or bool(sign and file.is_file() and sign in file.read_bytes())


def _is_skills(path: Path) -> bool:
    """Whether this is a skill's main file, its folder, or a folder of skills."""
    if path.is_dir():
        return (path / SKILL_FILE).exists() or any(path.glob(f"*/{SKILL_FILE}"))
    return path.name == SKILL_FILE


def _stands_for_skills(link: Path) -> bool:
    if link.name == SKILL_FILE:
        return True
    return _is_skills(link) if exists(link) else link.parent.name == "skills"


def _leaves(link: Path, folder: Path) -> bool:
    """Whether a link in a skill leads to files beside that skill. An absolute one may mean a path in the sandbox."""
    if link.readlink().is_absolute() or not exists(link):
        return False
    skill = _skill_above(link, folder)
    return skill is not None and not link.resolve().is_relative_to(skill.resolve())


def _skill_above(link: Path, folder: Path) -> Path | None:
    for parent in link.parents:
        if parent.is_relative_to(folder) and (parent / SKILL_FILE).exists():
            return parent
    return None
