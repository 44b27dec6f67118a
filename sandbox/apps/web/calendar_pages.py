"""The calendar's pages and forms: a day, a week, a search, several people side by side, one event and its editor."""

import math
import re
from calendar import SUNDAY, Calendar
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pawbench_mcp.sandbox.apps.editing import VIDEO_SERVICE, CreateEvent, DeleteEvent, MoveEvent, UpdateEvent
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
from pawbench_mcp.sandbox.apps.people import addresses, distinct, find_people
from pawbench_mcp.sandbox.apps.web.page import Fields, Page, Redirect, Visit, link
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

USUAL_HOURS = (8, 19)
SHORTEST_MINUTES = 15
USUAL_LENGTH = timedelta(minutes=30)

_MINUTE = timedelta(minutes=1)
_TEXT_FIELDS = ("title", "location", "description")


@dataclass
class Block:
    """An event as it is drawn in a column of hours. Events that overlap share the width, in lanes."""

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


def sidebar(visit: Visit) -> Json:
    shown = visit.office.clock.now.date()
    with suppress(InputError):  # The page itself says what is wrong with the date.
        shown = _day_asked(visit)
    return {"shown": shown, "weeks": Calendar(SUNDAY).monthdatescalendar(shown.year, shown.month)}


def grid(visit: Visit) -> Page:
    office, shown = visit.office, _day_asked(visit)
    if visit.asked("view") == "day":
        view, days = "day", [shown]
    else:
        sunday = shown - timedelta(shown.isoweekday() % 7)
        view, days = "week", [sunday + timedelta(offset) for offset in range(7)]

    columns: list[Column] = []
    for day in days:
        heading, address = f"{day:%a, %b} {day.day}", link("/calendar", view="day", date=day)
        columns.append(column(office.clock, heading, address, day, during(office, office.events, day)))
    values = {
        "view": view,
        "shown": shown,
        "columns": columns,
        "hours": hours_shown(columns),
        "earlier": shown - timedelta(len(days)),
        "later": shown + timedelta(len(days)),
    }
    return Page("calendar", values)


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


def event_page(visit: Visit) -> Page:
    found = find_event(visit.office, visit.asked("id"))
    start = _time_asked(visit, "start") or local_span(visit.office.clock, found)[0]
    values = {
        "event": describe_event(visit.office, found),
        "people": _guest_list(found),
        "form": _start_fields(start) | (visit.form or {}),
    }
    return Page("event", values)


def move_or_delete(visit: Visit) -> Redirect:
    office, event_id = visit.office, visit.asked("id")
    if visit.posted("do") == "delete":
        deleted = DeleteEvent.given({"event_id": event_id}).run(office)["deleted"]
        return Redirect(link("/calendar", date=deleted["start"][:10]), "Event deleted. No mail was sent.")

    MoveEvent.given({"event_id": event_id, "start": _posted_start(visit)}).run(office)
    return Redirect(link("/calendar/event", id=event_id), "Event moved.")


def editor(visit: Visit) -> Page:
    form = _filled_in(visit)
    if visit.form is not None:
        form["video"] = ""  # A box that is not ticked is not posted.
        form |= visit.form
    return Page("editor", {"event_id": visit.asked("id"), "form": form, "video_service": VIDEO_SERVICE})


def save(visit: Visit) -> Redirect:
    office, event_id = visit.office, visit.asked("id")
    end_date, notice = visit.posted("end_date"), "Event saved."
    filled_in, read_day = _filled_in(visit), office.clock.read_day
    if end_date and end_date == filled_in["end_date"]:
        moved = read_day(visit.posted("start_date")) - read_day(filled_in["start_date"])
        end_date = str(read_day(end_date) + moved)
        if moved:
            notice += " Its end date moved with its start date."

    arguments: Json = {
        **{name: visit.posted(name) for name in _TEXT_FIELDS},
        "start": _posted_start(visit),
        "end": f"{end_date or visit.posted('start_date')}T{visit.posted('end_time')}",
        "video": bool(visit.posted("video")),
    }
    whole = CreateEvent.given(arguments | {"guests": visit.posted("guests")})
    if not event_id:
        event_id = whole.run(office)["created"]["event_id"]
        return Redirect(link("/calendar/event", id=event_id), notice)

    # A browser alters line breaks even in a field that nobody touched, so such a field is not saved.
    for name, shown in filled_in.items():
        if name in _TEXT_FIELDS and visit.posted(name) == _as_posted(name, shown):
            del arguments[name]

    present = addresses(find_event(office, event_id).get("attendees", []))
    wanted = addresses(find_people(office, whole.guests, "guest"))
    if wanted != present:
        arguments |= {"add_guests": whole.guests, "remove_guests": sorted(present - wanted)}
    UpdateEvent.given(arguments | {"event_id": event_id}).run(office)
    return Redirect(link("/calendar/event", id=event_id), notice)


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


def _day_asked(visit: Visit) -> date:
    return visit.office.clock.read_day(visit.asked("date"))


def _time_asked(visit: Visit, name: str) -> datetime | None:
    if text := visit.asked(name):
        return visit.office.clock.read(text, name)
    return None


def _posted_start(visit: Visit) -> str:
    return f"{visit.posted('start_date')}T{visit.posted('start_time')}"


def _start_fields(start: datetime) -> Fields:
    return {"start_date": f"{start:%Y-%m-%d}", "start_time": f"{start:%H:%M}"}


def _filled_in(visit: Visit) -> Fields:
    """Return the editor's fields as they are before the user types. An empty end date means the start's day."""
    clock, event_id = visit.office.clock, visit.asked("id")
    if event_id:
        found = find_event(visit.office, event_id)
        start, end = local_span(clock, found)
    else:
        found: Json = {}
        start = _time_asked(visit, "start") or clock.at(clock.read_day(visit.asked("date")), 9)
        length = CheckAvailability.given({"minutes": visit.asked("minutes", "0")}).length(visit.office)
        end = start + (length or USUAL_LENGTH)

    return {
        **{name: found.get(name) or "" for name in _TEXT_FIELDS},
        **_start_fields(start),
        "end_date": "" if end.date() == start.date() else f"{end:%Y-%m-%d}",
        "end_time": f"{end:%H:%M}",
        "guests": _guest_list(found) or visit.asked("people"),
        "video": "on" if found.get("conferenceData") else "",
    }


def _as_posted(name: str, text: str) -> str:
    """Return what a browser posts for a field that shows `text`. Only the description can hold line breaks."""
    return re.sub(r"\r\n?|\n", "\n" if name == "description" else "", text)


def _guest_list(found: Json) -> str:
    return ", ".join(person["email"] for person in distinct(found.get("attendees", [])))
