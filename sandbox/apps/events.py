"""Reading the calendar: its events, when people are busy, and when they are all free."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Annotated

from pydantic import Field

from pawbench_mcp.sandbox.apps.office import Clock, Line, Names, Office, Operation
from pawbench_mcp.sandbox.apps.people import distinct, find_people, format_person
from pawbench_mcp.sandbox.apps.query import read_text_query
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

MAX_EVENTS_LISTED = 100
WORKING_HOURS = (9, 17)

Day = date
"""Inside CheckAvailability, `date` is the name of a field."""


class GetToday(Operation):
    """Tell who the user is, their time zone, and the date and time. The apps' clock stands still."""

    def run(self, office: Office) -> Json:
        clock = office.clock
        return {
            "user": format_person(office.user),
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
        found = list(filter(read_text_query(self.query, _whole_text), _in_order(office.events)))
        if self.date or not self.query:
            found = during(office, found, office.clock.read_day(self.date), self.days)

        listed = [describe_event(office, event) for event in found[:MAX_EVENTS_LISTED]]
        result: Json = {"total": len(found), "events": listed}
        if len(found) > len(listed):
            result["note"] = "Ask for fewer days to see the rest."
        return result


class GetEvent(Operation):
    """Show one event."""

    event_id: Line

    def run(self, office: Office) -> Json:
        return describe_event(office, find_event(office, self.event_id))


class CheckAvailability(Operation):
    """Show when the user and other people are busy, and when all are free between 9:00 and 17:00, day by day."""

    people: Names = []
    """Addresses or whole names. The user is always included."""
    date: Line = ""
    """The first day, as 2026-01-31. Today, if left out."""
    days: Annotated[int, Field(ge=1, le=14)] = 1
    minutes: Annotated[int, Field(ge=0, le=1440)] = 0
    """List only free times of at least this length."""
    event_id: Line = ""
    """An event to move. It is not counted as busy, and supplies people and minutes if they are left out."""

    def run(self, office: Office) -> Json:
        people = self.everyone(office)
        first = office.clock.read_day(self.date)
        return {
            "time_zone": office.clock.zone.key,
            "days": [self._day(office, people, first + timedelta(offset)) for offset in range(self.days)],
            "calendar_not_shared": not_sharing(office, people),
        }

    def everyone(self, office: Office) -> list[Json]:
        people = find_people(office, self.people, "person")
        if self.event_id and not people:
            people = find_event(office, self.event_id).get("attendees", [])
        return distinct([office.user, *people])

    def length(self, office: Office) -> timedelta:
        """Return how long a free time has to be."""
        length = timedelta(minutes=self.minutes)
        if not self.event_id:
            return length
        start, end = _span(find_event(office, self.event_id))
        return length or end - start

    def busy(self, office: Office, person: Json, day: Day) -> list[Json]:
        """List the events that keep a person busy on a day, other than the one to move.

        Those are their own, and the user's that they have not declined.
        """
        by_id: dict[str, Json] = {}
        for owner, events in office.others_events.items():
            if owner.casefold() == person["email"].casefold():
                for event in during(office, events, day):
                    by_id[event["id"]] = event
        for event in during(office, office.events, day):
            if _attends(office, person, event):
                by_id[event["id"]] = event

        by_id.pop(self.event_id, None)
        return sorted(filter(_is_busy, by_id.values()), key=_span)

    def free(self, office: Office, people: list[Json], day: Day) -> list[tuple[datetime, datetime]]:
        """List the times within working hours at which everyone is free for long enough."""
        length = self.length(office)
        opening, closing = (office.clock.at(day, hour) for hour in WORKING_HOURS)
        busy: list[tuple[datetime, datetime]] = []
        for person in people:
            busy += [local_span(office.clock, event) for event in self.busy(office, person, day)]

        gaps: list[tuple[datetime, datetime]] = []
        free_from = max(opening, office.clock.now)
        for start, end in [*sorted(busy), (closing, closing)]:
            free_until = min(start, closing)
            if free_from < free_until and free_until - free_from >= length:
                gaps.append((free_from, free_until))
            free_from = max(free_from, end)
        return gaps

    def _day(self, office: Office, people: list[Json], day: Day) -> Json:
        busy: dict[str, list[str]] = {}
        for person in people:
            events = self.busy(office, person, day)
            busy[format_person(person)] = [_describe_busy_time(office, event, day) for event in events]
        return {
            "date": day.isoformat(),
            "weekday": f"{day:%A}",
            "busy": busy,
            "all_free": [f"{start:%H:%M}-{end:%H:%M}" for start, end in self.free(office, people, day)],
        }


def find_event(office: Office, event_id: str) -> Json:
    for event in office.events:
        if event["id"] == event_id:
            return event
    raise InputError(f"There is no event {event_id[:100]!r}. It may have been deleted; look in the calendar.")


def describe_event(office: Office, event: Json) -> Json:
    attendees: list[Json] = event.get("attendees", [])
    conference: Json = event.get("conferenceData") or {}
    organizers = [person for person in attendees if person.get("isOrganizer")]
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
        "organizer": format_person(organizers[0]) if organizers else "",
        "guests": [format_person(person) for person in distinct(attendees)],
        "description": event.get("description") or "",
        "is_busy": _is_busy(event),
    }


