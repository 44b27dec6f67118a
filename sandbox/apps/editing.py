"""Changing the calendar. No change sends mail: telling the guests is the user's job."""

from datetime import UTC, datetime, time

from pawbench_mcp.sandbox.apps.events import describe_event, find_event, local_span
from pawbench_mcp.sandbox.apps.office import Line, Names, Office, Operation, Text, stamp_of
from pawbench_mcp.sandbox.apps.people import addresses, distinct, find_people, format_person
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, only_keys

VIDEO_SERVICE = "Google Meet"
"""Scenarios ask for this service by name, and their verifiers look for it."""

MAX_EVENTS = 10_000


class CreateEvent(Operation):
    """Put an event in the calendar, with the user as its organizer. No mail is sent."""

    title: Line
    start: Line
    """As 2026-01-31T14:30, in the user's time zone unless it has an offset."""
    end: Line
    """From one midnight to another makes an all-day event."""
    guests: Names = []
    """Addresses or whole names of people whom the user knows."""
    location: Line = ""
    description: Text = ""
    video: bool = False
    """Add a Google Meet video meeting."""

    def run(self, office: Office) -> Json:
        if len(office.events) >= MAX_EVENTS:
            raise InputError(f"The calendar is full, at {MAX_EVENTS} events. Delete one first.")

        title = _title(self.title)
        times = _times(office.clock.read(self.start, "start"), office.clock.read(self.end, "end"))
        organizer = _invited(office, office.user) | {"responseStatus": "accepted", "isOrganizer": True}
        attendees = _with_guests(office, [organizer], find_people(office, self.guests, "guest"))

        event: Json = {
            "id": office.new_id("event-"),
            "calendarId": "primary",
            "title": title,
            "description": self.description,
            "location": self.location,
            **times,
            "attendees": attendees,
            "status": "confirmed",
            "busyStatus": "busy",
            "created": office.clock.stamp,
        }
        office.events.append(event)
        return {"created": _save(office, event, {}, self.video)}


class UpdateEvent(Operation):
    """Change an event. What is left out stays as it is. No mail is sent."""

    event_id: Line
    title: Line | None = None
    start: Line | None = None
    """As 2026-01-31T14:30, in the user's time zone unless it has an offset."""
    end: Line | None = None
    add_guests: Names = []
    remove_guests: Names = []
    location: Line | None = None
    description: Text | None = None
    video: bool | None = None
    """Add or remove the Google Meet video meeting."""

    def run(self, office: Office) -> Json:
        event, clock = _editable(office, self.event_id), office.clock
        changes = self.model_dump(include={"location", "description"}, exclude_none=True)
        if self.title is not None:
            changes["title"] = _title(self.title)

        old_start, old_end = local_span(clock, event)
        start = clock.read_change(self.start, "start", old_start)
        end = clock.read_change(self.end, "end", old_end)
        if start is not old_start or end is not old_end:
            changes |= _times(start, end)
        if self.add_guests or self.remove_guests:
            changes["attendees"] = self._attendees(office, event.get("attendees", []))

        if not changes and self.start is None and self.end is None and self.video is None:
            raise InputError("Nothing would change. Give at least one thing to change.")
        return {"updated": _save(office, event, changes, self.video)}

    def _attendees(self, office: Office, attendees: list[Json]) -> list[Json]:
        leaving = addresses(find_people(office, self.remove_guests, "guest"))
        absent = leaving - addresses(attendees)
        if absent:
            guests = ", ".join(map(format_person, distinct(attendees))) or "none"
            raise InputError(f"{min(absent)} is not a guest of this event. Its guests are: {guests}.")

        organizers = leaving & addresses(person for person in attendees if person.get("isOrganizer"))
        if organizers:
            raise InputError(
                f"{min(organizers)} organizes this event and cannot be removed. Keep them in it."
            )

        staying = [person for person in attendees if person["email"].casefold() not in leaving]
        return _with_guests(office, staying, find_people(office, self.add_guests, "guest"))


class MoveEvent(Operation):
    """Move an event to another time, keeping its length. No mail is sent."""

    event_id: Line
    start: Line
    """As 2026-01-31T14:30, in the user's time zone unless it has an offset."""

    def run(self, office: Office) -> Json:
        event = _editable(office, self.event_id)
        old_start, old_end = local_span(office.clock, event)
        start = office.clock.read_change(self.start, "start", old_start)
        if event.get("isAllDay") and start.time() == time():
            end = office.clock.at(start.date() + (old_end.date() - old_start.date()))
        else:
            length = old_end.astimezone(UTC) - old_start.astimezone(UTC)
            end = (start.astimezone(UTC) + length).astimezone(office.clock.zone)

        changes = {} if start is old_start else _times(start, end)
        return {"moved": _save(office, event, changes, None)}


class DeleteEvent(Operation):
    """Cancel an event, which takes it out of the calendar. No mail is sent."""

    event_id: Line

    def run(self, office: Office) -> Json:
        event = _editable(office, self.event_id)
        for calendar in [office.events, *office.others_events.values()]:
            calendar[:] = [other for other in calendar if other["id"] != event["id"]]
        return {"deleted": describe_event(office, event)}


def _editable(office: Office, event_id: str) -> Json:
    event = find_event(office, event_id)
    for calendar in office.calendar.get("calendars", []):
        if calendar["id"] == event.get("calendarId") and calendar.get("canEdit") is False:
            raise InputError(f"This event is in {calendar['name']}, which is read-only. Leave it as it is.")
    return event


def _title(text: str) -> str:
    if not text.strip():
        raise InputError("The event has no title. Give it one.")
    return text.strip()


def _times(start: datetime, end: datetime) -> Json:
    if end.timestamp() <= start.timestamp():
        raise InputError(
            f"The end, {end:%Y-%m-%d %H:%M}, is not after the start, {start:%Y-%m-%d %H:%M}. Give a later end."
        )
    return {"start": stamp_of(start), "end": stamp_of(end), "isAllDay": start.time() == end.time() == time()}


def _invited(office: Office, person: Json) -> Json:
    return person | {"responseStatus": "needsAction", "isOrganizer": False, "isSelf": office.is_user(person)}


def _with_guests(office: Office, attendees: list[Json], guests: list[Json]) -> list[Json]:
    present = addresses(attendees)
    added = [_invited(office, guest) for guest in guests if guest["email"].casefold() not in present]
    return attendees + added


def _save(office: Office, event: Json, changes: Json, video: bool | None) -> Json:
    event.update(changes, updated=office.clock.stamp)

    if video and not event.get("conferenceData"):
        link = {"entryPointType": "video", "uri": f"https://video.example/{event['id']}"}
        event["conferenceData"] = {"conferenceSolution": {"name": VIDEO_SERVICE}, "entryPoints": [link]}
    elif video is False and event.get("conferenceData"):
        del event["conferenceData"]  # Verifiers expect it to be absent, and raise on a null.

    # A scenario may hold the same event in a guest's calendar too.
    shared = only_keys(changes, ("start", "end", "isAllDay", "title"))
    for calendar in office.others_events.values():
        for copy in calendar:
            if copy["id"] == event["id"]:
                copy.update(shared)
    return describe_event(office, event)
