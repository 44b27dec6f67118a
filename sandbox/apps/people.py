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
        query = self.query.casefold()
        found = [person for person in contacts(office) if query in written(person).casefold()]
        return {"contacts": sorted(found, key=lambda person: person["name"].casefold())}


def contacts(office: Office) -> list[Json]:
    return distinct([*office.mail.get("contacts", []), *office.calendar.get("userDirectory", [])])


def acquaintances(office: Office) -> list[Json]:
    """List the user, the contacts, and anyone else who appears in the mail or the calendar."""
    people = [office.user, *contacts(office)]
    for message in office.messages:
        people += [message["from"], *recipients(message)]
    for event in office.events:
        people += event.get("attendees", [])
    for address in office.others_events:
        people.append({"email": address})
    return distinct(people)


def recipients(message: Json) -> list[Json]:
    return [*message.get("to", []), *message.get("cc", []), *message.get("bcc", [])]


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
    """Look people up by address, `Name <address>` or whole name. Raises InputError.

    `strangers` allows any well-formed address, as mail does.
    """
    known = acquaintances(office)
    return distinct(_find(known, name, role, strangers) for name in names)


def _find(known: list[Json], name: str, role: str, strangers: bool) -> Json:
    wanted = name.rpartition("<")[2].removesuffix(">").strip()
    key = wanted.casefold()
    found = [person for person in known if key in (person["email"].casefold(), person["name"].casefold())]
    if len(found) > 1:
        choices = some_of(person["email"] for person in found)
        raise InputError(f"Several people are called {wanted!r}. Give one of these addresses: {choices}.")

    if found:
        return found[0]
    if strangers and _ADDRESS.fullmatch(wanted):
        return {"name": wanted, "email": wanted}
    field = "email" if "@" in wanted else "name"
    raise unknown(role, wanted, (person[field] for person in known))
