"""The mail app's pages and forms."""

from ....tasks.common.errors import unknown
from ....tasks.common.json_values import Json
from ..labels import FOLDERS, LabelThread, ListLabels, label_names
from ..people import ListContacts
from ..search import SearchMail
from ..sending import Forward, Letter, Reply, ReplyAll, SendMail
from ..threads import ReadThread, describe_message, find_message
from .page import Page, Redirect, Visit, link

_LETTERS: dict[str, tuple[str, type[Letter]]] = {
    "new": ("New message", SendMail),
    "reply": ("Reply", Reply),
    "reply-all": ("Reply all", ReplyAll),
    "forward": ("Forward", Forward),
}


def sidebar(visit: Visit) -> Json:
    labels: list[Json] = ListLabels().run(visit.office)["labels"]
    fixed = [*FOLDERS, "STARRED"]
    return {
        "folders": [one for one in labels if one["label"] in fixed],
        "labels": [one for one in labels if one["threads"] and one["label"] not in [*fixed, "UNREAD"]],
        "current": "" if visit.query.keys() - {"label", "page"} else visit.asked("label", "INBOX"),
    }


def mailbox(visit: Visit) -> Page:
    label, search = visit.asked("label", "INBOX"), visit.asked("q")
    names = label_names(visit.office)
    query = search or f'label:"{label}"'
    found = SearchMail.given({"query": query, "page": visit.asked("page", "1")}).run(visit.office)
    heading = "Search results" if search else names.get(label, "All mail")
    return Page("mailbox", {"found": found, "heading": heading, "label": label, "names": names})


def thread(visit: Visit) -> Page:
    """A refused form must change nothing, not even the unread mark."""
    reading = ReadThread.given({"thread_id": visit.asked("id")})
    shown = reading.run(visit.office) if visit.form is None else reading.look(visit.office)
    return Page("thread", {"thread": shown, "names": label_names(visit.office)})


def relabel(visit: Visit) -> Redirect:
    thread_id, add, remove = visit.asked("id"), visit.posted("add"), visit.posted("remove")
    LabelThread.given({"thread_id": thread_id, "add": add, "remove": remove}).run(visit.office)

    if remove == "INBOX":
        return Redirect("/mail", "Conversation archived.")
    if add in ("TRASH", "UNREAD"):
        return Redirect("/mail", "Moved to Trash." if add == "TRASH" else "Marked as unread.")
    return Redirect(link("/mail/thread", id=thread_id), "Labels updated.")


def compose(visit: Visit) -> Page:
    office, message_id = visit.office, visit.asked("message")
    heading, letter = _letter(visit, {})
    draft = letter.draft(office)
    filled_in = {
        "to": visit.asked("to") or ", ".join(person["email"] for person in draft.to),
        "cc": ", ".join(person["email"] for person in draft.cc),
        "bcc": "",
        "subject": draft.subject,
        "body": "",
    }
    original = describe_message(office, find_message(office, message_id)) if message_id else None
    return Page("compose", {"heading": heading, "form": filled_in | (visit.form or {}), "original": original})


def send(visit: Visit) -> Redirect:
    _, letter = _letter(visit, visit.form or {})
    sent = letter.run(visit.office)["sent"]
    return Redirect(link("/mail/thread", id=sent["thread_id"]), "Message sent.")


def contacts(visit: Visit) -> Page:
    return Page("contacts", ListContacts().run(visit.office))


def _letter(visit: Visit, written: dict[str, str]) -> tuple[str, Letter]:
    kind = visit.asked("kind", "new")
    if kind not in _LETTERS:
        raise unknown("kind of message", kind, _LETTERS)

    heading, letter = _LETTERS[kind]
    original = {} if kind == "new" else {"message_id": visit.asked("message")}
    return heading, letter.given(written | original)
