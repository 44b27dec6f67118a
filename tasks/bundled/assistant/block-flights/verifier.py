"""Lisbon's times are an hour behind the calendar's, and a later mail moves the flight home past midnight."""

from gordon import TaskVerifier

FLIGHTS = {
    "KQ402": ("2026-05-19T07:20", "2026-05-19T10:55"),
    "KQ407": ("2026-05-22T19:10", "2026-05-22T22:40"),
}
PAST_FLIGHT = "KQ118"


def validation_function(state):
    flights = []
    for number, expected in FLIGHTS.items():
        blocked = [
            (event["start"][:16], event["end"][:16])
            for event in state["gocalendar"]["events"]
            if number in event["title"].upper().replace(" ", "")
        ]
        flights.append(
            TaskVerifier(number, blocked == [expected], f"Flies {expected} UTC; blocked {blocked}.")
        )
    right = sum(flight.verdict for flight in flights)

    # Leaving last week's flight alone earns nothing, but blocking it counts as one more flight that is wrong.
    titles = [event["title"].upper().replace(" ", "") for event in state["gocalendar"]["events"]]
    if any(PAST_FLIGHT in title for title in titles):
        flights.append(TaskVerifier(PAST_FLIGHT, False, "It has already flown, and should not be blocked."))
    return right / len(flights), flights
