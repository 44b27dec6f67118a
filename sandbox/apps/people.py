"""The people whom the user knows, and how a name or an address is read."""

import re
from collections.abc import Iterable

from ...tasks.common.errors import InputError, some_of, unknown
from ...tasks.common.json_values import Json
from .office import Office
from .operation import Line, Operation

_ADDRESS = re.compile(r"[^\s@<>,;]+@[^\s@<>,;.]+(\.[^\s@<>,;.]+)+")


class ListContacts(Operation):
    """List the user's contacts and colleagues, with their addresses."""

    query: Line = ""
    """Part of a name or an address."""

    def run(self, office: Office) -> Json:
        found = [one for one in contacts(office) if self.query.casefold() in written(one).casefold()]
        return {"contacts": sorted(found, key=lambda person: person["name"].casefold())}


def contacts(office: Office) -> list[Json]:
    return distinct([*office.mail.get("contacts", []), *office.calendar.get("userDirectory", [])])


def acquaintances(office: Office) -> list[Json]:
    """The contacts, and anyone else who appears in the mail or the calendar."""
    correspondents = [one for message in office.messages for one in [message["from"], *recipients(message)]]
    guests = [guest for event in office.events for guest in event.get("attendees", [])]
    sharing = [{"email": address} for address in office.others_events]
    return distinct([office.user, *contacts(office), *correspondents, *guests, *sharing])


def recipients(message: Json) -> list[Json]:
    return [person for field in ("to", "cc", "bcc") for person in message.get(field, [])]


def distinct(people: Iterable[Json]) -> list[Json]:
    found: dict[str, Json] = {}
    for person in people:
        address = person["email"]
        found.setdefault(address.casefold(), {"name": person.get("name") or address, "email": address})
    return list(found.values())


def addresses(people: Iterable[Json]) -> set[str]:
    return {person["email"].casefold() for person in people}


def written(person: Json) -> str:
    name = person.get("name") or person["email"]
    return name if name == person["email"] else f"{name} <{person['email']}>"


def find_people(office: Office, names: Iterable[str], role: str, *, strangers: bool = False) -> list[Json]:
    """Each is an address, `Name <address>` or a whole name. Raises InputError.

    `strangers` allows any well-formed address, as mail does.
    """
    known = acquaintances(office)
    return distinct(_find(known, name, role, strangers) for name in names)


def _find(known: list[Json], name: str, role: str, strangers: bool) -> Json:
    wanted = name.rpartition("<")[2].removesuffix(">").strip()
    found = [one for one in known if wanted.casefold() in (one["email"].casefold(), one["name"].casefold())]
    if len(found) > 1:
        choices = some_of(person["email"] for person in found)
        raise InputError(f"Several people are called {wanted!r}. Give one of these addresses: {choices}.")

    if found:
        return found[0]
    if strangers and _ADDRESS.fullmatch(wanted):
        return {"name": wanted, "email": wanted}
    raise unknown(role, wanted, (person["email" if "@" in wanted else "name"] for person in known))
