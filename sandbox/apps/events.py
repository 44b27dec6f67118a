"""Reading the calendar."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Annotated

from pydantic import Field

from pawbench_mcp.sandbox.apps.clock import Clock
from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.operation import Line, Operation
from pawbench_mcp.sandbox.apps.people import distinct, written
from pawbench_mcp.sandbox.apps.query import read_text_query
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

MAX_EVENTS_LISTED = 100


class GetToday(Operation):
    """Tell who the user is, their time zone, and the date and time. The apps' clock stands still."""

    def run(self, office: Office) -> Json:
        clock = office.clock
        return {
            "user": written(office.user),
            "now": clock.show(clock.stamp),
            "weekday": f"{clock.now:%A}",
            "time_zone": clock.zone.key,
        }


class ListEvents(Operation):
    """List the user's events, in order, with times in the user's time zone."""

    date: Line = ""
    """The first day, as 2026-01-31. Today, if left out."""
    days: Annotated[int, Field(ge=1, le=366)] = 7
    query: Line = ""
    """Words to find in the title, description, location or guests. With no date, every day is searched."""

    def run(self, office: Office) -> Json:
        found = list(filter(read_text_query(self.query, _whole_text), in_order(office.events)))
        if self.date or not self.query:
            found = during(office, found, office.clock.read_day(self.date), self.days)

        listed = [describe_event(office, event) for event in found[:MAX_EVENTS_LISTED]]
        result: Json = {"total": len(found), "events": listed}
        if len(found) > len(listed):
            result["note"] = "Ask for fewer days to see the rest."
        return result


def _whole_text(event: Json) -> str:
    parts = [event.get(name) or "" for name in ("title", "description", "location")]
    return "\n".join([*parts, *map(written, event.get("attendees", []))])


class GetEvent(Operation):
    """Show one event."""

    event_id: Line

    def run(self, office: Office) -> Json:
        return describe_event(office, find_event(office, self.event_id))


def find_event(office: Office, event_id: str) -> Json:
    for event in office.events:
        if event["id"] == event_id:
            return event
    raise InputError(f"There is no event {event_id[:100]!r}. It may have been deleted; look in the calendar.")


def span(event: Json) -> tuple[datetime, datetime]:
    return datetime.fromisoformat(event["start"]), datetime.fromisoformat(event["end"])


def local_span(clock: Clock, event: Json) -> tuple[datetime, datetime]:
    """Return an event's start and end in the user's zone. An all-day event runs from midnight to midnight."""
    start, end = span(event)
    if not event.get("isAllDay"):
        return start.astimezone(clock.zone), end.astimezone(clock.zone)

    # One that is stored from midnight in another zone, such as UTC, means the dates as they are written.
    if start.time() != time():
        start, end = start.astimezone(clock.zone), end.astimezone(clock.zone)
    last_day = max(start.date(), (end - timedelta.resolution).date())
    return clock.at(start.date()), clock.at(last_day + timedelta(1))


def in_order(events: Iterable[Json]) -> list[Json]:
    return sorted((event for event in events if event.get("status") != "cancelled"), key=span)


def during(office: Office, events: Iterable[Json], first: date, days: int = 1) -> list[Json]:
    start, end = office.clock.at(first), office.clock.at(first + timedelta(days))
    found: list[Json] = []
    for event in in_order(events):
        event_start, event_end = local_span(office.clock, event)
        if event_start < end and event_end > start:
            found.append(event)
    return found


def is_busy(event: Json) -> bool:
    return event.get("busyStatus") != "free"


def _organizer(attendees: list[Json]) -> str:
    for person in attendees:
        if person.get("isOrganizer"):
            return written(person)
    return ""


def describe_event(office: Office, event: Json) -> Json:
    attendees: list[Json] = event.get("attendees", [])
    conference: Json = event.get("conferenceData") or {}
    start, end = local_span(office.clock, event)
    return {
        "event_id": event["id"],
        "title": event["title"],
        "weekday": f"{start:%A}",
        "start": start.isoformat(timespec="minutes"),
        "end": end.isoformat(timespec="minutes"),
        "is_all_day": bool(event.get("isAllDay")),
        "location": event.get("location") or "",
        "video": conference.get("conferenceSolution", {}).get("name", ""),
        "organizer": _organizer(attendees),
        "guests": [written(person) for person in distinct(attendees)],
        "description": event.get("description") or "",
        "is_busy": is_busy(event),
    }
