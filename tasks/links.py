"""Links that would be dead in a sandbox, and are replaced with copies of what they lead to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import ARCHIVE_MEMBERS
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.folders import holds_secrets, is_secret_name, read_checkout, read_file
from pawbench_mcp.tasks.model.files import FOLDER, Blobs, Tree

SKILL_FILE = "SKILL.md"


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
    if ".git" in inside.parts or is_secret_name(inside.as_posix()) or holds_secrets(target):
        raise InputError(f"The link {shown} leads to {target.name}, which may hold secrets. Remove the link.")
    return target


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
            if entry.kind != "link" or works(link) or not (_stands_for_skills(link) or _leaves(link, folder)):
                continue

            own_root = self._root_for(link, folder, root)
            target = link_target(link, own_root)
            if target in followed or link.parent.resolve().is_relative_to(target):
                continue  # A copy would never end.
            if target.is_file():
                copied[name] = read_file(target, self.blobs)
            elif target.is_dir():
                inner = self._copied(
                    self._read(target), target, lambda _: False, own_root, (*followed, target)
                )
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


def reach_of(folder: Path) -> Path:
    """Return where the skills that a folder links to may lie.

    Skill installers fill a user's folder with links to anywhere. A repository may be a stranger's, so its links
    must stay inside it.
    """
    for above in (folder, *folder.parents):
        if (above / ".git").exists():
            return above
    return Path(folder.anchor)


def _is_skills(path: Path) -> bool:
    """Whether this is a skill's main file, its folder, or a folder of skills."""
    if path.is_dir():
        return (path / SKILL_FILE).exists() or any(path.glob(f"*/{SKILL_FILE}"))
    return path.name == SKILL_FILE


def _stands_for_skills(link: Path) -> bool:
    is_dead = not exists(link)
    return link.name == SKILL_FILE or (link.parent.name == "skills" if is_dead else _is_skills(link))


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
