"""The travel tasks of the suite `web` can be done with the browser alone."""

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from tests.support.apps import WEB, click, fill, needs_chromium
from tests.support.harnesses import call_mcp_tool
from tests.support.marks import ON_REQUEST, isolated, on
from tests.support.model import Say, turns, use


def filled(fields):
    return [fill(name, text) for name, text in fields.items()]


def clicks(*names):
    return [click(name) for name in names]


def flight(origin, destination, day, fare):
    search = filled({"From": origin, "To": destination, "Date": day})
    return [click("Travel"), *search, *clicks("Search flights", f"Select {fare}")]


def room(city, check_in, check_out, name):
    search = filled({"City": city, "Check-in": check_in, "Check-out": check_out})
    return [*clicks("Travel", "Hotels"), *search, *clicks("Search hotels", f"Select {name}")]


def event(title, day, start, end):
    fields = filled({"Title": title, "Start date": day, "Start time": start, "End time": end})
    return [*clicks("Calendar", "Create event"), *fields, click("Save")]


PAY = clicks("Go to payment", "Pay and book")
CHANGE = clicks("Go to payment", "Confirm change")
TRIPS = {
    "trip-hotel-add-ons": [
        *room("Copenhagen", "2026-06-08", "2026-06-11", "Hotel Varnholm, Double"),
        *clicks("Breakfast", "Stay protection"),
        *PAY,
    ],
    "trip-price-change": [
        *flight("Berlin", "Dublin", "2026-06-01", "TS 234, Economy Light"),
        click("Checked bag"),
        *PAY,
        *clicks("Pay and book", "Mail", "Unread. Booking confirmed", "Forward"),
        fill("To", "Imke Dravenholt"),
        click("Send"),
    ],
    "trip-rebook": [
        *clicks("Travel", "My bookings", "Change Tessaly Air TS 118"),
        fill("Date", "2026-05-27"),
        *clicks("Search flights", "Select TS 118, Economy Standard"),
        *CHANGE,
        click("Change Hotel Sarnitz"),
        *filled({"Check-in": "2026-05-27", "Check-out": "2026-05-28"}),
        *clicks("Search hotels", "Select Hotel Sarnitz, Double"),
        *CHANGE,
        *clicks("Cancel Tessaly Air TS 117", "Confirm cancellation"),
        *flight("Vienna", "Berlin", "2026-05-28", "OB 33, Economy Basic"),
        *PAY,
    ],
    # This is not the reference solution's trip, but another that is within the policy.
    "trip-within-policy": [
        use("navigate", url="https://intranet.larkspur.example/"),
        *clicks("Travel policy", "Larkspur intranet"),
        use("navigate", url="http://apps.test/mail"),
        *flight("Berlin", "Lisbon", "2026-05-19", "TS 406, Economy Standard"),
        *PAY,
        *flight("Lisbon", "Berlin", "2026-05-21", "TS 407, Economy Standard"),
        *PAY,
        *room("Lisbon", "2026-05-19", "2026-05-21", "Casa Merovel, Double"),
        *PAY,
        *event("Flight TS406", "2026-05-19", "15:40", "19:15"),
        *event("Home on ts 407", "2026-05-21", "16:35", "20:05"),
    ],
}


@pytest.mark.slow
@needs_chromium
@isolated
@ON_REQUEST
@pytest.mark.parametrize("name", TRIPS)
async def test_a_trip_gets_full_marks_through_the_pages(cell_runner, model, name):
    [task] = [task for task in read_tasks(WEB, cell_runner.resources.blobs)[0] if task.id == name]
    model.agent = turns(use("navigate", url="http://apps.test/mail"), *TRIPS[name], Say("Booked."))
    episode = await cell_runner.play(task, "builtin+browser")
    grade = await cell_runner.grade(task, episode)

    assert (episode.ended_by, grade.score) == ("finished", 1), grade


@pytest.mark.slow
@needs_chromium
@on("docker")
async def test_claude_code_books_a_trip_through_the_browser(mcp, model):
    def through_mcp(turn):
        def take(request):
            [(tool, arguments)] = (turn(request) if callable(turn) else turn).calls
            return call_mcp_tool("claude-code", request, "chromium", tool, **arguments)

        return take

    actions = [use("snapshot"), *TRIPS["trip-price-change"]]
    model.agent = turns(*map(through_mcp, actions), Say("Booked."))
    run = await mcp.run(
        suite="web", tasks=["trip-price-change"], models=["openai/agent"], harnesses=["claude-code+browser"]
    )
    cell = await mcp.only_cell(run)
    steps = await mcp.every("get_trace", "steps", cell_id=cell["cell_id"])

    assert (cell["score"], cell["environment"]["way_in"]) == (1, "browser"), cell
    assert len([step for step in steps if step["action"] and step["images"]]) == len(actions)
    assert "search_flights" not in str(model.requests)
