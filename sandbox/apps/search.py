"""Searching the mail."""

import math
import re
from collections.abc import Callable

from pydantic import PositiveInt

from ...tasks.common.errors import unknown
from ...tasks.common.json_values import Json
from .labels import BINS, find_label, is_under, label_names
from .office import Office
from .operation import Line, Operation
from .people import distinct, recipients, written
from .threads import all_threads, arrival, labels_of

THREADS_PER_PAGE = 20
SNIPPET_CHARACTERS = 110

_TERM = re.compile(r'(-?)(?:(from|to|subject|in|label|is|after|before):)?(?:"([^"]*)"|(\S+))', re.IGNORECASE)

Test = Callable[[Json], bool]


class SearchMail(Operation):
    """List the threads that match a search, newest first. With no query, list the inbox."""

    query: Line = "in:inbox"
    """Words, "phrases", from:, to:, subject:, label:, in:sent, in:all, is:unread, is:starred, after:2026-01-31
    (that day or later) and before:. A minus in front of a term turns it round."""
    page: PositiveInt = 1

    def run(self, office: Office) -> Json:
        tests = _read_query(office, self.query)
        threads = [thread for thread in all_threads(office).values() if _matches(thread, tests)]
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


def _matches(thread: list[Json], tests: list[Test]) -> bool:
    """Whether one message of the thread passes every test."""
    return any(all(test(message) for test in tests) for message in thread)


def _read_query(office: Office, query: str) -> list[Test]:
    """Turn each term of a query into a test. Spam and trash are excluded unless a term names one of them."""
    tests: list[Test] = []
    includes_spam_or_trash = False
    for minus, operator, phrase, word in _TERM.findall(query):
        value = phrase or word
        test = _test(office, operator.lower(), value)
        tests.append(_opposite(test) if minus else test)
        if operator.lower() in ("in", "label") and find_label(office, value) in BINS:
            includes_spam_or_trash = True

    if not includes_spam_or_trash:
        tests.append(lambda message: BINS.isdisjoint(message["labels"]))
    return tests


def _opposite(test: Test) -> Test:
    return lambda message: not test(message)


def _test(office: Office, operator: str, value: str) -> Test:
    if operator in ("after", "before"):
        midnight = office.clock.at(office.clock.read_day(value))
        if operator == "after":
            return lambda message: office.clock.local(message["timestamp"]) >= midnight
        return lambda message: office.clock.local(message["timestamp"]) < midnight

    if operator not in ("in", "label", "is"):
        return lambda message: value.casefold() in _text(message, operator).casefold()

    if label := find_label(office, value):
        return lambda message: is_under(message, label)
    if value.lower() == "read":
        return lambda message: bool(message.get("isRead"))
    if value.lower() == "all":
        return lambda _: True
    raise unknown("label", value, label_names(office).values())


def _text(message: Json, part: str) -> str:
    parts = {
        "from": written(message["from"]),
        "to": ", ".join(map(written, recipients(message))),
        "subject": message["subject"],
    }
    return parts[part] if part else "\n".join([*parts.values(), message["body"]])


def _summary(office: Office, thread: list[Json]) -> Json:
    latest = thread[-1]
    return {
        "thread_id": latest["threadId"],
        "subject": thread[0]["subject"],
        "from": [person["name"] for person in distinct(message["from"] for message in thread)],
        "date": office.clock.show(latest["timestamp"]),
        "messages": len(thread),
        "is_unread": not all(message.get("isRead") for message in thread),
        "is_starred": any(message.get("isStarred") for message in thread),
        "labels": labels_of(thread),
        "snippet": " ".join(latest["body"].split())[:SNIPPET_CHARACTERS],
    }
