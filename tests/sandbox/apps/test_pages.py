"""The apps' pages and forms, through their requests and responses, with no browser."""

import copy
import re

import pytest

from tests.support.apps import Tab, call, first_names, office_of

EDITOR = "/calendar/edit?id=budget-review"
LETTER = {"to": "A <a@x.example>; B <b@x.example>", "subject": "Hello"}
TALK = {
    "title": "Talk",
    "start_date": "2026-05-14",
    "start_time": "09:00",
    "end_date": "2026-05-14",
    "end_time": "10:00",
}


@pytest.fixture
def tab():
    return Tab(office_of("move-budget-review"))


def fields_of(page):
    """What a browser would post. It removes line breaks from one-line fields."""
    fields = {
        name: value.replace("\n", "") for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', page)
    }
    return fields | dict(re.findall(r'<textarea name="(\w+)".*?>\n(.*?)</textarea>', page, re.DOTALL))


def free_times(page):
    return {text: address for address, text in re.findall(r'href="([^"]+)">(\d[^<]+ to [^<]+)<', page)}


def test_find_a_time_offers_gaps_that_fit_the_event_and_ignores_the_event_itself(tab):
    call(tab.office, "move_event", event_id="budget-review", start="2026-05-15T12:00")
    page = tab.open("/calendar/availability?event=budget-review&date=2026-05-15")

    assert list(free_times(page)) == ["11:30 AM to 2:00 PM"]
    assert "Free for everyone for 60 minutes" in page


def test_find_a_time_carries_a_new_events_length_to_other_days_and_to_the_editor(tab):
    page = tab.open("/calendar/availability?people=Tobias+Okonkwa;Salma+Quennell&date=2026-05-14&minutes=45")
    [address] = free_times(tab.open(re.search(r'href="([^"]+)" aria-label="Next day"', page)[1])).values()
    editor = fields_of(tab.open(address))
    refused = tab.open("/calendar/availability?people=Salma+Quennell&minutes=soon")

    assert (editor["start_time"], editor["end_time"]) == ("11:30", "12:15")
    assert 'role="alert"' in refused
    assert fields_of(refused)["people"] == "Salma Quennell"


@pytest.mark.parametrize(
    "stored",
    [
        {"start": "2026-05-13T00:00:00Z", "end": "2026-05-13T23:59:59Z", "isAllDay": True},
        {"start": "2026-05-12T22:00:00Z", "end": "2026-05-13T22:00:00Z", "isAllDay": False},
        {"start": "2026-10-25T01:10:00Z", "end": "2026-10-25T01:40:00Z"},
        {"start": "2026-10-25T00:30:00Z", "end": "2026-10-25T01:15:00Z"},
        {"start": "2026-05-13T08:00:30Z", "end": "2026-05-13T08:00:30Z"},
        {"title": " Two\nlines ", "description": None},
    ],
)
def test_saving_an_event_changes_only_the_field_that_was_edited(tab, stored):
    event = tab.office.events[0]
    event.update(stored)
    expected = copy.deepcopy(event) | {"location": "Room Birch", "updated": tab.office.clock.stamp}

    assert "Event saved." in tab.open(EDITOR, fields_of(tab.open(EDITOR)) | {"location": "Room Birch"})
    assert event == expected

    shown = call(tab.office, "get_event", event_id="budget-review")
    call(tab.office, "update_event", event_id="budget-review", start=shown["start"], end=shown["end"])
    assert event == expected


@pytest.mark.parametrize(
    ("address", "typed", "saved"),
    [
        ("/calendar/edit?date=2026-05-14", {}, "9:00 AM to 9:30 AM"),
        ("/calendar/edit?date=2026-05-14", {"end_time": "11:00"}, "9:00 AM to 11:00 AM"),
        ("/calendar/edit?date=2026-05-14", {"end_date": "2026-05-14"}, "9:00 AM to Thu, May 14, 9:30 AM"),
        ("/calendar/edit?start=2026-05-14T23:45", {}, "11:45 PM to Sat, May 9, 12:15 AM"),
        (EDITOR, {}, "10:00 AM to 11:00 AM"),
    ],
)
def test_an_event_keeps_its_length_on_another_day_unless_an_end_is_typed(tab, address, typed, saved):
    form = fields_of(tab.open(address)) | {"title": "Talk", "start_date": "2026-05-08"} | typed

    assert f"<dd>Fri, May 8, 2026, {saved}</dd>" in tab.open(address, form)


