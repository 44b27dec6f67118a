"""A skill's main file, and which of the files around it are its evals."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes, without

SKILL_BYTES = 100_000
"""No more of a SKILL.md is read."""

CASE_FILES = ("prompt.md", "case.yaml")

_EVALS_FOLDER = re.compile(r"eval(uation)?s?|evals[-_].+", re.IGNORECASE)
_EVALS_FILE = re.compile(r"(.+[-_.])?evals?([-_](set|cases|queries))?\.json", re.IGNORECASE)
_FIXTURES = re.compile(r"files|fixtures?|inputs?|outputs?|targets|environment|mocks|results|iteration-.*")
_EARLIER_RUN = re.compile(r"((?:.+/)?iteration-\d+)/.*(?:eval_metadata|grading)\.json")
_CASE_LIST = re.compile(r'"(prompt|question|query)"\s*:')


@dataclass(frozen=True)
class SkillText:
    """A SKILL.md. It is not read as YAML, since harnesses accept much that is not."""

    name: str
    description: str
    body: str

    @staticmethod
    def of(content: bytes) -> "SkillText":
        text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        front = re.match(r"\s*---.*?^---[ \t]*$", text, re.DOTALL | re.MULTILINE)

        def value_of(key: str) -> str:
            found = re.search(
                rf"^{key}:[ >|+-]*(.*(?:\n+[ \t]+.*)*)", front[0] if front else text, re.MULTILINE
            )
            return one_line(found[1]) if found else ""

        return SkillText(
            value_of("name").strip("'\""), value_of("description"), text[front.end() if front else 0 :]
        )


def evals_folder(path: PurePosixPath) -> PurePosixPath | None:
    """Return the innermost folder above a relative path whose name says that it holds evals."""
    for folder in path.parents:
        if _EVALS_FOLDER.fullmatch(folder.name):
            return folder
    return None


def is_fixture(path: PurePosixPath) -> bool:
    """Whether a relative path is in a folder, among evals, for the cases' files or the results of earlier runs."""
    named = [folder for folder in (path, *path.parents) if _FIXTURES.fullmatch(folder.name.lower())]
    return any(map(evals_folder, named))


def holds_cases(name: str, text: str) -> bool:
    """Tell a JSON file of cases, wherever it lies. Trigger files have no fixed name."""
    if _EVALS_FILE.fullmatch(name) and _CASE_LIST.search(text):
        return True
    if '"should_trigger"' in text:
        with suppress(ValueError, RecursionError):
            return "$schema" not in json.loads(text)
    return False


def without_evals(skill: Tree, blobs: Blobs) -> Tree:
    """Take a skill's evals out of its files, since they hold the expected outputs.

    A folder with a name such as `eval` may hold the skill's own scripts, so it goes only if it has cases.
    """
    evals: set[str] = set()
    for name, entry in skill.items():
        path = PurePosixPath(name)
        folder = evals_folder(path)
        if path.parts[0].lower() == "evals":
            evals.add(path.parts[0])
        elif earlier_run := _EARLIER_RUN.fullmatch(name):
            evals.add(earlier_run[1])
        elif entry.kind == "file" and path.suffix.lower() in (".json", ".md", ".yaml"):
            text = read_bytes(blobs, entry.digest, TASK_FILE_BYTES).decode("utf-8-sig", "replace")
            is_json = path.suffix.lower() == ".json"
            if folder and (
                path.name in CASE_FILES or "should_trigger:" in text or (is_json and _CASE_LIST.search(text))
            ):
                evals.add(str(folder))
            elif is_json and holds_cases(path.name, text):
                evals.add(name)
    return without(skill, evals.__contains__)
