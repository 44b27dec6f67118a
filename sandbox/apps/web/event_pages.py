"""One event: its page, its editor, and their forms."""

from datetime import datetime, timedelta

from ....tasks.common.json_values import Json
from ..editing import VIDEO_SERVICE, CreateEvent, DeleteEvent, MoveEvent, UpdateEvent
from ..events import describe_event, find_event
from ..people import addresses, distinct, find_people
from .page import Fields, Page, Redirect, Visit, link

USUAL_LENGTH = timedelta(minutes=30)


def event(visit: Visit) -> Page:
    found = find_event(visit.office, visit.asked("id"))
    start = _when(visit, "start") or visit.office.clock.local(found["start"])
    values = {
        "event": describe_event(visit.office, found),
        "people": _guest_list(found),
        "form": _time_fields("start", start) | (visit.form or {}),
    }
    return Page("event", values)


def move_or_delete(visit: Visit) -> Redirect:
    office, event_id = visit.office, visit.asked("id")
    if visit.posted("do") == "delete":
        deleted = DeleteEvent.given({"event_id": event_id}).run(office)["deleted"]
        return Redirect(link("/calendar", date=deleted["start"][:10]), "Event deleted. No mail was sent.")

    MoveEvent.given({"event_id": event_id, "start": _posted_time(visit, "start")}).run(office)
    return Redirect(link("/calendar/event", id=event_id), "Event moved.")


def editor(visit: Visit) -> Page:
    clock, event_id = visit.office.clock, visit.asked("id")
    if event_id:
        found = find_event(visit.office, event_id)
        start, end = clock.local(found["start"]), clock.local(found["end"])
    else:
        found: Json = {}
        start = _when(visit, "start") or clock.at(clock.read_day(visit.asked("date")), 9)
        end = start + USUAL_LENGTH

    form = {
        **{name: found.get(name) or "" for name in ("title", "location", "description")},
        **_time_fields("start", start),
        **_time_fields("end", end),
        "guests": _guest_list(found) or visit.asked("people"),
        "video": "on" if found.get("conferenceData") else "",
    }
    if visit.form is not None:
        form["video"] = ""  # A box that is not ticked is not posted.
        form |= visit.form
    return Page("editor", {"event_id": event_id, "form": form, "video_service": VIDEO_SERVICE})


def save(visit: Visit) -> Redirect:
    office, event_id = visit.office, visit.asked("id")
    arguments: Json = {
        **{name: visit.posted(name) for name in ("title", "location", "description")},
        "start": _posted_time(visit, "start"),
        "end": _posted_time(visit, "end"),
        "video": bool(visit.posted("video")),
    }
    whole = CreateEvent.given(arguments | {"guests": visit.posted("guests")})

    if event_id:
        present = addresses(find_event(office, event_id).get("attendees", []))
        leaving = present - addresses(find_people(office, whole.guests, "guest"))
        guests = {"add_guests": whole.guests, "remove_guests": sorted(leaving)}
        UpdateEvent.given(arguments | guests | {"event_id": event_id}).run(office)
    else:
        event_id = whole.run(office)["created"]["event_id"]
    return Redirect(link("/calendar/event", id=event_id), "Event saved.")


def _guest_list(found: Json) -> str:
    return ", ".join(person["email"] for person in distinct(found.get("attendees", [])))


def _when(visit: Visit, name: str) -> datetime | None:
    return visit.office.clock.read(visit.asked(name), name) if visit.asked(name) else None


def _time_fields(name: str, moment: datetime) -> Fields:
    return {f"{name}_date": f"{moment:%Y-%m-%d}", f"{name}_time": f"{moment:%H:%M}"}


def _posted_time(visit: Visit, name: str) -> str:
    return f"{visit.posted(f'{name}_date')}T{visit.posted(f'{name}_time')}"
