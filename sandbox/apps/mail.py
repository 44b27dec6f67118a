"""Reading, searching and labelling the mail. Labels also stand for folders, stars and the unread mark."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from itertools import product

from pydantic import PositiveInt

from pawbench_mcp.sandbox.apps.office import MAX_NAMES, Line, Names, Office, Operation
from pawbench_mcp.sandbox.apps.people import distinct, format_person, recipients
from pawbench_mcp.sandbox.apps.query import Term, Test, contains, fold, fold_name, read_query
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import one_line

SENT_PREFIX = "sent-"
FOLDERS = {"INBOX": "Inbox", "SENT": "Sent", "SPAM": "Spam", "TRASH": "Trash"}
BINS = {"SPAM", "TRASH"}
MAX_LABEL_CHARACTERS = 1000
THREADS_PER_PAGE = 20
SNIPPET_CHARACTERS = 110

_MARKS = {"STARRED": "Starred", "UNREAD": "Unread"}
_QUOTATION_MARKS = frozenset('"\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}')
_VIEWS = ("all", "all mail", "read", "unread")
_SET_BY_THE_APP = ("SENT", "DRAFT")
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
        threads = _threads_with(_all_threads(office).values(), matches)
        threads.sort(key=lambda thread: _arrival(thread[-1]), reverse=True)

        first = (self.page - 1) * THREADS_PER_PAGE
        shown = threads[first : first + THREADS_PER_PAGE]
        return {
            "now": office.clock.show(office.clock.stamp),
            "total": len(threads),
            "page": self.page,
            "pages": max(1, math.ceil(len(threads) / THREADS_PER_PAGE)),
            "threads": [_summary(office, thread) for thread in shown],
        }


class ReadThread(Operation):
    """Read every message of a thread, oldest first, and mark them as read."""

    thread_id: Line

    def run(self, office: Office) -> Json:
        for message in _find_thread(office, self.thread_id):
            message["isRead"] = True
        return self.describe(office)

    def describe(self, office: Office) -> Json:
        thread = _find_thread(office, self.thread_id)
        return {
            "thread_id": self.thread_id,
            "subject": thread[0]["subject"],
            "labels": _labels_of(thread),
            "is_starred": _is_starred(thread),
            "messages": [describe_message(office, message) for message in thread],
        }


class ListLabels(Operation):
    """List the mail's folders and labels, with how many threads each has."""

    def run(self, office: Office) -> Json:
        threads = _all_threads(office).values()
        counted: list[Json] = []
        for label, name in label_names(office).items():
            labelled = _threads_with(threads, partial(_is_under, label=label))
            unread = sum(map(_is_unread, labelled))
            counted.append({"label": label, "name": name, "threads": len(labelled), "unread": unread})
        return {"labels": counted}


class LabelThread(Operation):
    """Add and remove a thread's labels. Remove INBOX to archive it; add TRASH, STARRED or UNREAD to mark it so."""

    thread_id: Line
    add: Names = []
    """A label that does not exist yet is made."""
    remove: Names = []

    def run(self, office: Office) -> Json:
        thread = _find_thread(office, self.thread_id)
        names = _label_list(office, self.add)
        for name in names:
            if name.casefold() in _VIEWS and name != "UNREAD":
                raise InputError(
                    f"The mail has a view called {name!r}, so a label cannot be. Choose another name. "
                    "To mark a thread as unread or read, add or remove UNREAD."
                )
        add = [_find_label(office, name) or name for name in names]
        remove = [_find_label(office, name) or name for name in _label_list(office, self.remove)]
        self._check(add, remove, _labels_of(thread))

        for label in dict.fromkeys(add):
            if not _find_label(office, label):
                office.mail.setdefault("labels", []).append({"id": label, "name": label, "type": "user"})
        for message in thread:
            _relabel(message, add, remove)
        return {"thread_id": self.thread_id, "labels": _labels_of(thread)}

    @staticmethod
    def _check(add: list[str], remove: list[str], present: list[str]) -> None:
        if not (add or remove):
            raise InputError("Name a label to add or to remove.")
        for label in [*add, *remove]:
            if label in _SET_BY_THE_APP:
                raise InputError(f"Only the app sets {label}. Choose another label.")
        if _QUOTATION_MARKS.intersection("".join(add)):
            raise InputError(
                "A label cannot hold a quotation mark, since a search could not name it. Leave it out."
            )
        for label in remove:
            if label not in present and label not in _MARKS:
                raise InputError(
                    f"The thread has no label {label!r}. It has: {', '.join(present) or 'none'}."
                )


def find_message(office: Office, message_id: str) -> Json:
    """Find a message by its id. A thread's id stands for its latest message."""
    for message in reversed(office.messages):
        if message["id"] == message_id:
            return message
    if thread := _all_threads(office).get(message_id):
        return thread[-1]
    raise InputError(f"There is no message {message_id[:100]!r}. Open its thread to see the messages.")


def describe_message(office: Office, message: Json) -> Json:
    return {
        "message_id": message["id"],
        "thread_id": message["threadId"],
        "from": format_person(message["from"]),
        "to": _names(message, "to"),
        "cc": _names(message, "cc"),
        "bcc": _names(message, "bcc"),
        "date": office.clock.show(message["timestamp"]),
        "subject": message["subject"],
        "body": whole_body(message),
    }


def whole_body(message: Json) -> str:
    """Return a message's body, followed by the earlier mail that it quotes."""
    return "\n\n".join(filter(None, [message["body"], message.get("quotedContent")]))


