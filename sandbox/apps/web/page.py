"""What a page's function is given and returns, and how the pages write links, dates and times.

The functions on times take a time, or ISO text, that is in the user's zone.
"""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from urllib.parse import urlencode

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.tasks.common.json_values import Json

Fields = dict[str, str]


@dataclass(frozen=True)
class Visit:
    """One request for a page. `asked` reads its query, and `posted` its form."""

    office: Office
    query: Fields
    form: Fields | None = None
    """What was posted. A refused form is shown again with it, so that nothing has to be typed twice."""

    def asked(self, name: str, default: str = "") -> str:
        return self.query.get(name, "").strip() or default

    def posted(self, name: str) -> str:
        return (self.form or {}).get(name, "")


@dataclass(frozen=True)
class Page:
    template: str
    values: Json = field(default_factory=Json)


@dataclass(frozen=True)
class Redirect:
    location: str
    notice: str = ""


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, safe=':@')}" if given else path


def moment(given: datetime | str) -> datetime:
    return datetime.fromisoformat(given) if isinstance(given, str) else given


def time(given: datetime | str) -> str:
    return f"{moment(given):%I:%M %p}".lstrip("0")


def day(given: date | str, usual_year: int | None = None) -> str:
    """Write a day, with its year unless that is `usual_year`."""
    shown = datetime.fromisoformat(given) if isinstance(given, str) else given
    text = f"{shown:%a, %b} {shown.day}"
    return text if shown.year == usual_year else f"{text}, {shown.year}"


def times(start: datetime, end: datetime) -> str:
    """Write an event's times for the calendar's grid, with both days if it ends on another day."""
    if start.date() == end.date():
        return f"{time(start)} to {time(end)}"
    return f"{day(start, start.year)}, {time(start)} to {day(end, start.year)}, {time(end)}"


def period(start: datetime | str, end: datetime | str, is_all_day: bool) -> str:
    """Write when an event takes place, in full."""
    start, end = moment(start), moment(end)
    if is_all_day:
        last_day = end.date() - timedelta(1)
        if last_day == start.date():
            return f"{day(start)}, all day"
        return f"{day(start)} to {day(last_day)}, all day"

    until = time(end)
    if end.date() != start.date():
        until = f"{day(end, start.year)}, {until}"
    if end.utcoffset() != start.utcoffset():
        until += " (the clocks change in between)"
    return f"{day(start)}, {time(start)} to {until}"
