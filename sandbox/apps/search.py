"""Searching the mail."""

import math
from itertools import product

from pydantic import PositiveInt

from pawbench_mcp.sandbox.apps.labels import BINS, find_label, is_under, label_names
from pawbench_mcp.sandbox.apps.office import Line, Office, Operation
from pawbench_mcp.sandbox.apps.people import distinct, recipients, written
from pawbench_mcp.sandbox.apps.query import Term, Test, contains, fold, fold_name, read_query
from pawbench_mcp.sandbox.apps.threads import (
    all_threads,
    arrival,
    is_starred,
    is_unread,
    labels_of,
    whole_body,
)
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.json_values import Json

THREADS_PER_PAGE = 20
SNIPPET_CHARACTERS = 110

_PEOPLE = ("from", "to", "cc", "bcc")
_OPERATORS = (*_PEOPLE, "subject", "label", "in", "is", "after", "before")


class SearchMail(Operation):
    """List the threads that match a search, newest first. With no query, list the inbox."""

    query: Line = "in:inbox"
    """Words, "phrases", from:, to:, subject:, label:, in:sent, in:all, is:unread, is:starred, after:2026-01-31
    (that day or later) and before:. A minus in front of a term turns it round."""
    page: PositiveInt = 1

    def run(self, office: Office) -> Json:
        matches = _read_query(office, self.query)
        threads = [thread for thread in all_threads(office).values() if any(map(matches, thread))]
        threads.sort(key=lambda thread: arrival(thread[-1]), reverse=True)

        first = (self.page - 1) * THREADS_PER_PAGE
        shown = threads[first : first + THREADS_PER_PAGE]
        return {
            "now": office.clock.show(office.clock.stamp),
            "total": len(threads),
            "page": self.page,
            "pages": max(1, math.ceil(len(threads) / THREADS_PER_PAGE)),
            "threads": [_summary(office, thread) for thread in shown],
        }


def _read_query(office: Office, query: str) -> Test:
    """Turn a query into a test of one message. Spam and trash are excluded unless a term asks for one of them."""
    labels_asked: set[str] = set()

    def test_for(term: Term) -> Test:
        if term.operator in ("in", "label", "is"):
            if not term.is_negated:
                labels_asked.add(find_label(office, term.value))
            return _label_test(office, term.value)
        if term.operator in ("after", "before"):
            return _date_test(office, term)
        if term.operator in _PEOPLE:
            return _people_test(office, term)
        if term.operator == "subject":
            return contains(term.value, lambda message: message["subject"])
        return contains(term.value, _whole_text)

    matches = read_query(query, _OPERATORS, test_for)
    hidden = BINS - labels_asked
    return lambda message: hidden.isdisjoint(message["labels"]) and matches(message)


def _label_test(office: Office, name: str) -> Test:
    if label := find_label(office, name):
        return lambda message: is_under(message, label)
    if name.lower() == "read":
        return lambda message: bool(message.get("isRead"))
    if name.lower() == "all":
        return lambda _: True
    raise unknown("label", name, label_names(office).values())


def _date_test(office: Office, term: Term) -> Test:
    if not term.value:
        raise InputError(f"{term.operator}: has no date. Write one as {office.clock.now:%Y-%m-%d}.")
    midnight = office.clock.at(office.clock.read_day(term.value))
    if term.operator == "after":
        return lambda message: office.clock.local(message["timestamp"]) >= midnight
    return lambda message: office.clock.local(message["timestamp"]) < midnight


def _people_test(office: Office, term: Term) -> Test:
    """Match part of a name or an address, or `me`. Outside quotes, commas separate alternatives."""
    names = [term.value] if term.is_phrase else list(filter(None, term.value.split(",")))

    def is_named(person: Json, name: str) -> bool:
        if name.lower() == "me":
            return office.is_user(person)
        return fold(name) in fold(written(person)) or fold_name(name) == fold_name(person.get("name") or "")

    def test(message: Json) -> bool:
        people = _people_in(message, term.operator)
        return any(is_named(person, name) for person, name in product(people, names))

    return test


def _people_in(message: Json, field: str) -> list[Json]:
    if field == "from":
        return [message["from"]]
    if field == "to":
        return recipients(message)
    return message.get(field, [])


def _whole_text(message: Json) -> str:
    people = map(written, [message["from"], *recipients(message)])
    return "\n".join([*people, message["subject"], whole_body(message)])


def _sent_to(office: Office, thread: list[Json]) -> list[str]:
    """Name the people to whom the user wrote in a thread."""
    people: list[Json] = []
    for message in thread:
        if office.is_user(message["from"]):
            people += recipients(message)
    return [person["name"] for person in distinct(people)]


def _summary(office: Office, thread: list[Json]) -> Json:
    latest = thread[-1]
    senders = distinct(message["from"] for message in thread)
    return {
        "thread_id": latest["threadId"],
        "subject": thread[0]["subject"],
        "from": [person["name"] for person in senders],
        "sent_to": _sent_to(office, thread),
        "date": office.clock.show(latest["timestamp"]),
        "messages": len(thread),
        "is_unread": is_unread(thread),
        "is_starred": is_starred(thread),
        "labels": labels_of(thread),
        "snippet": " ".join(latest["body"].split())[:SNIPPET_CHARACTERS],
    }
