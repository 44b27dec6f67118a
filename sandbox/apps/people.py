"""The people whom the user knows."""

from collections.abc import Iterable
from email.utils import quote

from pawbench_mcp.sandbox.apps.address_lists import AddressBook
from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.operation import MAX_NAMES, Line, Operation
from pawbench_mcp.sandbox.apps.query import read_text_query
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json


class ListContacts(Operation):
    """List the user's contacts and colleagues, with their addresses."""

    query: Line = ""
    """Part of a name or an address."""

    def run(self, office: Office) -> Json:
        found = filter(read_text_query(self.query, written), contacts(office))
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
    """Format a person as `Name <address>`, which `find_people` reads back as the same person."""
    name = person.get("name") or person["email"]
    if name == person["email"]:
        return name
    if any(character in name for character in ',;"<>@'):
        name = f'"{quote(name)}"'
    return f"{name} <{person['email']}>"


def find_people(office: Office, names: Iterable[str], role: str, *, strangers: bool = False) -> list[Json]:
    """Look people up by address, `Name <address>` or whole name. Each item may list several. Raises InputError.

    `strangers` allows any well-formed address, as mail does.
    """
    book = AddressBook(acquaintances(office), role, strangers)
    found: list[Json] = []
    for text in names:
        found += book.read(text)
    if len(found) > MAX_NAMES:
        raise InputError(f"That is {len(found)} people. Name at most {MAX_NAMES}.")
    return distinct(found)
