"""What each operation does to the state, and what it refuses."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.tools import OPERATIONS, call_tool
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.pa_bench import AppState
from tests.support.apps import call, first_names, office_of

NOON = {"title": "Talk", "start": "2026-05-13T12:00", "end": "2026-05-13T12:30"}
REVIEW = {"event_id": "budget-review"}


@pytest.fixture
def office():
    return office_of("move-budget-review")


def found(office, query):
    return [thread["thread_id"] for thread in call(office, "search_mail", query=query)["threads"]]


@pytest.mark.parametrize(
    ("query", "threads"),
    [
        ("in:inbox", ["servers", "quote", "posters", "cards"]),
        ("INVOICE -from:inkwell", ["quote"]),
        ('"your payment"', ["cards"]),
        ("subject:invoice to:noor", ["posters", "cards"]),
        ("is:unread", ["servers", "quote"]),
        ("after:2026-05-08 before:2026/05/12", ["quote", "posters"]),
        ("in:sent", []),
    ],
)
def test_a_search_finds_threads_newest_first(query, threads):
    assert found(office_of("file-invoices"), query) == threads


def test_a_long_list_of_threads_comes_in_pages(office):
    for number in range(25):
        call(office, "send_mail", to="Imke Dravenholt", subject=f"Note {number}")
    pages = [call(office, "search_mail", query="note", page=page) for page in (1, 2, 3)]

    assert [len(page["threads"]) for page in pages] == [20, 5, 0]
    assert len({thread["thread_id"] for page in pages for thread in page["threads"]}) == 25


@pytest.mark.parametrize(
    ("operation", "message", "to", "cc"),
    [
        ("reply", "budget-3", ["salma"], []),
        ("reply_all", "budget-3", ["salma"], ["tobias"]),
        ("reply_all", "budget-2", ["tobias"], ["salma"]),
        ("reply", "budget", ["tobias", "salma"], []),
    ],
)
def test_a_reply_goes_to_the_others_in_the_thread_at_the_stopped_time(office, operation, message, to, cc):
    call(office, operation, message_id=message, body="Fine.")
    sent = office.messages[-1]

    assert (first_names(sent["to"]), first_names(sent["cc"])) == (to, cc)
    assert (sent["threadId"], sent["subject"], sent["labels"]) == ("budget", "Re: Budget review", ["SENT"])
    assert sent["timestamp"] == office.state["today"]


def test_a_reply_follows_a_message_that_is_dated_after_today(office):
    office.messages[-1]["timestamp"] = "2026-05-13T10:00:00Z"
    call(office, "reply", message_id="budget-3", body="Fine.")

    assert call(office, "read_thread", thread_id="budget")["messages"][-1]["body"] == "Fine."
    assert found(office, "is:unread") == []


def test_a_forward_quotes_the_message_and_may_go_to_a_stranger(office):
    sent = call(office, "forward", message_id="budget-2", to=["new@elsewhere.example"], body="See.")["sent"]

    assert (sent["to"], sent["subject"]) == (["new@elsewhere.example"], "Fwd: Re: Budget review")
    assert sent["body"].startswith("See.\n\n")
    assert sent["body"].endswith(office.messages[1]["body"])


def test_a_forward_keeps_the_cc_line_and_the_quoted_mail(office):
    office.messages[2].update(
        cc=[{"name": "Okafor, Jane", "email": "jane@x.example"}], quotedContent="> Earlier"
    )
    body = call(office, "forward", message_id="budget-3", to="Imke Dravenholt")["sent"]["body"]

    assert '\nCc: "Okafor, Jane" <jane@x.example>\n\nNot Thursday' in body
    assert body.endswith("the full hour.\n\n> Earlier")


def test_a_label_with_a_comma_in_its_name_is_one_label(office):
    office.messages[0]["labels"].append("Q1, 2026")
    assert call(office, "label_thread", thread_id="budget", remove="q1, 2026")["labels"] == ["SENT", "INBOX"]


@pytest.mark.parametrize("name", ["All", "Read", "unread"])
def test_a_scenarios_own_label_does_not_replace_the_view_of_that_name(office, name):
    office.mail["labels"] = [{"id": name, "name": name}]

    assert (found(office, f"is:{name}"), found(office, f"label:{name}")) == (["budget"], [])


def test_labels_file_star_and_bin_a_thread(office):
    call(office, "label_thread", thread_id="budget", add="Money, starred", remove="Inbox")
    assert [found(office, query) for query in ("label:money", "is:starred", "in:inbox")] == [
        ["budget"]
    ] * 2 + [[]]

    call(office, "label_thread", thread_id="budget", add="trash")
    assert (found(office, "budget"), found(office, "in:trash")) == ([], ["budget"])

    call(office, "label_thread", thread_id="budget", add="INBOX")
    counts = {label["name"]: label["threads"] for label in call(office, "list_labels")["labels"]}
    assert (counts["Inbox"], counts["Money"], counts["Trash"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("start", "stored"),
    [
        ("2026-05-13T12:00", "2026-05-13T10:00:00.000Z"),
        ("2026-01-13 12:00", "2026-01-13T11:00:00.000Z"),
        ("2026-05-13T12:00-07:00", "2026-05-13T19:00:00.000Z"),
    ],
)
def test_a_time_is_read_in_the_users_zone_and_kept_in_utc(office, start, stored):
    call(office, "create_event", title="Talk", start=start, end="2026-06-01T09:00")
    assert office.events[-1]["start"] == stored


def test_a_new_event_has_the_shape_that_verifiers_read(office):
    call(office, "create_event", **NOON, guests="imke dravenholt, Imke <IMKE@larkspur.example>", video=True)
    event = office.events[-1]

    assert [(attendee["email"], attendee["isOrganizer"]) for attendee in event["attendees"]] == [
        ("noor@larkspur.example", True),
        ("imke@larkspur.example", False),
    ]
    assert (event["conferenceData"]["conferenceSolution"]["name"], event["location"]) == ("Google Meet", "")
    assert len(office.messages) == 3

    call(office, "update_event", event_id=event["id"], video=False, remove_guests="Imke Dravenholt")
    assert "conferenceData" not in event
    assert first_names(event["attendees"]) == ["noor"]


def test_a_move_keeps_the_length_across_a_change_of_the_clocks(office):
    moved = call(office, "move_event", **REVIEW, start="2026-03-29T01:30")["moved"]
    assert (moved["start"], moved["end"]) == ("2026-03-29T01:30+01:00", "2026-03-29T03:30+02:00")


def test_a_change_in_the_repeated_hour_stays_on_its_side_of_the_clock_change(office):
    office.events[0].update(start="2026-10-25T01:10:00Z", end="2026-10-25T01:30:00Z")

    updated = call(office, "update_event", **REVIEW, end="2026-10-25T02:45")["updated"]
    moved = call(office, "move_event", **REVIEW, start="2026-10-25T02:15")["moved"]
    earlier = call(office, "move_event", **REVIEW, start="2026-10-25T02:15+02:00")["moved"]

    assert (updated["start"], updated["end"]) == ("2026-10-25T02:10+01:00", "2026-10-25T02:45+01:00")
    assert (moved["start"], earlier["start"]) == ("2026-10-25T02:15+01:00", "2026-10-25T02:15+02:00")


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2026-05-12T22:00:00Z", "2026-05-13T22:00:00Z"),
        ("2026-05-12T22:00:00Z", "2026-05-13T21:59:59Z"),
        ("2026-05-13T00:00:00Z", "2026-05-14T00:00:00Z"),
        ("2026-05-13T00:00:00Z", "2026-05-13T00:00:00Z"),
    ],
)
def test_an_all_day_event_fills_its_day_and_stays_all_day_when_moved_to_a_shorter_one(office, start, end):
    office.events[:] = [office.events[0] | {"start": start, "end": end, "isAllDay": True}]
    listed = [call(office, "list_events", date=f"2026-05-{day}", days=1)["total"] for day in (12, 13, 14)]
    [day] = call(office, "check_availability", date="2026-05-13")["days"]
    moved = call(office, "move_event", **REVIEW, start="2026-03-29")["moved"]

    assert (listed, day["all_free"]) == ([0, 1, 0], [])
    assert (moved["end"], moved["is_all_day"]) == ("2026-03-30T00:00+02:00", True)


def test_free_times_are_long_enough_and_ignore_the_event_to_move(office):
    def free(**arguments):
        return call(office, "check_availability", date="2026-05-15", **arguments)["days"][0]["all_free"]

    people = "Tobias Okonkwa, Salma Quennell"
    assert free(people=people, minutes=30) == ["09:30-10:00", "11:30-14:00"]
    assert free(people=people, minutes=31) == ["11:30-14:00"]

    call(office, "move_event", **REVIEW, start="2026-05-15T12:00")
    office.others_events["salma@larkspur.example"].append(copy.deepcopy(office.events[0]))
    assert free(**REVIEW) == ["11:30-14:00"]
    assert free(**REVIEW, minutes=15) == ["09:30-10:00", "11:30-14:00"]


def test_fields_that_the_apps_do_not_know_survive(office):
    office.state["extra"] = office.events[0]["extra"] = office.events[0]["attendees"][1]["extra"] = [
        None,
        1.5,
    ]
    call(office, "update_event", **REVIEW, location="Room Birch", add_guests=["Imke Dravenholt"])
    state = json.loads(office.dump())
    event = state["gocalendar"]["events"][0]

    assert state["extra"] == event["extra"] == event["attendees"][1]["extra"] == [None, 1.5]


def test_availability_joins_everyones_calendars_and_follows_changes(office):
    def free(day):
        people = "Tobias Okonkwa, Salma Quennell"
        return call(office, "check_availability", people=people, date=day)["days"][0]["all_free"]

    office.others_events["salma@larkspur.example"].append(copy.deepcopy(office.events[0]))
    assert (free("2026-05-15"), free("2026-05-11")) == (["09:30-10:00", "11:30-14:00"], [])

    call(office, "move_event", **REVIEW, start="2026-05-15T12:00")
    assert free("2026-05-15") == ["09:30-10:00", "11:30-12:00", "13:00-14:00"]

    call(office, "delete_event", **REVIEW)
    assert free("2026-05-15") == ["09:30-10:00", "11:30-14:00"]
    assert [event["title"] for event in call(office, "list_events")["events"]] == ["Dentist"]
    assert call(office, "check_availability", people="Imke Dravenholt")["calendar_not_shared"] != []


@pytest.mark.parametrize(
    ("operation", "arguments", "advice"),
    [
        ("create_event", NOON | {"guests": "imke@larkspur.exmaple"}, "Did you mean 'imke@larkspur.example'"),
        ("create_event", NOON | {"guests": "Salma Quennell"}, "Give one of these addresses"),
        ("create_event", NOON | {"end": "2026-05-13T11:00"}, "Give a later end"),
        ("create_event", NOON | {"start": "tomorrow"}, "2026-05-12T14:30"),
        ("create_event", NOON | {"start": "2026-03-29T02:30"}, "clocks go forward"),
        ("create_event", NOON | {"end": "9999-12-31T23:59"}, "in the years"),
        ("create_event", NOON | {"title": " "}, "no title"),
        ("create_event", NOON | {"guest": "x"}, "Did you mean 'guests'"),
        ("create_event", {"title": "Talk"}, "start: Field required"),
        ("update_event", REVIEW | {"title": "New", "add_guests": "Nobody"}, "Unknown guest"),
        ("update_event", REVIEW | {"location": "Here", "start": "2026-05-13T11:00"}, "later end"),
        ("update_event", REVIEW | {"remove_guests": "Imke Dravenholt"}, "Its guests are"),
        ("update_event", REVIEW | {"remove_guests": "Noor Haldane"}, "organizes this event"),
        ("delete_event", {"event_id": "dentist"}, "read-only"),
        ("delete_event", {"event_id": "gone"}, "look in the calendar"),
        ("send_mail", {"subject": "Hello"}, "no recipient"),
        ("send_mail", {"to": "imke@larkspur.example", "bcc": "a@b", "body": "Hi"}, "Unknown recipient"),
        ("reply", {"message_id": "budget-3"}, "Write its body"),
        ("label_thread", {"thread_id": "budget", "add": "New, Sent"}, "Only the app sets SENT"),
        ("label_thread", {"thread_id": "budget", "add": "New", "remove": "Old"}, "It has: SENT, INBOX"),
        ("label_thread", {"thread_id": "budget", "add": "New, All"}, "a view called 'All'"),
        ("label_thread", {"thread_id": "budget", "add": "Read"}, "a view called 'Read'"),
        ("label_thread", {"thread_id": "budget", "add": "unread"}, "add or remove UNREAD"),
        ("label_thread", {"thread_id": "budget", "add": "\u201cNew\u201d"}, "quotation mark"),
        ("search_mail", {"query": "label:inbx"}, "Did you mean 'Inbox'"),
        ("label_thread", {"thread_id": "budget", "add": "a," * 201}, "at most 200 labels"),
        ("check_availability", {"event_id": "gone", "people": "Imke Dravenholt"}, "no event 'gone'"),
        ("set_state", {}, "Unknown operation"),
    ],
)
def test_an_invalid_action_says_what_to_do_and_changes_nothing(office, operation, arguments, advice):
    office.mail["contacts"].append({"name": "Salma Quennell", "email": "salma@elsewhere.example"})
    office.calendar["calendars"] = [{"id": "shared", "name": "Clinic", "canEdit": False}]
    office.events[1]["calendarId"] = "shared"
    before = office.dump()

    with pytest.raises(InputError, match=advice):
        call_tool(office, operation, arguments)
    assert office.dump() == before


TIMES = st.datetimes().map(str) | st.sampled_from([NOON["start"], NOON["end"], "2026-05-14"])
PEOPLE = st.sampled_from(["Imke Dravenholt", "tobias@larkspur.example", "x@y.example", "Nobody", ""])
LIKELY = {
    **dict.fromkeys(["start", "end", "date"], TIMES),
    **dict.fromkeys(["to", "cc", "bcc", "guests", "add_guests", "remove_guests", "people"], PEOPLE),
    **dict.fromkeys(["thread_id", "message_id"], st.sampled_from(["budget", "budget-3", "sent-1"])),
    **dict.fromkeys(["add", "remove"], st.sampled_from(["INBOX", "TRASH", "UNREAD", "SENT", "Mine"])),
    **dict.fromkeys(["page", "days", "minutes"], st.integers(0, 3)),
    "event_id": st.sampled_from(["budget-review", "event-1"]),
    "video": st.booleans(),
}


def any_call(name):
    fields = OPERATIONS[name].model_fields
    values = {field: LIKELY.get(field, st.text(max_size=8)) for field in fields}
    required = {field: values.pop(field) for field in fields if fields[field].is_required()}
    return st.tuples(st.just(name), st.fixed_dictionaries(required, optional=values))


@settings(max_examples=100)
@given(st.lists(st.one_of(*map(any_call, OPERATIONS)), min_size=5, max_size=15))
@pytest.mark.slow
def test_any_actions_either_work_or_change_nothing_and_the_state_stays_a_valid_scenario(calls):
    office = office_of("move-budget-review")
    for name, arguments in calls:
        before = office.dump()
        with suppress(InputError):
            call_tool(office, name, arguments)
            continue
        assert office.dump() == before

    AppState.model_validate(Office.load(office.dump()).state)
    assert all(event["start"] < event["end"] for event in office.events)
