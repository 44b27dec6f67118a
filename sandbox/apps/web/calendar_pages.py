"""The calendar's views: a day, a week, a search, and several people side by side."""

from calendar import SUNDAY, Calendar
from contextlib import suppress
from datetime import date, timedelta
from itertools import chain

from ....tasks.common.errors import InputError
from ....tasks.common.json_values import Json
from ..availability import CheckAvailability, commitments, free_times, not_sharing
from ..events import ListEvents, during
from .layout import Column, column, hours_shown
from .page import Page, Visit, link


def sidebar(visit: Visit) -> Json:
    shown = visit.office.clock.now.date()
    with suppress(InputError):  # The page itself says what is wrong with the date.
        shown = _day_asked(visit)
    return {"shown": shown, "weeks": Calendar(SUNDAY).monthdatescalendar(shown.year, shown.month)}


def grid(visit: Visit) -> Page:
    shown = _day_asked(visit)
    view = "day" if visit.asked("view") == "day" else "week"
    if view == "day":
        days = [shown]
    else:
        sunday = shown - timedelta(shown.isoweekday() % 7)
        days = [sunday + timedelta(offset) for offset in range(7)]

    columns = [_day_column(visit, day) for day in days]
    around = {"earlier": shown - timedelta(len(days)), "later": shown + timedelta(len(days))}
    return Page(
        "calendar",
        {"view": view, "shown": shown, "columns": columns, "hours": hours_shown(columns), **around},
    )


def search(visit: Visit) -> Page:
    return Page("events", ListEvents.given({"query": visit.asked("q")}).run(visit.office))


def availability(visit: Visit) -> Page:
    """Show several people's day side by side. The query's `event` is the event that needs a free time."""
    office, shown, names = visit.office, _day_asked(visit), visit.asked("people")
    try:
        everyone, refusal = CheckAvailability.given({"people": names}).everyone(office), ""
    except InputError as error:
        everyone, refusal = [], str(error)

    busy: list[list[Json]] = []
    columns: list[Column] = []
    for person in everyone:
        events = commitments(office, person, shown)
        busy.append(events)
        columns.append(column(office.clock, person["name"], "", shown, events))

    return Page(
        "availability",
        {
            "refusal": refusal,
            "people": names,
            "event_id": visit.asked("event"),
            "shown": shown,
            "earlier": shown - timedelta(1),
            "later": shown + timedelta(1),
            "columns": columns,
            "hours": hours_shown(columns),
            "free": free_times(office, chain.from_iterable(busy), shown),
            "not_shared": not_sharing(office, everyone),
        },
    )


def _day_column(visit: Visit, day: date) -> Column:
    office = visit.office
    address = link("/calendar", view="day", date=day)
    return column(office.clock, f"{day:%a, %b} {day.day}", address, day, during(office, office.events, day))


def _day_asked(visit: Visit) -> date:
    return visit.office.clock.read_day(visit.asked("date"))
