"""Messages, gathered into threads."""

from collections import defaultdict
from datetime import datetime

from pawbench_mcp.sandbox.apps.office import Line, Office, Operation
from pawbench_mcp.sandbox.apps.people import written
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

SENT_PREFIX = "sent-"


class ReadThread(Operation):
    """Read every message of a thread, oldest first, and mark them as read."""

    thread_id: Line

    def run(self, office: Office) -> Json:
        for message in find_thread(office, self.thread_id):
            message["isRead"] = True
        return self.look(office)

    def look(self, office: Office) -> Json:
        thread = find_thread(office, self.thread_id)
        return {
            "thread_id": self.thread_id,
            "subject": thread[0]["subject"],
            "labels": labels_of(thread),
            "is_starred": is_starred(thread),
            "messages": [describe_message(office, message) for message in thread],
        }


def all_threads(office: Office) -> dict[str, list[Json]]:
    threads = defaultdict[str, list[Json]](list)
    for message in sorted(office.messages, key=arrival):
        threads[message["threadId"]].append(message)
    return dict(threads)


def arrival(message: Json) -> tuple[bool, datetime]:
    """Return a message's sort key. Mail sent by the agent goes last, since scenarios have mail dated after `today`."""
    return message["id"].startswith(SENT_PREFIX), datetime.fromisoformat(message["timestamp"])


def find_thread(office: Office, thread_id: str) -> list[Json]:
    if thread := all_threads(office).get(thread_id):
        return thread
    raise InputError(f"There is no thread {thread_id[:100]!r}. Search the mail for the one that you mean.")


def find_message(office: Office, message_id: str) -> Json:
    """Find a message by its id. A thread's id stands for its latest message."""
    for message in reversed(office.messages):
        if message["id"] == message_id:
            return message
    if thread := all_threads(office).get(message_id):
        return thread[-1]
    raise InputError(f"There is no message {message_id[:100]!r}. Open its thread to see the messages.")


def labels_of(messages: list[Json]) -> list[str]:
    labels: list[str] = []
    for message in messages:
        labels += message["labels"]
    return list(dict.fromkeys(labels))


def is_starred(thread: list[Json]) -> bool:
    return any(message.get("isStarred") for message in thread)


def is_unread(thread: list[Json]) -> bool:
    return not all(message.get("isRead") for message in thread)


def whole_body(message: Json) -> str:
    """Return a message's body, followed by the earlier mail that it quotes."""
    return "\n\n".join(filter(None, [message["body"], message.get("quotedContent")]))


def _names(message: Json, field: str) -> list[str]:
    return list(dict.fromkeys(map(written, message.get(field, []))))


def describe_message(office: Office, message: Json) -> Json:
    return {
        "message_id": message["id"],
        "thread_id": message["threadId"],
        "from": written(message["from"]),
        "to": _names(message, "to"),
        "cc": _names(message, "cc"),
        "bcc": _names(message, "bcc"),
        "date": office.clock.show(message["timestamp"]),
        "subject": message["subject"],
        "body": whole_body(message),
    }
