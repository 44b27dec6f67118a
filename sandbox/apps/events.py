"""Reading the calendar."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Annotated

from pydantic import Field

from ...tasks.common.errors import InputError
from ...tasks.common.json_values import Json
from .office import Office
from .operation import Line, Operation
from .people import distinct, written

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
        found = [event for event in in_order(office.events) if self._matches(event)]
        if self.date or not self.query:
            found = during(office, found, office.clock.read_day(self.date), self.days)

        listed = [describe_event(office, event) for event in found[:MAX_EVENTS_LISTED]]
        result: Json = {"total": len(found), "events": listed}
        if len(found) > len(listed):
            result["note"] = "Ask for fewer days to see the rest."
        return result

    def _matches(self, event: Json) -> bool:
        parts = [event.get(name) or "" for name in ("title", "description", "location")]
        text = " ".join([*parts, *map(written, event.get("attendees", []))]).casefold()
        return all(word in text for word in self.query.casefold().split())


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


def in_order(events: Iterable[Json]) -> list[Json]:
    return sorted((event for event in events if event.get("status") != "cancelled"), key=span)


def during(office: Office, events: Iterable[Json], first: date, days: int = 1) -> list[Json]:
    start, end = office.clock.at(first), office.clock.at(first + timedelta(days))
    return [event for event in in_order(events) if span(event)[0] < end and span(event)[1] > start]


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
    return {
        "event_id": event["id"],
        "title": event["title"],
        "weekday": f"{office.clock.local(event['start']):%A}",
        "start": office.clock.show(event["start"]),
        "end": office.clock.show(event["end"]),
        "location": event.get("location") or "",
        "video": conference.get("conferenceSolution", {}).get("name", ""),
        "organizer": _organizer(attendees),
        "guests": [written(person) for person in distinct(attendees)],
        "description": event.get("description") or "",
        "is_busy": is_busy(event),
    }
