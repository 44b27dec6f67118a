"""A skill's evals, as their authors keep them: in one skill's folder, in a plug-in, or in a repository of many.

Unlike in the other formats, one file holds many tasks. The skill is no part of them. A variant installs it, so that
the same tasks can be run with it, without it, and with its next version.
"""

import os
import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import mapping
from pawbench_mcp.tasks.common.limits import ARCHIVE_MEMBERS, TASK_FILE_BYTES
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.folders import SKILL_FILE
from pawbench_mcp.tasks.formats.reading import BrokenTaskError, as_typed
from pawbench_mcp.tasks.formats.skills import json_cases, plugin_cases
from pawbench_mcp.tasks.formats.skills.case import Case, Place, Skill, task_of
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Problem, Task
from pawbench_mcp.tasks.skills import (
    CASE_FILES,
    SKILL_BYTES,
    SkillText,
    evals_folder,
    holds_cases,
    is_fixture,
)

NO_EVALS = (
    "This holds a skill, but no evals. Write evals/evals.json, as in "
    '{"evals": [{"prompt": "...", "assertions": ["..."]}]}, or evals/triggers.json, as in '
    '[{"query": "...", "should_trigger": true}]. If they lie elsewhere, give the folder that holds both.'
)

_NEVER_SEARCHED = frozenset(
    {".git", ".venv", "venv", "node_modules", "__pycache__", "site-packages", "__macosx"}
)


def read_evals(root: Path, blobs: Blobs) -> tuple[list[Task], list[Problem]] | None:
    """Read all the cases under `root`, and name each that is left out. It is None if `root` holds no skill."""
    reader = _Reader(root.resolve(), blobs)
    paths = reader.search()
    if not reader.skills:
        return None
    for path in paths:
        with reader.naming_faults(path):
            reader.read(path)
    return list(reader.tasks.values()), reader.problems


