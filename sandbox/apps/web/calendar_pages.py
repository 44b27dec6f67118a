"""The calendar's views: a day, a week, a search, and several people side by side."""

from calendar import SUNDAY, Calendar
from contextlib import suppress
from datetime import date, timedelta

from pawbench_mcp.sandbox.apps.availability import CheckAvailability, not_sharing
from pawbench_mcp.sandbox.apps.events import ListEvents, describe_event, during, find_event
from pawbench_mcp.sandbox.apps.web.event_pages import USUAL_LENGTH
from pawbench_mcp.sandbox.apps.web.layout import Column, column, hours_shown
from pawbench_mcp.sandbox.apps.web.page import Page, Visit, link
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

_MINUTE = timedelta(minutes=1)


def sidebar(visit: Visit) -> Json:
    shown = visit.office.clock.now.date()
    with suppress(InputError):  # The page itself says what is wrong with the date.
        shown = _day_asked(visit)
    return {"shown": shown, "weeks": Calendar(SUNDAY).monthdatescalendar(shown.year, shown.month)}


def grid(visit: Visit) -> Page:
    shown = _day_asked(visit)
    if visit.asked("view") == "day":
        view, days = "day", [shown]
    else:
        sunday = shown - timedelta(shown.isoweekday() % 7)
        view, days = "week", [sunday + timedelta(offset) for offset in range(7)]

    columns = [_day_column(visit, day) for day in days]
    around = {"earlier": shown - timedelta(len(days)), "later": shown + timedelta(len(days))}
    return Page(
        "calendar",
        {"view": view, "shown": shown, "columns": columns, "hours": hours_shown(columns), **around},
    )


def search(visit: Visit) -> Page:
    return Page("events", ListEvents.given({"query": visit.asked("q")}).run(visit.office))


def availability(visit: Visit) -> Page:
    """Show several people's day side by side. The query's `event` is an event to move, which sets the length."""
    office, shown, event_id = visit.office, _day_asked(visit), visit.asked("event")
    minutes = "" if event_id else visit.asked("minutes", str(USUAL_LENGTH // _MINUTE))
    values: Json = {
        "form": {"people": visit.asked("people"), "minutes": minutes},
        "event": describe_event(office, find_event(office, event_id)) if event_id else None,
        "event_id": event_id,
        "shown": shown,
        "earlier": shown - timedelta(1),
        "later": shown + timedelta(1),
    }
    try:
        check = CheckAvailability.given(
            {"people": visit.asked("people"), "minutes": minutes or 0, "event_id": event_id}
        )
        everyone = check.everyone(office)
    except InputError as error:
        return Page("availability", values | {"refusal": str(error), "columns": []})

    columns: list[Column] = []
    for person in everyone:
        columns.append(column(office.clock, person["name"], "", shown, check.busy(office, person, shown)))
    values |= {
        "columns": columns,
        "hours": hours_shown(columns),
        "length": check.length(office) // _MINUTE,
        "free": check.free(office, everyone, shown),
        "not_shared": not_sharing(office, everyone),
    }
    return Page("availability", values)


def _day_column(visit: Visit, day: date) -> Column:
    office = visit.office
    address = link("/calendar", view="day", date=day)
    return column(office.clock, f"{day:%a, %b} {day.day}", address, day, during(office, office.events, day))


def _day_asked(visit: Visit) -> date:
    return visit.office.clock.read_day(visit.asked("date"))