def test_a_refused_label_stays_in_its_field(tab):
    page = tab.open("/mail/thread?id=budget", {"add": "Money, Sent"})

    assert "Only the app sets SENT" in page
    assert '<input name="add" value="Money, Sent"' in page


@pytest.mark.parametrize(
    ("address", "form", "notice"),
    [
        ("/mail/compose", LETTER, "Message sent."),
        ("/calendar/edit", TALK, "Event saved."),
        ("/calendar/event?id=budget-review", {"do": "delete"}, "Event deleted."),
        ("/mail/thread?id=budget", {"remove": "INBOX"}, "Conversation archived."),
        ("/mail/thread?id=budget", {"remove": "Money"}, "Labels updated."),
    ],
)
def test_a_form_that_is_posted_twice_is_carried_out_once(tab, address, form, notice):
    tab.office.messages[0]["labels"].append("Money")
    tab.open(address, form)
    after_one = tab.office.dump()

    assert notice in tab.open(address, form)
    assert tab.office.dump() == after_one


def test_the_same_message_can_be_written_and_sent_again(tab):
    for _ in range(2):
        tab.open("/mail/compose")
        tab.open("/mail/compose", LETTER)

    assert [first_names(sent["to"]) for sent in tab.office.messages[3:]] == [["a", "b"]] * 2


@pytest.mark.parametrize(
    ("start", "end", "in_grid", "in_full"),
    [
        (
            *("2026-05-13T22:00", "2026-05-14T06:00"),
            "Wed, May 13, 10:00 PM to Thu, May 14, 6:00 AM",
            "Wed, May 13, 2026, 10:00 PM to Thu, May 14, 6:00 AM",
        ),
        (
            *("2026-12-31T22:00", "2027-01-01T01:00"),
            "Thu, Dec 31, 10:00 PM to Fri, Jan 1, 2027, 1:00 AM",
            "Thu, Dec 31, 2026, 10:00 PM to Fri, Jan 1, 2027, 1:00 AM",
        ),
        ("2026-05-13", "2026-05-14", "all day", "Wed, May 13, 2026, all day"),
        ("2026-05-13", "2026-05-15", "all day", "Wed, May 13, 2026 to Thu, May 14, 2026, all day"),
    ],
)
def test_an_event_that_passes_midnight_shows_the_day_on_which_it_ends(tab, start, end, in_grid, in_full):
    call(tab.office, "create_event", title="Trip", start=start, end=end)

    assert f'"Trip, {in_grid}"' in tab.open(f"/calendar?date={start[:10]}")
    assert f"<dd>{in_full}</dd>" in tab.open("/calendar/event?id=event-1")
    assert f'"Trip, {in_full}"' in tab.open("/calendar/search?q=trip")


def test_a_list_gives_the_year_of_mail_from_another_year(tab):
    assert "2026</time>" not in tab.open("/mail")
    for message in tab.office.messages:
        message["timestamp"] = "2025-05-12T10:00:00Z"
    page = tab.open("/mail")

    assert ">Mon, May 12, 2025</time>" in page
    assert ". Mon, May 12, 2025, 12:00 PM." in page


def test_the_sent_list_shows_recipients_and_the_inbox_shows_senders(tab):
    [thread] = call(tab.office, "search_mail", query="in:sent")["threads"]

    assert thread["sent_to"] == ["Tobias Okonkwa", "Salma Quennell"]
    for address in ("/mail?label=SENT", "/mail?q=in:sent"):
        assert ">To: Tobias Okonkwa, Salma Quennell<" in tab.open(address)
    assert ">Noor Haldane, Tobias Okonkwa, Salma Quennell<" in tab.open("/mail")


def test_the_star_in_a_list_stars_the_thread_without_opening_it(tab):
    starred = tab.open("/mail?q=budget", {"star": "budget"})
    unstarred = tab.open("/mail?q=budget", {"unstar": "budget"})

    assert "Search results" in starred
    assert "Unread. Starred. Budget review" in starred
    assert 'name="unstar" value="budget"' in starred
    assert "Unread. Budget review" in unstarred
