"""The calendar's views: a day, a week, a search, and several people side by side."""

import math
from calendar import SUNDAY, Calendar
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pawbench_mcp.sandbox.apps.events import (
    CheckAvailability,
    ListEvents,
    describe_event,
    during,
    find_event,
    local_span,
    not_sharing,
)
from pawbench_mcp.sandbox.apps.office import Clock
from pawbench_mcp.sandbox.apps.web.event_pages import USUAL_LENGTH
from pawbench_mcp.sandbox.apps.web.page import Page, Visit, link
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

# MERGED
# Lay out events in the calendar's columns of hours.


USUAL_HOURS = (8, 19)
SHORTEST_MINUTES = 15


@dataclass
class Block:
    event: Json
    start: datetime
    end: datetime
    top: int
    """In minutes after midnight, as is `bottom`."""
    bottom: int
    lane: int = 0
    lanes: int = 1


@dataclass(frozen=True)
class Column:
    heading: str
    address: str
    """Where the heading leads, if anywhere."""
    day: date
    blocks: list[Block]
    all_day: list[Json]


def column(clock: Clock, heading: str, address: str, day: date, events: list[Json]) -> Column:
    blocks = [_block(clock, day, event) for event in events if not event.get("isAllDay")]
    _share_width(blocks)
    return Column(heading, address, day, blocks, [event for event in events if event.get("isAllDay")])


def hours_shown(columns: list[Column]) -> range:
    """Return the hours to draw: the working day, extended to cover every event."""
    first, last = USUAL_HOURS
    for day_column in columns:
        for block in day_column.blocks:
            first = min(first, block.top // 60)
            last = max(last, math.ceil(block.bottom / 60))
    return range(first, last)


def _block(clock: Clock, day: date, event: Json) -> Block:
    start, end = local_span(clock, event)
    top = start.hour * 60 + start.minute if start.date() == day else 0
    bottom = end.hour * 60 + end.minute if end.date() == day else 24 * 60
    return Block(event, start, end, top, max(bottom, top + SHORTEST_MINUTES))


def _share_width(blocks: list[Block]) -> None:
    """Assign lanes, so that blocks that overlap, directly or through others, are drawn side by side."""
    group: list[Block] = []
    lane_ends: list[int] = []

    for block in sorted(blocks, key=lambda block: (block.top, -block.bottom)):
        if block.top >= max(lane_ends, default=0):
            group, lane_ends = [], []

        free_lanes = [lane for lane, end in enumerate(lane_ends) if end <= block.top]
        if free_lanes:
            block.lane = free_lanes[0]
            lane_ends[block.lane] = block.bottom
        else:
            block.lane = len(lane_ends)
            lane_ends.append(block.bottom)
        group.append(block)
        for member in group:
            member.lanes = len(lane_ends)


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
