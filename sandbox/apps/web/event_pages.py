"""One event: its page, its editor, and their forms."""

import re
from datetime import datetime, timedelta

from pawbench_mcp.sandbox.apps.editing import VIDEO_SERVICE, CreateEvent, DeleteEvent, MoveEvent, UpdateEvent
from pawbench_mcp.sandbox.apps.events import CheckAvailability, describe_event, find_event, local_span
from pawbench_mcp.sandbox.apps.people import addresses, distinct, find_people
from pawbench_mcp.sandbox.apps.web.page import Fields, Page, Redirect, Visit, link
from pawbench_mcp.tasks.common.json_values import Json

USUAL_LENGTH = timedelta(minutes=30)

_TEXT_FIELDS = ("title", "location", "description")


def event(visit: Visit) -> Page:
    found = find_event(visit.office, visit.asked("id"))
    start = _when(visit, "start") or local_span(visit.office.clock, found)[0]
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
    form = _filled_in(visit)
    if visit.form is not None:
        form["video"] = ""  # A box that is not ticked is not posted.
        form |= visit.form
    return Page("editor", {"event_id": visit.asked("id"), "form": form, "video_service": VIDEO_SERVICE})


def save(visit: Visit) -> Redirect:
    office, event_id = visit.office, visit.asked("id")
    arguments: Json = {
        **{name: visit.posted(name) for name in _TEXT_FIELDS},
        "start": _posted_time(visit, "start"),
        "end": _posted_time(visit, "end"),
        "video": bool(visit.posted("video")),
    }
    whole = CreateEvent.given(arguments | {"guests": visit.posted("guests")})
    if not event_id:
        event_id = whole.run(office)["created"]["event_id"]
        return Redirect(link("/calendar/event", id=event_id), "Event saved.")

    # A browser alters line breaks even in a field that nobody touched, so such a field is not saved.
    for name, shown in _filled_in(visit).items():
        if name in _TEXT_FIELDS and visit.posted(name) == _as_posted(name, shown):
            del arguments[name]

    present = addresses(find_event(office, event_id).get("attendees", []))
    wanted = addresses(find_people(office, whole.guests, "guest"))
    if wanted != present:
        arguments |= {"add_guests": whole.guests, "remove_guests": sorted(present - wanted)}
    UpdateEvent.given(arguments | {"event_id": event_id}).run(office)
    return Redirect(link("/calendar/event", id=event_id), "Event saved.")


def _filled_in(visit: Visit) -> Fields:
    """Return the editor's fields as they are before the user types."""
    clock, event_id = visit.office.clock, visit.asked("id")
    if event_id:
        found = find_event(visit.office, event_id)
        start, end = local_span(clock, found)
    else:
        found: Json = {}
        start = _when(visit, "start") or clock.at(clock.read_day(visit.asked("date")), 9)
        length = CheckAvailability.given({"minutes": visit.asked("minutes", "0")}).length(visit.office)
        end = start + (length or USUAL_LENGTH)

    return {
        **{name: found.get(name) or "" for name in _TEXT_FIELDS},
        **_time_fields("start", start),
        **_time_fields("end", end),
        "guests": _guest_list(found) or visit.asked("people"),
        "video": "on" if found.get("conferenceData") else "",
    }


def _as_posted(name: str, text: str) -> str:
    """Return what a browser posts for a field that shows `text`. Only the description can hold line breaks."""
    return re.sub(r"\r\n?|\n", "\n" if name == "description" else "", text)


def _guest_list(found: Json) -> str:
    return ", ".join(person["email"] for person in distinct(found.get("attendees", [])))


def _when(visit: Visit, name: str) -> datetime | None:
    if text := visit.asked(name):
        return visit.office.clock.read(text, name)
    return None


def _time_fields(name: str, moment: datetime) -> Fields:
    return {f"{name}_date": f"{moment:%Y-%m-%d}", f"{name}_time": f"{moment:%H:%M}"}


def _posted_time(visit: Visit, name: str) -> str:
    return f"{visit.posted(f'{name}_date')}T{visit.posted(f'{name}_time')}"