@dataclass
class _Reader:
    root: Path
    blobs: Blobs
    skills: list[Skill] = field(default_factory=list[Skill])
    tasks: dict[str, Task] = field(default_factory=dict[str, Task])
    problems: list[Problem] = field(default_factory=list[Problem])
    _ids_by_content: dict[str, str] = field(default_factory=dict[str, str])

    def search(self) -> list[Path]:
        """Find the skills, and return the files and folders that hold cases. Links to folders are not followed."""
        found: list[Path] = []
        for count, (parent, folders, files) in enumerate(os.walk(self.root, onerror=self._name_unsearched)):
            if count > ARCHIVE_MEMBERS:
                raise InputError(
                    f"It holds more than {ARCHIVE_MEMBERS} folders. Give only the skills' folder."
                )
            folder = Path(parent)
            is_in_evals = self._evals_folder(folder / SKILL_FILE) is not None
            folders[:] = sorted(name for name in folders if name.lower() not in _NEVER_SEARCHED)
            if is_in_evals and any(name in files for name in CASE_FILES):
                found.append(folder)
                folders.clear()
                continue
            if is_in_evals:
                folders[:] = [name for name in folders if not is_fixture(self._inside(folder / name))]
            for name in folders:
                self._name_linked_evals(folder / name)
            if SKILL_FILE in files:
                text = SkillText.of(self._start_of(folder / SKILL_FILE, SKILL_BYTES))
                self.skills.append(Skill(folder, text.name or folder.name))
            found += [folder / name for name in sorted(files) if self._has_cases(folder / name, is_in_evals)]

        # Where two files have the same id or the same case, the one with the usual name keeps it.
        return sorted(found, key=lambda path: path.parts[-2:] != ("evals", "evals.json"))

    def read(self, path: Path) -> None:
        place = self._place_of(path)
        if path.is_dir():
            self._add(plugin_cases.read_case(path, place), place)
        elif path.suffix.lower() == ".md":
            self._add(plugin_cases.read_query(path, place), place)
        else:
            entries, header = json_cases.entries_in(place.text_of(path))
            for number, entry in enumerate(entries, 1):
                with self.naming_faults(path, f"Case {number}: "):
                    self._add(json_cases.read_case(mapping(entry), header, path, place), place)

    @contextmanager
    def naming_faults(self, path: Path, which: str = "") -> Generator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            line = error.line if isinstance(error, BrokenTaskError) else None
            self.problems.append(Problem(file=self._relative(path), line=line, message=f"{which}{error}"))

    def _add(self, case: Case, place: Place) -> None:
        # The skills are installed without their plug-in, so no harness would know `/plugin:skill`.
        command = re.match(r"\s*/([\w.-]+:)([\w-]+)", case.prompt)
        if command and any(skill.is_called(command[2]) for skill in place.skills):
            case.prompt = case.prompt.replace(command[1], "", 1)
            case.ignored.append(f"the prefix {command[1]} of its command")

        task = task_of(case, as_typed(place.evals.parent.name))
        content = task.model_dump_json(exclude={"id", "stem", "declared_id", "name"})
        if content in self._ids_by_content:  # A copy would pass for further evidence.
            message = f"The case {task.id} is the same as {self._ids_by_content[content]}, which is run in its place."
            self.problems.append(
                Problem(file=self._relative(place.source), kind="duplicate_id", message=message)
            )
            return

        wanted, number = task.id, 1
        while task.id.casefold() in self.tasks:
            number += 1
            new_id = f"{wanted}--{number}"
            task = task.model_copy(update={"id": new_id, "stem": new_id, "declared_id": new_id})
        self.tasks[task.id.casefold()] = task
        self._ids_by_content[content] = task.id
        if task.unsupported:
            self.problems.append(Problem(file=task.id, kind="unsupported", message=task.why_unsupported))

    def _has_cases(self, file: Path, is_in_evals: bool) -> bool:
        suffix = file.suffix.lower()
        if file.name.startswith(".") or file.name.endswith(".schema.json"):
            return False
        if suffix == ".json" and (is_in_evals or file.name.lower() == "evals.json"):
            return True
        if suffix == ".json":
            return holds_cases(
                file.name, self._start_of(file, TASK_FILE_BYTES).decode("utf-8-sig", "replace")
            )
        if suffix == ".md" and is_in_evals:
            return bool(re.search(rb"^should_trigger:", self._start_of(file, SKILL_BYTES), re.MULTILINE))
        return False

    def _place_of(self, path: Path) -> Place:
        """Cases are about the skill that they lie in, or else about the skills that lie beside their folder."""
        evals = self._evals_folder(path / "case" if path.is_dir() else path) or path.parent
        source = path / "graders" if path.is_dir() else path
        for folder in path.parents:
            if skills := [skill for skill in self.skills if skill.folder == folder]:
                return Place(self.root, evals, source, skills, self.blobs)

        for folder in evals.parents if evals != self.root else [self.root]:
            if skills := [skill for skill in self.skills if skill.folder.is_relative_to(folder)]:
                return Place(self.root, evals, source, skills, self.blobs)
            if (folder / ".claude-plugin" / "plugin.json").is_file():
                break
        raise InputError("Its plug-in has no skill, and only skills can be installed in every harness.")

    def _evals_folder(self, file: Path) -> Path | None:
        """A skill, or a category of skills, may also have a name such as `evaluation`."""
        folder = evals_folder(self._inside(file))
        if not folder:
            return None
        below = [above for above in file.parents if above.is_relative_to(self.root / folder)]
        return None if any(exists(above / SKILL_FILE) for above in below) else self.root / folder

    def _name_linked_evals(self, link: Path) -> None:
        leads_out = link.is_symlink() and not Path(os.path.realpath(link)).is_relative_to(self.root)
        if leads_out and (link.name == "evals" or exists(link / "evals")):
            message = (
                "This link leads to evals outside the folder that was given. Add the folder that it leads to."
            )
            self.problems.append(Problem(file=self._relative(link), message=message))

    def _start_of(self, file: Path, most: int) -> bytes:
        with self.naming_faults(file):
            if file.is_file() and file.resolve().is_relative_to(self.root):
                with file.open("rb") as opened:
                    return opened.read(most)
        return b""

    def _name_unsearched(self, error: OSError) -> None:
        message = f"This folder was not searched for cases. {error.strerror}. Make it readable."
        self.problems.append(Problem(file=self._relative(Path(error.filename)), message=message))

    def _inside(self, path: Path) -> PurePosixPath:
        return PurePosixPath(path.relative_to(self.root))

    def _relative(self, path: Path) -> str:
        return as_typed(str(self._inside(path)))
