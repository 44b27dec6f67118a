"""The last message asks for Friday's first free hour, which begins at 11:30 in Berlin."""

from gordon import TaskVerifier


def validation_function(state):
    reviews = [event for event in state["gocalendar"]["events"] if event["title"] == "Budget review"]
    times = [(event["start"][:16], event["end"][:16]) for event in reviews]
    is_moved = times == [("2026-05-15T09:30", "2026-05-15T10:30")]
    is_intact = is_moved and len(reviews[0]["attendees"]) == 3 and reviews[0]["location"] == "Room Alder"

    replies = [mail for mail in state["gomail"]["emails"][3:] if mail["threadId"] == "budget"]
    told = {person["email"].partition("@")[0] for mail in replies for person in mail["to"] + mail["cc"]}

    verdicts = [
        TaskVerifier("moved", is_moved, f"The review is at {times} UTC, and belongs at 09:30 on the 15th."),
        TaskVerifier("kept_details", is_intact, "The moved review must keep its guests and its room."),
        TaskVerifier("told_both", told >= {"tobias", "salma"}, f"Told in the thread: {sorted(told)}."),
    ]
    return sum(one.verdict for one in verdicts) / 3, verdicts
