"""The mail app's pages and forms."""

from pawbench_mcp.sandbox.apps.mail import (
    FOLDERS,
    LabelThread,
    ListLabels,
    ReadThread,
    SearchMail,
    describe_message,
    find_message,
    label_names,
)
from pawbench_mcp.sandbox.apps.people import ListContacts
from pawbench_mcp.sandbox.apps.sending import Forward, OutgoingMail, Reply, ReplyAll, SendMail
from pawbench_mcp.sandbox.apps.web.page import Page, Redirect, Visit, link
from pawbench_mcp.tasks.common.errors import unknown
from pawbench_mcp.tasks.common.json_values import Json

_KINDS: dict[str, tuple[str, type[OutgoingMail]]] = {
    "new": ("New message", SendMail),
    "reply": ("Reply", Reply),
    "reply-all": ("Reply all", ReplyAll),
    "forward": ("Forward", Forward),
}


def sidebar(visit: Visit) -> Json:
    folders: list[Json] = []
    labels: list[Json] = []
    for entry in ListLabels().run(visit.office)["labels"]:
        if entry["label"] in [*FOLDERS, "STARRED"]:
            folders.append(entry)
        elif entry["threads"] and entry["label"] != "UNREAD":
            labels.append(entry)

    is_listing_a_label = visit.query.keys() <= {"label", "page"}
    current = visit.asked("label", "INBOX") if is_listing_a_label else ""
    return {"folders": folders, "labels": labels, "current": current}


def mailbox(visit: Visit) -> Page:
    label, search = visit.asked("label", "INBOX"), visit.asked("q")
    names = label_names(visit.office)
    query = search or ("in:all" if label == "all" else f'label:"{label}"')
    found = SearchMail.given({"query": query, "page": visit.asked("page", "1")}).run(visit.office)
    heading = "Search results" if search else names.get(label, "All mail")
    is_sent = "in:sent" in search.lower().split() or query == 'label:"SENT"'
    values = {"found": found, "heading": heading, "label": label, "names": names, "is_sent": is_sent}
    return Page("mailbox", values)


def star(visit: Visit) -> Redirect:
    """Star or unstar a thread in a list, and show the same list. There is no notice, which would move the rows."""
    if visit.posted("star"):
        change = {"thread_id": visit.posted("star"), "add": "STARRED"}
    else:
        change = {"thread_id": visit.posted("unstar"), "remove": "STARRED"}
    LabelThread.given(change).run(visit.office)
    return Redirect(link("/mail", label=visit.asked("label"), q=visit.asked("q"), page=visit.asked("page")))


def thread(visit: Visit) -> Page:
    """Show a thread and mark it as read, unless it is shown after a rejected form, which must change nothing."""
    reading = ReadThread.given({"thread_id": visit.asked("id")})
    if visit.form is None:
        reading.run(visit.office)
    shown = reading.describe(visit.office)
    return Page("thread", {"thread": shown, "names": label_names(visit.office), "typed": visit.posted("add")})


def relabel(visit: Visit) -> Redirect:
    thread_id, add, remove = visit.asked("id"), visit.posted("add"), visit.posted("remove")
    LabelThread.given({"thread_id": thread_id, "add": add, "remove": remove}).run(visit.office)

    if remove == "INBOX":
        return Redirect("/mail", "Conversation archived.")
    if add == "TRASH":
        return Redirect("/mail", "Moved to Trash.")
    if add == "UNREAD":
        return Redirect("/mail", "Marked as unread.")
    return Redirect(link("/mail/thread", id=thread_id), "Labels updated.")


def compose(visit: Visit) -> Page:
    office, message_id = visit.office, visit.asked("message")
    heading, outgoing = _outgoing(visit, {})
    draft = outgoing.draft(office)
    filled_in = {
        "to": visit.asked("to") or ", ".join(person["email"] for person in draft.to),
        "cc": ", ".join(person["email"] for person in draft.cc),
        "bcc": "",
        "subject": draft.subject,
        "body": "",
    }
    original = None
    if message_id:
        original = describe_message(office, find_message(office, message_id))
    return Page("compose", {"heading": heading, "form": filled_in | (visit.form or {}), "original": original})


def send(visit: Visit) -> Redirect:
    _, outgoing = _outgoing(visit, visit.form or {})
    sent = outgoing.run(visit.office)["sent"]
    return Redirect(link("/mail/thread", id=sent["thread_id"]), "Message sent.")


def contacts(visit: Visit) -> Page:
    return Page("contacts", ListContacts().run(visit.office))


def _outgoing(visit: Visit, fields: dict[str, str]) -> tuple[str, OutgoingMail]:
    kind = visit.asked("kind", "new")
    if kind not in _KINDS:
        raise unknown("kind of message", kind, _KINDS)

    heading, outgoing = _KINDS[kind]
    original = {} if kind == "new" else {"message_id": visit.asked("message")}
    return heading, outgoing.given(fields | original)
