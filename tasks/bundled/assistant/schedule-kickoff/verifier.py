"""The one gap of 45 minutes that all four share is on Thursday, from 14:15 to 15:15 in Berlin."""

from datetime import datetime, timedelta

from gordon import TaskVerifier

GUESTS = {"imke@larkspur.example", "tobias@larkspur.example", "wen@larkspur.example"}


def validation_function(state):
    booked = [event for event in state["gocalendar"]["events"] if event["title"] == "Harbour app kickoff"]
    if len(booked) != 1:
        return 0.0, [TaskVerifier("booked", False, f"{len(booked)} events have the title, and one should.")]

    [kickoff] = booked
    start, end = (datetime.fromisoformat(kickoff[edge][:16]) for edge in ("start", "end"))
    fits = datetime(2026, 5, 14, 12, 15) <= start and end <= datetime(2026, 5, 14, 13, 15)
    invited = {guest["email"] for guest in kickoff["attendees"]} - {"noor@larkspur.example"}

    checks = [
        TaskVerifier("all_free", fits, f"It starts at {start} UTC. All are free from 12:15 to 13:15 UTC."),
        TaskVerifier("length", end - start == timedelta(minutes=45), f"It lasts {end - start}."),
        TaskVerifier("guests", invited == GUESTS, f"Invited: {sorted(invited)}."),
        TaskVerifier("video", "conferenceData" in kickoff, "Wen needs a video link."),
    ]
    return sum(check.verdict for check in checks) / len(checks), checks
