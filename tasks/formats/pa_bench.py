"""PA-bench's format: one folder per scenario, with `task.json`, `data.json` and `verifier.py`."""

import ast
import json
import re
import warnings
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from ..errors import InputError, describe_invalid
from ..files import Blobs
from ..folders import read_file
from ..limits import MEGABYTE, TASK_FILE_BYTES, check_size
from ..model import APPS_COMMAND, Apps, Labels, Task
from ..text import shorten
from .app_state import AppState
from .blocks import Block
from .broken import BrokenTaskError
from .front_matter import DeclaredLabels

FILES = ("task.json", "data.json", "verifier.py")
SOLUTION = "solution.sh"
STATE_BYTES = 32 * MEGABYTE

HOW_TO_REACH_THE_APPS = (
    "You act for me in my mail and my calendar. If you have their tools, such as search_mail and list_events, "
    f"use those. Otherwise use the shell command `{APPS_COMMAND}`: run alone, it lists the same operations. "
    "Take today's date and my time zone from get_today, not from the computer."
)

Pixels = Annotated[int, Field(ge=480, le=3840)]
Model = TypeVar("Model", bound=BaseModel)


class Card(Block):
    """`task.json`. PA-bench's own scenarios have only the first two keys."""

    type: str = Field(min_length=1)
    description: str = Field(min_length=1)
    name: str = ""
    labels: DeclaredLabels = Field(default_factory=DeclaredLabels)
    timeout_seconds: float = Field(default=1200, gt=0, le=86_400)
    step_limit: PositiveInt = 100
    resolution: tuple[Pixels, Pixels] = (1280, 800)


def find(root: Path) -> list[Path]:
    """A folder that lacks one of the three files still counts, so that the lack is reported."""
    for folders in ([root], root.glob("*"), root.glob("data/*")):
        if scenarios := [one for one in folders if sum((one / name).is_file() for name in FILES) >= 2]:
            return sorted(scenarios)
    return []


def read(path: Path, blobs: Blobs) -> Task:
    card = _parse(path / "task.json", Card, TASK_FILE_BYTES)
    _parse(path / "data.json", AppState, STATE_BYTES)

    verifier = _verifier(path / "verifier.py")

    request = card.description.strip()
    return Task(
        id=path.name,
        name=card.name or card.type.replace("_", " ").capitalize(),
        stem=path.name,
        declared_id=path.name,
        labels=Labels(
            scenario=card.labels.scenario or f"Personal_Assistant/{card.type}",
            capabilities=card.labels.capabilities or ("Tool_Use", "Planning"),
            complexity=card.labels.complexity or "L3",
            modality=card.labels.modality.type,
            environment=card.labels.environment,
            source=card.labels.source or "pa-bench",
            category=card.type,
        ),
        prompt=f"{request}\n\n{HOW_TO_REACH_THE_APPS}",
        timeout_seconds=card.timeout_seconds,
        runtime="stock",
        apps=Apps(
            state=read_file(path / "data.json", blobs),
            request=request,
            step_limit=card.step_limit,
            resolution=card.resolution,
        ),
        checker="verifier",
        checks=verifier,
        solution=_text(path / SOLUTION, TASK_FILE_BYTES) if (path / SOLUTION).exists() else "",
    )


def _verifier(file: Path) -> str:
    code = _text(file, TASK_FILE_BYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        raise BrokenTaskError(f"{file.name} is not valid Python: {error.msg}.", error.lineno or 1) from error

    if not re.search(r"\bvalidation_function\b", code):
        raise InputError(f"{file.name} has nothing to call. Define validation_function(state) in it.")
    return code


def _text(file: Path, most: int) -> str:
    if not file.is_file():
        raise InputError(f"There is no {file.name}. A scenario needs {', '.join(FILES)}.")
    if not file.resolve().is_relative_to(file.parent.parent.resolve()):
        raise InputError(f"{file.name} leads out of the suite's folder. Copy the file into the scenario.")

    check_size(file, most)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(file: Path, shape: type[Model], most: int) -> Model:
    try:
        return shape.model_validate(json.loads(_text(file, most)))
    except json.JSONDecodeError as error:
        raise BrokenTaskError(f"{file.name} is not valid JSON: {error.msg}.", error.lineno) from error
    except RecursionError:
        raise InputError(f"{file.name} is nested too deeply. Flatten it.") from None
    except ValidationError as error:
        raise InputError(f"In {file.name}, {shorten(describe_invalid(error), 600)}") from error
