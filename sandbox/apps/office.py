"""One user's mail, calendar and travel, their clock, and the base of the operations that change them.

The state stays the plain JSON that the scenario gave, and is changed in place, so that fields which the apps
do not know reach the verifier unchanged.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json, as_list, without_nulls
from pawbench_mcp.tasks.model import Frozen

# Far enough from the ends of the calendar that no sum of dates overflows.
YEARS = range(1900, 2200)

MAX_NAMES = 200

Line = Annotated[str, Field(max_length=1000)]
Text = Annotated[str, Field(max_length=100_000)]
Names = Annotated[
    list[Annotated[str, Field(max_length=20_000)]], Field(max_length=MAX_NAMES), BeforeValidator(as_list)
]
"""People or labels. An item may hold several, since a form or a command line gives a list as one string."""


@dataclass(frozen=True)
class Clock:
    """The apps' clock, fixed at one moment. Times are stored in UTC, and shown and entered in the user's zone."""

    stamp: str
    """The scenario's `today`."""
    zone: ZoneInfo

    @property
    def now(self) -> datetime:
        return self.local(self.stamp)

    def local(self, stamp: str) -> datetime:
        return datetime.fromisoformat(stamp).astimezone(self.zone)

    def at(self, day: date, hour: int = 0) -> datetime:
        return datetime.combine(day, time(hour), self.zone)

    def show(self, stamp: str) -> str:
        return self.local(stamp).isoformat(timespec="minutes")

    def read_day(self, text: str) -> date:
        """Parse a date. Empty text means today."""
        if not text:
            return self.now.date()
        return self.read(text.replace("/", "-"), "date").date()

    def read(self, text: str, what: str) -> datetime:
        """Parse an ISO time. One that has no offset is in the user's zone. Raises InputError."""
        try:
            written = datetime.fromisoformat(text.strip())
        except ValueError:
            raise InputError(
                f"The {what} {text[:60]!r} cannot be read. Write a date as {self.now:%Y-%m-%d}, "
                f"and a time as {self.now:%Y-%m-%d}T14:30."
            ) from None
        if written.year not in YEARS:
            raise InputError(f"The {what} must be in the years {YEARS[0]} to {YEARS[-1]}.")

        moment = written.replace(tzinfo=written.tzinfo or self.zone).astimezone(UTC).astimezone(self.zone)
        if not written.tzinfo and moment.replace(tzinfo=None) != written:
            raise InputError(
                f"There is no {written:%H:%M} on {written:%Y-%m-%d} in {self.zone}, as the clocks go forward. "
                "Choose another time."
            )
        return moment

    def read_change(self, text: str | None, what: str, current: datetime) -> datetime:
        """Parse a time that replaces `current`. Raises InputError.

        `current` itself is returned if the text is None or shows the same minute. In the hour that is repeated
        when the clocks go back, a time without an offset stays on the same side of the change as `current`.
        """
        if text is None:
            return current
        moment = self.read(text, what)
        if not datetime.fromisoformat(text.strip()).tzinfo:
            moment = moment.replace(fold=current.fold)
        if moment.timestamp() == current.replace(second=0, microsecond=0).timestamp():
            return current
        return moment


class Office:
    """The state of the apps."""

    def __init__(self, state: Json) -> None:
        self.state = state
        self.mail: Json = state["gomail"]
        self.calendar: Json = state["gocalendar"]
        self.messages: list[Json] = self.mail["emails"]
        self.events: list[Json] = self.calendar["events"]
        self.clock = Clock(state["today"], ZoneInfo(self.calendar["user"]["timezone"]))
        self.user: Json = {"name": self.mail["user"]["name"], "email": self.mail["user"]["email"]}
        self.travel: Json | None = state.get("travel")
        """The travel site's data, if the scenario has one."""
        self.bookings: list[Json] = [] if self.travel is None else self.travel.setdefault("bookings", [])
        self._used_ids = {item["id"] for item in [*self.messages, *self.events, *self.bookings]}
        self._used_ids |= {message["threadId"] for message in self.messages}

    @staticmethod
    def load(content: bytes) -> "Office":
        return Office(json.loads(content.decode("utf-8-sig")))

    def dump(self) -> bytes:
        return json.dumps(self.state).encode()

    @property
    def others_events(self) -> dict[str, list[Json]]:
        return self.calendar.get("otherUsersEvents", {})

    def is_user(self, person: Json) -> bool:
        return person["email"].casefold() == self.user["email"].casefold()

    def new_id(self, prefix: str) -> str:
        """Return an unused id. Ids are sequential, so that the same actions always give the same state."""
        number = 1
        while f"{prefix}{number}" in self._used_ids:
            number += 1
        self._used_ids.add(f"{prefix}{number}")
        return f"{prefix}{number}"

    def changes_since(self, earlier: "Office") -> Json:
        changes = {
            "emails": _differences(earlier.messages, self.messages),
            "events": _differences(earlier.events, self.events),
        }
        if self.travel is not None:
            changes["bookings"] = _differences(earlier.bookings, self.bookings)
        return changes


class Operation(Frozen):
    """Something that a user can do in the apps. The pages and the tools both go through these.

    The fields are its arguments, and a subclass's docstring is what an agent reads about it.
    """

    # Cells first use these in several threads at once, and pydantic's deferred build is not thread-safe.
    model_config = ConfigDict(defer_build=False, coerce_numbers_to_str=True, use_attribute_docstrings=True)

    @classmethod
    def given(cls, arguments: Mapping[str, object]) -> Self:
        """Validate the arguments and build the operation. A null counts as left out. Raises InputError."""
        for name in arguments:
            if name not in cls.model_fields:
                raise unknown("argument", name, cls.model_fields)
        try:
            return cls.model_validate(without_nulls(dict(arguments)))
        except ValidationError as error:
            raise InputError(f"Correct these arguments. {describe_invalid(error)}.") from None

    @abstractmethod
    def run(self, office: Office) -> Json:
        """Carry out the operation and return its result. If it raises InputError, nothing has changed."""


def stamp_of(moment: datetime) -> str:
    """Format a time as the state stores it and as verifiers expect it: in UTC, with milliseconds."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _differences(before: Iterable[Json], after: Iterable[Json]) -> Json:
    old = {item["id"]: item for item in before}
    new = {item["id"]: item for item in after}

    added: list[Json] = []
    changed: Json = {}
    for key, item in new.items():
        if key not in old:
            added.append(item)
        elif item != old[key]:
            changed[key] = _changed_fields(old[key], item)

    deleted = [item for key, item in old.items() if key not in new]
    return {"added": added, "changed": changed, "deleted": deleted}


def _changed_fields(old: Json, new: Json) -> Json:
    changes: Json = {}
    for name in old | new:
        if old.get(name) != new.get(name):
            changes[name] = {"from": old.get(name), "to": new.get(name)}
    return changes
