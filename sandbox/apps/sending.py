"""Writing mail: new messages, replies and forwards. Nothing is delivered; a sent message is only filed."""

from dataclasses import dataclass, field, replace

from pawbench_mcp.sandbox.apps.mail import SENT_PREFIX, describe_message, find_message, whole_body
from pawbench_mcp.sandbox.apps.office import Line, Names, Office, Operation, Text
from pawbench_mcp.sandbox.apps.people import addresses, distinct, find_people, format_person
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import one_line

MAX_MESSAGES_SENT = 500


@dataclass(frozen=True)
class Draft:
    """What the app fills in before the user writes."""

    to: list[Json] = field(default_factory=list[Json])
    cc: list[Json] = field(default_factory=list[Json])
    subject: str = ""
    quote: str = ""
    thread_id: str = ""


class OutgoingMail(Operation):
    """Sends a message. Each subclass drafts it in its own way, and the arguments override the draft."""

    to: Names | None = None
    """Addresses, or the whole names of contacts."""
    cc: Names | None = None
    bcc: Names = []
    subject: Line | None = None
    body: Text = ""

    def draft(self, office: Office) -> Draft:
        return Draft()

    def run(self, office: Office) -> Json:
        def named(names: list[str]) -> list[Json]:
            return find_people(office, names, "recipient", strangers=True)

        draft = self.draft(office)
        if self.to is not None:
            draft = replace(draft, to=named(self.to))
        if self.cc is not None:
            draft = replace(draft, cc=named(self.cc))
        if self.subject is not None:
            draft = replace(draft, subject=self.subject.strip())
        body = "\n\n".join(filter(str.strip, [self.body, draft.quote]))
        return {"sent": describe_message(office, _send(office, draft, named(self.bcc), body))}


class SendMail(OutgoingMail):
    """Send a new message."""


class Reply(OutgoingMail):
    """Reply to the sender of a message, in its thread. The recipients and the subject are filled in unless given."""

    message_id: Line
    """Or a thread's id, for its latest message."""

    def draft(self, office: Office) -> Draft:
        original = find_message(office, self.message_id)
        to = original["to"] if office.is_user(original["from"]) else [original["from"]]
        subject = _prefixed("Re:", original["subject"])
        return Draft(to=distinct(to), subject=subject, thread_id=original["threadId"])


class ReplyAll(Reply):
    """Reply to the sender of a message and to everyone who got it, in its thread."""

    def draft(self, office: Office) -> Draft:
        original = find_message(office, self.message_id)
        plain = super().draft(office)
        everyone = distinct([*plain.to, *original["to"]])
        to = [person for person in everyone if not office.is_user(person)]
        taken = addresses([office.user, *to])
        copied = distinct(original.get("cc", []))
        cc = [person for person in copied if person["email"].casefold() not in taken]
        return replace(plain, to=to or plain.to, cc=cc)


class Forward(OutgoingMail):
    """Forward a message, below an optional note in body."""

    message_id: Line
    """Or a thread's id, for its latest message."""

    def draft(self, office: Office) -> Draft:
        original = find_message(office, self.message_id)
        quote = [
            "---------- Forwarded message ----------",
            f"From: {format_person(original['from'])}",
            f"Date: {office.clock.local(original['timestamp']):%a %d %b %Y, %H:%M}",
            f"Subject: {original['subject']}",
            f"To: {', '.join(map(format_person, original['to']))}",
        ]
        if original.get("cc"):
            quote.append(f"Cc: {', '.join(map(format_person, distinct(original['cc'])))}")
        quote += ["", whole_body(original)]
        return Draft(subject=_prefixed("Fwd:", original["subject"]), quote="\n".join(quote))


def _prefixed(prefix: str, subject: str) -> str:
    if subject.lower().startswith(prefix.lower()):
        return subject
    return f"{prefix} {subject}"


def _send(office: Office, draft: Draft, bcc: list[Json], body: str) -> Json:
    if not (draft.to or draft.cc or bcc):
        raise InputError("The message has no recipient. Put an address in To.")
    if not body and (draft.thread_id or not draft.subject):
        raise InputError("The message is empty. Write its body.")
    if sum(message["id"].startswith(SENT_PREFIX) for message in office.messages) >= MAX_MESSAGES_SENT:
        raise InputError(f"The account has sent its limit of {MAX_MESSAGES_SENT} messages. Send no more.")

    message = file_message(office, SENT_PREFIX, draft, body)
    message["bcc"] = bcc
    return message


def file_message(office: Office, id_prefix: str, draft: Draft, body: str) -> Json:
    """Add a message to the mail, as one that the user has sent, and return it."""
    message: Json = {
        "id": office.new_id(id_prefix),
        "threadId": draft.thread_id or office.new_id("thread-"),
        "from": dict(office.user),
        "to": draft.to,
        "cc": draft.cc,
        "bcc": [],
        "subject": draft.subject,
        "body": body,
        "snippet": one_line(body)[:100],
        "timestamp": office.clock.stamp,
        "labels": ["SENT"],
        "isRead": True,
        "isStarred": False,
        "isImportant": False,
        "hasAttachments": False,
        "attachments": [],
    }
    office.messages.append(message)
    return message
