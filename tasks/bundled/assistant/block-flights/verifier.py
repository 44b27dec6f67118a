"""Lisbon's times are an hour behind the calendar's, and a later mail moves the flight home past midnight."""

from gordon import TaskVerifier

FLIGHTS = {
    "KQ402": ("2026-05-19T07:20", "2026-05-19T10:55"),
    "KQ407": ("2026-05-22T19:10", "2026-05-22T22:40"),
}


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
    return sum(flight.verdict for flight in flights) / len(FLIGHTS), flights
