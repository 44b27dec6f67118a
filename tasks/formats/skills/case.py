"""What every kind of skill eval is read into, and the task that is made from that."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.folders import LITTER, is_secret_name, read_file, read_folder
from pawbench_mcp.tasks.formats.reading import as_saved, as_typed, read_text
from pawbench_mcp.tasks.model.files import Blobs, Tree
from pawbench_mcp.tasks.model.skills import OUTPUTS, TRIGGERS, Grader, SkillCase
from pawbench_mcp.tasks.model.task import GradingType, Labels, Task, Weights

OUTPUT_SECONDS = 900
TRIGGER_SECONDS = 600

_RUBRIC = (
    "Score each numbered statement 1 if it holds, and 0 if it does not. The total is their mean, with any weights "
    "that are given. Whether a skill was chosen or its SKILL.md was read is measured elsewhere, so leave out a "
    "statement that says only that, unless there is no other."
)


@dataclass(frozen=True)
class Skill:
    folder: Path
    title: str
    """The name in its front matter."""

    @property
    def name(self) -> str:
        return as_typed(self.folder.name)

    def is_called(self, written: str) -> bool:
        """A plug-in's skill may be written as `plugin:skill`."""
        return written.rpartition(":")[2].casefold() in (self.name.casefold(), self.title.casefold())


@dataclass(frozen=True)
class Place:
    """Where a file of cases lies. Nothing is read from outside `root`, which is the folder that the user gave."""

    root: Path
    evals: Path
    source: Path
    """The file that holds the cases, or the graders of a case that is a folder."""
    skills: list[Skill]
    """Those that its cases may be about."""
    blobs: Blobs

    def find(self, folder: Path, relative: str) -> Path:
        """Return the real path of a file that a case names. Raises InputError if it must not be read."""
        if "\0" in relative:
            raise InputError(f"The path {relative!r} has a NUL character. Remove it.")
        path = Path(os.path.realpath(as_saved(folder, relative)))
        if not path.is_relative_to(self.root):
            raise InputError(f"{relative} leads out of the folder that was given. Put a copy in its place.")
        if self._is_private(path):
            raise InputError(f"{relative} may hold secrets. If it is made up, put it in the folder of evals.")
        return path

    def text_of(self, file: Path) -> str:
        path = self.find(file.parent, file.name)
        if not path.is_file():
            raise InputError(f"{as_typed(file.name)} is not a file. Put one in its place.")
        return read_text(path, as_typed(file.name))

    def store(self, path: Path, destination: str) -> Tree:
        """Store a file or a folder that `find` returned, under its path in the workspace."""
        if self.source.is_relative_to(path):
            raise InputError(
                f"The input {destination} holds the evals, which the agent must not see. Name its files."
            )
        if path.is_file():
            return {destination: read_file(path, self.blobs)}
        tree = read_folder(path, self.blobs, LITTER | {".git"}, self._is_private)
        return {f"{destination}/{name}".lstrip("/"): entry for name, entry in tree.items()}

    def _is_private(self, path: Path) -> bool:
        """Among the evals, a file such as `.env` is a fixture."""
        inside = path.relative_to(self.root)
        is_fixture = self.evals != self.root and path.is_relative_to(self.evals)
        return ".git" in inside.parts or (is_secret_name(inside.as_posix()) and not is_fixture)


@dataclass
class Case:
    prompt: str
    skills: list[Skill]
    id: str = ""
    name: str = ""
    should_trigger: bool | None = None
    expected: str = ""
    statements: list[tuple[str, float]] = field(default_factory=list[tuple[str, float]])
    """What the judge is to decide, each with its weight."""
    graders: list[Grader] = field(default_factory=list[Grader])
    files: Tree = field(default_factory=Tree)
    missing_files: list[str] = field(default_factory=list[str])
    scaffold: str = ""
    scaffold_files: Tree = field(default_factory=Tree)
    seconds: float | None = None
    tags: list[str] = field(default_factory=list[str])
    ignored: list[str] = field(default_factory=list[str])
    unsupported: list[str] = field(default_factory=list[str])


def task_of(case: Case, owner: str) -> Task:
    """Make a case's task. One with nothing to grade but the skill's use is a trigger case. Raises InputError.

    `owner` starts the id of a case that is about several skills.
    """
    prompt = case.prompt.strip()
    if not prompt:
        raise InputError("It has no prompt. Add one.")
    statements = case.statements
    if case.expected and not statements and not case.graders:
        statements = [("The work is what its author expected.", 1.0)]
    is_trigger = not statements and not case.graders
    if is_trigger and case.should_trigger is None and not case.unsupported:
        raise InputError(
            "Nothing here can grade it. Add expected_output, assertions, a grader or should_trigger."
        )

    names = tuple(sorted({skill.name for skill in case.skills}))
    category = names[0] if len(names) == 1 else owner
    # Trigger files have no ids, and a position would change whenever a query is added.
    own_id = case.id or ("trigger-" if is_trigger else "") + hashlib.sha256(prompt.encode()).hexdigest()[:6]
    task_id = own_id if own_id.startswith(f"{category}-") else f"{category}-{own_id}"
    task_id = re.sub(r"[^\w-]+", "-", task_id).strip("-")[:100]

    grading: GradingType = "automated"
    weights = Weights()
    checks_weight = sum(grader.weight for grader in case.graders)
    if statements and case.graders:
        judge_weight = sum(weight for _, weight in statements)
        grading, weights = "hybrid", Weights(automated=checks_weight, llm_judge=judge_weight, is_gated=False)
    elif statements:
        grading = "llm_judge"

    tags = list(case.tags)
    if case.should_trigger is not None:
        tags.append("should-trigger" if case.should_trigger else "should-not-trigger")
    return Task(
        id=task_id,
        stem=task_id,
        declared_id=task_id,
        name=case.name or one_line(prompt)[:80],
        labels=Labels(
            capabilities=("Skill_Use",),
            grading=grading,
            category=category,
            subset=TRIGGERS if is_trigger else OUTPUTS,
            tags=tuple(tags),
        ),
        prompt=prompt,
        timeout_seconds=case.seconds or (TRIGGER_SECONDS if is_trigger else OUTPUT_SECONDS),
        runtime="stock" if is_trigger and not case.scaffold else "full",
        files=case.files,
        missing_files=tuple(case.missing_files),
        unsupported=tuple(dict.fromkeys(case.unsupported)),
        ignored_keys=tuple(case.ignored),
        expected_behavior=case.expected,
        rubric=_rubric(statements),
        checker="trigger" if is_trigger else "graders",
        weights=weights,
        skill_case=SkillCase(
            skills=names,
            should_trigger=case.should_trigger,
            graders=tuple(case.graders),
            scaffold=case.scaffold,
            scaffold_files=case.scaffold_files,
        ),
    )


def _rubric(statements: list[tuple[str, float]]) -> str:
    paragraphs: list[str] = []
    for number, (text, weight) in enumerate(statements, 1):
        note = "" if weight == 1 else f" (weight {weight:g})"
        paragraphs.append(f"Statement {number}{note}: {text.strip()}")
    return "\n\n".join([_RUBRIC, *paragraphs]) if paragraphs else ""
