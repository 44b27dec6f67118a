"""PA-bench's format: one folder per scenario, with `task.json`, `data.json` and `verifier.py`."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.limits import MEGABYTE, TASK_FILE_BYTES
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.formats.front_matter import DeclaredLabels
from pawbench_mcp.tasks.formats.reading import (
    Block,
    BrokenTaskError,
    M,
    as_saved,
    as_typed,
    check_syntax,
    read_text,
    read_wrong_solutions,
)
from pawbench_mcp.tasks.model.files import Blobs, file_entry
from pawbench_mcp.tasks.model.task import APPS_COMMAND, RESOLUTION, STEP_LIMIT, Apps, Labels, Task
from pawbench_mcp.tasks.model.travel import Travel

FILES = ("task.json", "data.json", "verifier.py")
STATE_BYTES = 32 * MEGABYTE

HOW_TO_REACH_THE_APPS = (
    "You act for me in my mail and my calendar. If you have their tools, such as search_mail and list_events, "
    f"use those. Otherwise use the shell command `{APPS_COMMAND}`: run alone, it lists the same operations. "
    "Take today's date and my time zone from get_today, not from the computer."
)
HOW_TO_BOOK_TRAVEL = "My travel site is reached in the same way, with search_flights, search_hotels and book."


def _has_an_offset(text: str) -> str:
    if not re.search(r"T.*(Z|[+-]\d\d:\d\d)$", text):
        raise ValueError("write a time in UTC, as 2026-01-31T14:30:00Z")
    datetime.fromisoformat(text)
    return text


Stamp = Annotated[str, AfterValidator(_has_an_offset)]
Pixels = Annotated[int, Field(ge=480, le=3840)]


class Card(Block):
    """`task.json`. PA-bench's own scenarios have only the first two keys."""

    type: str = Field(min_length=1)
    description: str = Field(min_length=1)
    name: str = ""
    labels: DeclaredLabels = Field(default_factory=DeclaredLabels)
    timeout_seconds: float = Field(default=1200, gt=0, le=86_400)
    step_limit: PositiveInt = STEP_LIMIT
    resolution: tuple[Pixels, Pixels] = RESOLUTION


class AppRecord(BaseModel):
    """A part of `data.json`, with the fields that the apps need. It only validates, and other fields are kept."""

    model_config = ConfigDict(defer_build=True)


class Person(AppRecord):
    email: str
    name: str | None = None


class Named(AppRecord):
    id: str
    name: str


class Message(AppRecord):
    model_config = ConfigDict(alias_generator=lambda name: "from" if name == "sender" else name)

    id: str
    threadId: str
    sender: Person
    to: list[Person]
    cc: list[Person] = []
    bcc: list[Person] = []
    subject: str
    body: str
    quotedContent: str | None = None
    timestamp: Stamp
    labels: list[str]


class Solution(AppRecord):
    name: str


class Conference(AppRecord):
    conferenceSolution: Solution


class Event(AppRecord):
    id: str
    title: str
    start: Stamp
    end: Stamp
    location: str | None = None
    description: str | None = None
    attendees: list[Person] = []
    conferenceData: Conference | None = None


class MailUser(AppRecord):
    name: str
    email: str


class Mail(AppRecord):
    user: MailUser
    emails: list[Message]
    labels: list[Named] = []
    contacts: list[Person] = []


class CalendarUser(AppRecord):
    timezone: ZoneInfo


class Calendar(AppRecord):
    user: CalendarUser
    events: list[Event]
    calendars: list[Named] = []
    otherUsersEvents: dict[str, list[Event]] = {}
    userDirectory: list[Person] = []


class AppState(AppRecord):
    today: Stamp
    gomail: Mail
    gocalendar: Calendar
    travel: Travel | None = None


def find(root: Path) -> list[Path]:
    """List the scenario folders. One that lacks one of the three files counts too, so that this is reported."""
    for folders in ([root], root.glob("*"), as_saved(root, "data").glob("*")):
        if scenarios := sorted(filter(_is_scenario, folders)):
            return scenarios
    return []


def read(path: Path, blobs: Blobs) -> Task:
    card_file = as_saved(path, "task.json")
    state_file = as_saved(path, "data.json")
    verifier_file = as_saved(path, "verifier.py")
    solution_file = as_saved(path, "solution.sh")

    card = _parse(card_file.name, _text(card_file), Card)
    verifier = _text(verifier_file)
    check_syntax(verifier, f"{verifier_file.name} is not valid Python")
    if not re.search(r"\bvalidation_function\b", verifier):
        raise InputError(
            f"{verifier_file.name} has nothing to call. Define validation_function(state) in it."
        )

    state = _text(state_file, STATE_BYTES)
    folder_name = as_typed(path.name)
    task = Task(
        id=folder_name,
        name=card.name or card.type.replace("_", " ").capitalize(),
        stem=folder_name,
        declared_id=folder_name,
        labels=Labels(
            scenario=card.labels.scenario or f"Personal_Assistant/{card.type}",
            capabilities=card.labels.capabilities or ("Tool_Use", "Planning"),
            complexity=card.labels.complexity or "L3",
            modality=card.labels.modality.type,
            environment=card.labels.environment,
            source=card.labels.source or "pa-bench",
            category=card.type,
        ),
        prompt=card.description.strip(),
        timeout_seconds=card.timeout_seconds,
        runtime="stock",
        checks=verifier,
        solution=_text(solution_file) if solution_file.exists() else "",
        wrong_solutions=read_wrong_solutions(path),
    )
    return with_apps(task, state, state_file.name, blobs, card.step_limit, card.resolution)


def with_apps(
    task: Task,
    state: str,
    file_name: str,
    blobs: Blobs,
    step_limit: int = STEP_LIMIT,
    resolution: tuple[int, int] = RESOLUTION,
) -> Task:
    """Give a task apps that start in `state`, the text of a `data.json`. Its checks become their verifier."""
    has_travel = _parse(file_name, state, AppState).travel is not None

    # The text is kept, not the bytes, so that a checkout with other line ends has the same hash.
    start = file_entry(blobs, state.encode())
    apps = Apps(state=start, request=task.prompt, step_limit=step_limit, resolution=resolution)
    prompt = f"{task.prompt}\n\n{HOW_TO_REACH_THE_APPS}"
    if has_travel:
        prompt += f" {HOW_TO_BOOK_TRAVEL}"
    turns = [turn.model_copy(update={"message": prompt}) for turn in task.turns[:1]]
    changes = {"apps": apps, "prompt": prompt, "turns": (*turns, *task.turns[1:]), "checker": "verifier"}
    return task.model_copy(update=changes)


def _is_scenario(folder: Path) -> bool:
    return sum(as_saved(folder, name).is_file() for name in FILES) >= 2


def _text(file: Path, most: int = TASK_FILE_BYTES) -> str:
    if not file.is_file():
        raise InputError(f"There is no {file.name}. A scenario needs {', '.join(FILES)}.")
    if not file.resolve().is_relative_to(file.parent.parent.resolve()):
        raise InputError(f"{file.name} leads out of the suite's folder. Copy the file into the scenario.")
    return read_text(file, file.name, most)


def _parse(name: str, text: str, shape: type[M]) -> M:
    try:
        return shape.model_validate(json.loads(text))
    except json.JSONDecodeError as error:
        raise BrokenTaskError(f"{name} is not valid JSON: {error.msg}.", error.lineno) from error
    except RecursionError:
        raise InputError(f"{name} is nested too deeply. Flatten it.") from None
    except ValidationError as error:
        raise InputError(f"In {name}, {shorten(describe_invalid(error), 600)}") from error
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
