"""The fields that the apps need in a scenario's `data.json`. These models only validate; other fields are kept."""

import re
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict


def _has_an_offset(text: str) -> str:
    if not re.search(r"T.*(Z|[+-]\d\d:\d\d)$", text):
        raise ValueError("write a time in UTC, as 2026-01-31T14:30:00Z")
    datetime.fromisoformat(text)
    return text


Stamp = Annotated[str, AfterValidator(_has_an_offset)]


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Person(Part):
    email: str
    name: str | None = None


class Named(Part):
    id: str
    name: str


class Message(Part):
    model_config = ConfigDict(alias_generator=lambda name: "from" if name == "sender" else name)

    id: str
    threadId: str
    sender: Person
    to: list[Person]
    cc: list[Person] = []
    bcc: list[Person] = []
    subject: str
    body: str
    quotedContent: str | None = None
    timestamp: Stamp
    labels: list[str]


class Solution(Part):
    name: str


class Conference(Part):
    conferenceSolution: Solution


class Event(Part):
    id: str
    title: str
    start: Stamp
    end: Stamp
    location: str | None = None
    description: str | None = None
    attendees: list[Person] = []
    conferenceData: Conference | None = None


class MailUser(Part):
    name: str
    email: str


class Mail(Part):
    user: MailUser
    emails: list[Message]
    labels: list[Named] = []
    contacts: list[Person] = []


class CalendarUser(Part):
    timezone: ZoneInfo


class Calendar(Part):
    user: CalendarUser
    events: list[Event]
    calendars: list[Named] = []
    otherUsersEvents: dict[str, list[Event]] = {}
    userDirectory: list[Person] = []


class AppState(Part):
    today: Stamp
    gomail: Mail
    gocalendar: Calendar
