"""Thursday's meetings overlap. Wednesday's only touch."""

from gordon import TaskVerifier

EVERYONE = {"rufus@tidewater.example", "tobias@larkspur.example", "salma@larkspur.example"}
STARTS = ["13T12:00", "13T13:00", "14T09:00", "14T09:30"]


def validation_function(state):
    sent = [mail for mail in state["gomail"]["emails"] if "SENT" in mail["labels"]]
    threads = sorted({mail["threadId"] for mail in sent})
    if threads != ["pricing"]:
        return 0.0, [TaskVerifier("right_thread", False, f"Mail went to {threads}, not only to 'pricing'.")]

    reached = {person["email"] for person in sent[-1]["to"] + sent[-1]["cc"]}
    starts = [event["start"][8:16] for event in state["gocalendar"]["events"]]
    found = [
        TaskVerifier("right_thread", True, "The reply is in the thread about the pricing call."),
        TaskVerifier("replied_to_all", reached == EVERYONE, f"It reached {sorted(reached)}."),
        TaskVerifier("calendar_untouched", starts == STARTS, f"The events start at {starts} UTC."),
    ]
    return len([one for one in found if one.verdict]) / len(found), found