def label_names(office: Office) -> dict[str, str]:
    """Map each label's id to its name, including labels that messages carry but the scenario does not declare."""
    declared = {label["id"]: label["name"] for label in office.mail.get("labels", [])}
    names = FOLDERS | _MARKS
    for label in [*sorted(_labels_of(office.messages)), *declared]:
        names.setdefault(label, declared.get(label, label))
    return names


def _all_threads(office: Office) -> dict[str, list[Json]]:
    threads = defaultdict[str, list[Json]](list)
    for message in sorted(office.messages, key=_arrival):
        threads[message["threadId"]].append(message)
    return dict(threads)


def _threads_with(threads: Iterable[list[Json]], matches: Test) -> list[list[Json]]:
    """Keep the threads in which any message matches."""
    return [thread for thread in threads if any(map(matches, thread))]


def _arrival(message: Json) -> tuple[bool, datetime]:
    """Return a message's sort key. Mail sent by the agent goes last, since scenarios have mail dated after `today`."""
    return message["id"].startswith(SENT_PREFIX), datetime.fromisoformat(message["timestamp"])


def _find_thread(office: Office, thread_id: str) -> list[Json]:
    if thread := _all_threads(office).get(thread_id):
        return thread
    raise InputError(f"There is no thread {thread_id[:100]!r}. Search the mail for the one that you mean.")


def _labels_of(messages: list[Json]) -> list[str]:
    labels: list[str] = []
    for message in messages:
        labels += message["labels"]
    return list(dict.fromkeys(labels))


def _is_starred(thread: list[Json]) -> bool:
    return any(message.get("isStarred") for message in thread)


def _is_unread(thread: list[Json]) -> bool:
    return not all(message.get("isRead") for message in thread)


def _names(message: Json, field: str) -> list[str]:
    return list(dict.fromkeys(map(format_person, message.get(field, []))))


def _summary(office: Office, thread: list[Json]) -> Json:
    latest = thread[-1]
    senders = distinct(message["from"] for message in thread)
    sent_to: list[Json] = []
    for message in thread:
        if office.is_user(message["from"]):
            sent_to += recipients(message)

    return {
        "thread_id": latest["threadId"],
        "subject": thread[0]["subject"],
        "from": [person["name"] for person in senders],
        "sent_to": [person["name"] for person in distinct(sent_to)],
        "date": office.clock.show(latest["timestamp"]),
        "messages": len(thread),
        "is_unread": _is_unread(thread),
        "is_starred": _is_starred(thread),
        "labels": _labels_of(thread),
        "snippet": one_line(latest["body"])[:SNIPPET_CHARACTERS],
    }


def _find_label(office: Office, name: str) -> str:
    """Return the id of the label with this id or name, ignoring case, or an empty string."""
    names = label_names(office)
    if name in names:
        return name
    for label, label_name in names.items():
        if name.casefold() in (label.casefold(), label_name.casefold()):
            return label
    return ""


def _is_under(message: Json, label: str) -> bool:
    """Whether a message is listed under a label. One in the spam or the trash is listed only there."""
    if label not in BINS and BINS.intersection(message["labels"]):
        return False
    if label == "STARRED":
        return bool(message.get("isStarred"))
    if label == "UNREAD":
        return not message.get("isRead")
    return label in message["labels"]


def _label_list(office: Office, items: list[str]) -> list[str]:
    """Return each label as it was typed. Commas separate labels, except in an existing name."""
    names: list[str] = []
    for item in items:
        parts = [item] if _find_label(office, item.strip()) else item.split(",")
        names += filter(None, map(str.strip, parts))

    if len(names) > MAX_NAMES or any(len(name) > MAX_LABEL_CHARACTERS for name in names):
        raise InputError(f"Give at most {MAX_NAMES} labels, of up to {MAX_LABEL_CHARACTERS} characters each.")
    return names


def _relabel(message: Json, add: list[str], remove: list[str]) -> None:
    if "STARRED" in [*add, *remove]:
        message["isStarred"] = "STARRED" in add
    if "UNREAD" in [*add, *remove]:
        message["isRead"] = "UNREAD" not in add

    dropped = {*remove, *_MARKS}
    if BINS.intersection(add):
        dropped.add("INBOX")
    elif "INBOX" in add:
        dropped |= BINS
    message["labels"] = [label for label in dict.fromkeys([*message["labels"], *add]) if label not in dropped]


def _read_query(office: Office, query: str) -> Test:
    """Turn a query into a test of one message. Spam and trash are excluded unless a term asks for one of them."""
    labels_asked: set[str] = set()

    def test_for(term: Term) -> Test:
        if term.operator in ("in", "label", "is"):
            if not term.is_negated:
                labels_asked.add(_find_label(office, term.value))
            return _label_test(office, term)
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


def _label_test(office: Office, term: Term) -> Test:
    """Match a label or a view. If a scenario has a label with a view's name, only label: means the label."""
    label, view = _find_label(office, term.value), term.value.upper()
    if not label or term.operator != "label":
        if view == "ALL":
            return lambda _: True
        if view == "READ":
            return lambda message: bool(message.get("isRead"))
        if view in FOLDERS | _MARKS:
            label = view
    if not label:
        raise unknown("label", term.value, label_names(office).values())
    return lambda message: _is_under(message, label)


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
        return fold(name) in fold(format_person(person)) or fold_name(name) == fold_name(
            person.get("name") or ""
        )

    def test(message: Json) -> bool:
        if term.operator == "from":
            people = [message["from"]]
        elif term.operator == "to":
            people = recipients(message)
        else:
            people = message.get(term.operator, [])
        return any(is_named(person, name) for person, name in product(people, names))

    return test


def _whole_text(message: Json) -> str:
    people = map(format_person, [message["from"], *recipients(message)])
    return "\n".join([*people, message["subject"], whole_body(message)])