def local_span(clock: Clock, event: Json) -> tuple[datetime, datetime]:
    """Return an event's start and end in the user's zone. An all-day event runs from midnight to midnight."""
    start, end = _span(event)
    if not event.get("isAllDay"):
        return start.astimezone(clock.zone), end.astimezone(clock.zone)

    # One that is stored from midnight in another zone, such as UTC, means the dates as they are written.
    if start.time() != time():
        start, end = start.astimezone(clock.zone), end.astimezone(clock.zone)
    last_day = max(start.date(), (end - timedelta.resolution).date())
    return clock.at(start.date()), clock.at(last_day + timedelta(1))


def during(office: Office, events: Iterable[Json], first: date, days: int = 1) -> list[Json]:
    start, end = office.clock.at(first), office.clock.at(first + timedelta(days))
    found: list[Json] = []
    for event in _in_order(events):
        event_start, event_end = local_span(office.clock, event)
        if event_start < end and event_end > start:
            found.append(event)
    return found


def not_sharing(office: Office, people: list[Json]) -> list[str]:
    """List the people whose calendars are not shared. Only their events with the user are known."""
    sharing = {address.casefold() for address in [office.user["email"], *office.others_events]}
    return [format_person(person) for person in people if person["email"].casefold() not in sharing]


def _span(event: Json) -> tuple[datetime, datetime]:
    return datetime.fromisoformat(event["start"]), datetime.fromisoformat(event["end"])


def _in_order(events: Iterable[Json]) -> list[Json]:
    return sorted((event for event in events if event.get("status") != "cancelled"), key=_span)


def _is_busy(event: Json) -> bool:
    return event.get("busyStatus") != "free"


def _whole_text(event: Json) -> str:
    parts = [event.get(name) or "" for name in ("title", "description", "location")]
    return "\n".join([*parts, *map(format_person, event.get("attendees", []))])


def _attends(office: Office, person: Json, event: Json) -> bool:
    """Whether the person takes part in an event of the user's calendar."""
    address = person["email"].casefold()
    invitations = [guest for guest in event.get("attendees", []) if guest["email"].casefold() == address]
    if not invitations:
        return office.is_user(person)
    return all(guest.get("responseStatus") != "declined" for guest in invitations)


def _describe_busy_time(office: Office, event: Json, day: date) -> str:
    start, end = local_span(office.clock, event)
    since = f"{start:%H:%M}" if start.date() == day else "00:00"
    until = f"{end:%H:%M}" if end.date() == day else "24:00"
    return f"{since}-{until} {event['title']}"
