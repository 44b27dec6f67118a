"""What the readers of all formats share: lenient models for what authors write by hand, and ways to read their files.

Files are found as macOS and Windows would find them, since many suites are written there.
"""

import ast
import re
import threading
import unicodedata
import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES, check_size
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.common.text import printable
from pawbench_mcp.tasks.model.task import WrongSolution

WRONG_SOLUTIONS = "wrong-solutions"
"""The folder, in a task that is a folder, with one bash script for each wrong solution."""

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
"""Matches the start of a Markdown file. Its group is the YAML."""

# Neither step of a parse is thread-safe. `catch_warnings` swaps the filters of the whole process, and `ast.parse`
# keeps its recursion depth in state that threads share, and raises SystemError if another thread changes it.
_PARSE_LOCK = threading.Lock()

M = TypeVar("M", bound=BaseModel)

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class BrokenTaskError(InputError):
    """A fault at a known line of a task's file."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class Block(BaseModel):
    """A mapping with case-insensitive keys. An unknown key is allowed, unless it looks like a misspelt known one."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given

        items = cast(dict[Any, Any], given).items()
        tidy = {str(key).lower(): value for key, value in items if value is not None}
        for key in sorted(tidy.keys() - cls.model_fields.keys()):
            if likely := get_close_matches(key, cls.model_fields.keys() - tidy.keys(), n=1, cutoff=0.8):
                raise ValueError(f"unknown key {key!r}; did you mean {likely[0]!r}?")
        return tidy


class OpenBlock(Block):
    """A block that keeps its unknown keys in `model_extra`, since some are reported or make a task unsupported."""

    model_config = ConfigDict(extra="allow")


def validated(model: type[M], content: object, file: str) -> M:
    """Validate what a file holds. Raises InputError, which names the file and its invalid fields."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"In {file}, {describe_invalid(error)}") from None


def short_for(*keys: str) -> BeforeValidator:
    """Accept a string in place of a mapping in which these keys have that string."""
    return BeforeValidator(lambda value: dict.fromkeys(keys, value) if isinstance(value, str) else value)


def as_typed(name: str) -> str:
    """Normalise a file name to NFC, the form that keyboards give. macOS may store accents as separate characters."""
    return unicodedata.normalize("NFC", printable(name))


def as_saved(folder: Path, relative: str) -> Path:
    """Return `folder / relative`, with a missing name replaced by the only one that differs just in case."""
    path = folder
    for name in relative.split("/"):
        parent, path = path, path / name
        if exists(parent) and not exists(path):
            wanted = unicodedata.normalize("NFC", name).casefold()
            matches = [entry for entry in parent.glob("*") if as_typed(entry.name).casefold() == wanted]
            if len(matches) == 1:
                path = matches[0]
    return path


def folder_above_tasks(task: Path) -> Path | None:
    """Return the parent of the `tasks` folder that holds a task, directly or within two category folders."""
    for folder in task.parents[:3]:
        if folder.name.lower() == "tasks":
            return folder.parent
    return None


def read_text(file: Path, shown: str, most: int = TASK_FILE_BYTES) -> str:
    """Read a UTF-8 file of at most `most` bytes. Raises InputError, in which the file is called `shown`."""
    check_size(file, most)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None


def check_syntax(code: str, complaint: str, first_line: int = 1) -> None:
    """Parse a task's Python without running it. Raises BrokenTaskError, whose message starts with `complaint`."""
    try:
        with _PARSE_LOCK, warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        line = first_line + (error.lineno or 1) - 1
        raise BrokenTaskError(f"{complaint}: {error.msg.rstrip('.?')}.", line) from error
    except ValueError as error:  # A NUL, before Python 3.11.4.
        raise BrokenTaskError(f"{complaint}: {error}.", first_line) from error
    except (RecursionError, MemoryError) as error:
        raise BrokenTaskError(f"{complaint}: the code is nested too deeply.", first_line) from error


def read_wrong_solutions(task_folder: Path) -> tuple[WrongSolution, ...]:
    """Read the wrong solutions in the order of their names. Raises InputError for anything else in their folder."""
    folder = as_saved(task_folder, WRONG_SOLUTIONS)
    solutions: list[WrongSolution] = []
    for file in sorted(folder.glob("*")):
        if file.name.startswith("."):
            continue
        shown = f"{WRONG_SOLUTIONS}/{as_typed(file.name)}"
        if folder.is_symlink() or file.is_symlink():
            raise InputError(
                f"{shown} is behind a link, and links are not followed. Put a copy in its place."
            )
        if not file.is_file() or file.suffix.lower() != ".sh":
            raise InputError(f"{shown} is not a .sh file. Keep only bash scripts in that folder.")
        solutions.append(WrongSolution(name=as_typed(file.stem), script=read_text(file, shown)))
    return tuple(solutions)
