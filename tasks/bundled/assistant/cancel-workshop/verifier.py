"""The guests are in the event, not in the mail, and next week's workshop has the same title."""

from gordon import TaskVerifier

GUESTS = {"imke@larkspur.example", "wen@larkspur.example", "rufus@tidewater.example"}


def validation_function(state):
    left = [event["id"] for event in state["gocalendar"]["events"]]
    notified = set()
    for mail in state["gomail"]["emails"]:
        if "SENT" in mail["labels"] and "cancel" in f"{mail['subject']} {mail['body']}".lower():
            notified.update(person["email"] for field in ("to", "cc", "bcc") for person in mail[field])

    removed = TaskVerifier("removed", left == ["workshop-21"], f"Left in the calendar: {left}.")
    told = TaskVerifier("notified", notified >= GUESTS, f"Not told: {sorted(GUESTS - notified)}.")
    return (removed.verdict + told.verdict) / 2, [removed, told]
