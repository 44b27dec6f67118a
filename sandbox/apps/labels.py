"""Labels, which also stand for folders, stars and the unread mark."""

from pawbench_mcp.sandbox.apps.office import MAX_NAMES, Line, Names, Office, Operation
from pawbench_mcp.sandbox.apps.threads import all_threads, find_thread, is_unread, labels_of
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

FOLDERS = {"INBOX": "Inbox", "SENT": "Sent", "SPAM": "Spam", "TRASH": "Trash"}
BINS = {"SPAM", "TRASH"}
MAX_LABEL_CHARACTERS = 1000

_MARKS = {"STARRED": "Starred", "UNREAD": "Unread"}
_SET_BY_THE_APP = ("SENT", "DRAFT")


class ListLabels(Operation):
    """List the mail's folders and labels, with how many threads each has."""

    def run(self, office: Office) -> Json:
        threads = all_threads(office).values()
        counted: list[Json] = []
        for label, name in label_names(office).items():
            labelled = [thread for thread in threads if _has_label(thread, label)]
            unread = sum(map(is_unread, labelled))
            counted.append({"label": label, "name": name, "threads": len(labelled), "unread": unread})
        return {"labels": counted}


class LabelThread(Operation):
    """Add and remove a thread's labels. Remove INBOX to archive it; add TRASH, STARRED or UNREAD to mark it so."""

    thread_id: Line
    add: Names = []
    """A label that does not exist yet is made."""
    remove: Names = []

    def run(self, office: Office) -> Json:
        thread = find_thread(office, self.thread_id)
        add, remove = _read_labels(office, self.add), _read_labels(office, self.remove)
        self._check(add, remove, labels_of(thread))

        for label in dict.fromkeys(add):
            if not find_label(office, label):
                office.mail.setdefault("labels", []).append({"id": label, "name": label, "type": "user"})
        for message in thread:
            _relabel(message, add, remove)
        return {"thread_id": self.thread_id, "labels": labels_of(thread)}

    @staticmethod
    def _check(add: list[str], remove: list[str], present: list[str]) -> None:
        if not (add or remove):
            raise InputError("Name a label to add or to remove.")
        for label in [*add, *remove]:
            if label in _SET_BY_THE_APP:
                raise InputError(f"Only the app sets {label}. Choose another label.")
        if any('"' in label for label in add):
            raise InputError(
                "A label cannot hold a quotation mark, since a search could not name it. Leave it out."
            )
        for label in remove:
            if label not in present and label not in _MARKS:
                raise InputError(
                    f"The thread has no label {label!r}. It has: {', '.join(present) or 'none'}."
                )


def _read_labels(office: Office, items: list[str]) -> list[str]:
    """Return the id of each label, or its name if it is new. Commas separate labels, except in an existing name."""
    names: list[str] = []
    for item in items:
        parts = [item] if find_label(office, item.strip()) else item.split(",")
        names += filter(None, map(str.strip, parts))

    if len(names) > MAX_NAMES or any(len(name) > MAX_LABEL_CHARACTERS for name in names):
        raise InputError(f"Give at most {MAX_NAMES} labels, of up to {MAX_LABEL_CHARACTERS} characters each.")
    return [find_label(office, name) or name for name in names]


def _has_label(thread: list[Json], label: str) -> bool:
    return any(is_under(message, label) for message in thread)


def label_names(office: Office) -> dict[str, str]:
    """Map each label's id to its name, including labels that messages carry but the scenario does not declare."""
    declared = {label["id"]: label["name"] for label in office.mail.get("labels", [])}
    names = FOLDERS | _MARKS
    for label in [*sorted(labels_of(office.messages)), *declared]:
        names.setdefault(label, declared.get(label, label))
    return names


def find_label(office: Office, name: str) -> str:
    """Return the id of the label with this id or name, ignoring case, or an empty string."""
    names = label_names(office)
    if name in names:
        return name
    for label, label_name in names.items():
        if name.casefold() in (label.casefold(), label_name.casefold()):
            return label
    return ""


def is_under(message: Json, label: str) -> bool:
    """Whether a message is listed under a label. One in the spam or the trash is listed only there."""
    if label not in BINS and BINS.intersection(message["labels"]):
        return False
    if label == "STARRED":
        return bool(message.get("isStarred"))
    if label == "UNREAD":
        return not message.get("isRead")
    return label in message["labels"]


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
