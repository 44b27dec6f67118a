"""The people whom the user knows, and finding them by what is typed into a To or Guests field."""

import re
from collections import defaultdict
from collections.abc import Iterable
from email import utils
from email.utils import quote
from itertools import combinations
from urllib.parse import unquote

from pawbench_mcp.sandbox.apps.office import MAX_NAMES, Line, Office, Operation
from pawbench_mcp.sandbox.apps.query import fold, fold_name, read_text_query
from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.common.json_values import Json

MAX_NAME_WORDS = 12

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|<[^<>]*>|\([^()]*\)|[^\s,;<>"()]+|[\r\n]|\S')
_SEPARATORS = (";", "\r", "\n")
_TITLE_OR_COMMENT = re.compile(r"(\w|dr|mrs?|ms|prof)\.|\(.*\)", re.IGNORECASE)
_ADDRESS = re.compile(r"\w[\w.!#$%&'*+/=^~-]*@[\w-]+(\.[\w-]+)+")


class ListContacts(Operation):
    """List the user's contacts and colleagues, with their addresses."""

    query: Line = ""
    """Part of a name or an address."""

    def run(self, office: Office) -> Json:
        found = filter(read_text_query(self.query, format_person), _contacts(office))
        return {"contacts": sorted(found, key=lambda person: person["name"].casefold())}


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


def format_person(person: Json) -> str:
    """Format a person as `Name <address>`, which `find_people` reads back as the same person."""
    name = person.get("name") or person["email"]
    if name == person["email"]:
        return name
    if any(character in name for character in ',;"<>@'):
        name = f'"{quote(name)}"'
    return f"{name} <{person['email']}>"


def find_people(office: Office, names: Iterable[str], role: str, *, strangers: bool = False) -> list[Json]:
    """Look people up by address, `Name <address>` or whole name. Each item may list several. Raises InputError.

    The user knows their contacts, and anyone else who appears in the mail or the calendar. `strangers` allows any
    well-formed address, as mail does.
    """
    known = [office.user, *_contacts(office)]
    for message in office.messages:
        known += [message["from"], *recipients(message)]
    for event in office.events:
        known += event.get("attendees", [])
    for address in office.others_events:
        known.append({"email": address})

    book = _AddressBook(known, role, strangers)
    found: list[Json] = []
    for text in names:
        found += book.read(text)
    if len(found) > MAX_NAMES:
        raise InputError(f"That is {len(found)} people. Name at most {MAX_NAMES}.")
    return distinct(found)


def _contacts(office: Office) -> list[Json]:
    return distinct([*office.mail.get("contacts", []), *office.calendar.get("userDirectory", [])])


class _AddressBook:
    """Finds the people whom a text names. `role` names them in errors, and `strangers` allows unknown addresses.

    The standard library's parser reads each address. It is not given the whole list, because it knows neither bare
    names nor any separator but the comma, and its handling of such lists differs between Python versions.
    """

    def __init__(self, known: list[Json], role: str, strangers: bool) -> None:
        self._known, self._role, self._strangers = distinct(known), role, strangers
        self._by_address = {person["email"].casefold(): person for person in self._known}
        self._by_name = defaultdict[str, list[Json]](list)
        for person in self._known:
            self._by_name[fold_name(person["name"])].append(person)

        # The mail may show one address under several names.
        self._name_words = defaultdict[str, set[str]](set)
        for address, name in {(person["email"], person.get("name")) for person in known}:
            if name and name != address:
                self._name_words[address.casefold()] |= _words_of(name)

    def read(self, text: str) -> list[Json]:
        """Return everyone in a list. Raises InputError if any part of it names nobody."""
        if self._matching([text]):
            return self._read_names([text])

        people: list[Json] = []
        words: list[str] = []
        follows_address = False
        for token in _TOKEN.findall(text):
            if token in _SEPARATORS:
                people += self._read_names(words)
                words = []
            elif _is_address(token):
                person = self._read_address(token)
                if token.startswith(("<", "(")):
                    words = self._without_display_name(words, person)
                people += [*self._read_names(words), person]
                words = []
            elif not (follows_address and token.startswith("(")):  # A comment, as in a@x.example (Ann).
                words.append(token)
            follows_address = _is_address(token)
        return people + self._read_names(words)

    def _read_address(self, token: str) -> Json:
        typed = token.strip("<>() ")
        if typed.lower().startswith("mailto:"):
            typed = unquote(typed[len("mailto:") :])
        if self._matching([typed]):
            return self._read_names([typed])[0]

        _, address = utils.parseaddr(typed)
        is_valid = address == typed and _ADDRESS.fullmatch(address)
        if is_valid and self._strangers:
            return {"name": address, "email": address}
        raise unknown(self._role, typed, (person["email"] for person in self._known))

    def _read_names(self, words: list[str]) -> list[Json]:
        """Divide words into known names, taking the longest name at each position."""
        people: list[Json] = []
        start = 0
        while start < len(words):
            if words[start] == ",":
                start += 1
                continue
            name = self._longest_name(words[start : start + MAX_NAME_WORDS])
            found = self._matching(name)
            if len(found) > 1:
                choices = some_of(person["email"] for person in found)
                raise InputError(
                    f"Several people are called {_joined(name)!r}. Give one of these addresses: {choices}."
                )
            people += found
            start += len(name)
        return people

    def _longest_name(self, words: list[str]) -> list[str]:
        for length in range(len(words), 0, -1):
            if words[length - 1] != "," and self._matching(words[:length]):
                return words[:length]
        wanted = _joined(words).partition(",")[0]
        raise unknown(self._role, wanted, (person["name"] for person in self._known))

    def _matching(self, words: list[str]) -> list[Json]:
        """List the people with this address or name. One whose name is spelled exactly so is preferred."""
        name = _joined(words)
        if name.casefold() in self._by_address:
            return [self._by_address[name.casefold()]]
        similar = self._by_name.get(fold_name(name), []) if name else []
        exact = [person for person in similar if person["name"].casefold() == name.casefold()]
        return exact or similar

    def _without_display_name(self, words: list[str], person: Json) -> list[str]:
        """Remove the name that stands before `<address>`, and return the words that name other people.

        Raises InputError if that name may be, or may hide, somebody else's.
        """
        others, display_name = _split_at_last_comma(words)
        names = self._name_words[person["email"].casefold()]
        unused = names | _words_of(person["email"].partition("@")[0])

        rest = list(display_name)
        if rest and rest[-1].startswith('"'):
            unused -= _words_of(rest.pop())
        while rest and (_words_of(rest[-1]) <= unused or _TITLE_OR_COMMENT.fullmatch(rest[-1])):
            unused -= _words_of(rest.pop())

        if names and rest and rest != display_name:
            return [*others, ",", *rest]
        # A stranger may have any name, even a contact's, but not a contact's and more.
        if rest and (names or self._hides_a_name(display_name)):
            raise InputError(
                f"It is not clear that {_joined(display_name)[:200]!r} is only the name of {person['email']}. "
                "Put commas between people, or give the address alone."
            )

        # In Okafor, Jane <jane@x.example>, the part before the comma is the same person's family name.
        earlier, family_name = _split_at_last_comma(others)
        if _words_of(_joined(family_name)) <= unused and not self._matching(family_name):
            return earlier
        return others

    def _hides_a_name(self, words: list[str]) -> bool:
        """Whether some of the words, but not all, are a known name. Too many for one name count as that."""
        if len(words) > MAX_NAME_WORDS:
            return True
        for start, end in combinations(range(len(words) + 1), 2):
            if end - start < len(words) and self._matching(words[start:end]):
                return True
        return False


def _is_address(token: str) -> bool:
    if token.startswith("<"):
        return token.endswith(">")
    return "@" in token and not token.startswith('"')


def _joined(words: list[str]) -> str:
    return " ".join(map(utils.unquote, words)).replace(" ,", ",").strip()


def _words_of(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", fold(text)))


def _split_at_last_comma(words: list[str]) -> tuple[list[str], list[str]]:
    for position in reversed(range(len(words))):
        if words[position] == ",":
            return words[:position], words[position + 1 :]
    return [], words
