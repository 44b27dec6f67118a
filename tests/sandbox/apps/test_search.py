"""The search syntax, in mail, events and contacts."""

import pytest

from pawbench_mcp.tasks.common.errors import InputError
from tests.support.apps import call, first_names, office_of

ME = {"name": "Noor Haldane", "email": "noor@larkspur.example"}
ELENA = {"name": "Elena García", "email": "elena@x.example"}
JAMES = {"name": "James Søren", "email": "james@x.example"}


def message(name, sender, to, subject, body, label="INBOX", **more):
    fields = {"from": sender, "to": [to], "subject": subject, "body": body, "labels": [label]}
    return {"id": name, "threadId": name, "timestamp": "2026-05-11T10:00:00Z", **fields, **more}


OFFICE = office_of("move-budget-review")
OFFICE.mail["contacts"].append(ELENA)
OFFICE.events[0]["location"] = "Café Alder"
OFFICE.messages[:] = [
    message("a", ELENA, ME, "Re: Budget - plan (Q1)", "Apples at 10:30, see https://x.example", cc=[JAMES]),
    message("b", JAMES, ME, "Agenda: budget", "The plan is\nripe pears", quotedContent="> quince"),
    message("c", ME, JAMES, "Lunch", "Apples or pears", "SENT", bcc=[ELENA]),
    message("d", JAMES, ME, "Old", "Apples", "TRASH"),
    message("e", JAMES, ME, "Prize", "Apples", "SPAM"),
]


@pytest.mark.parametrize(
    ("query", "threads"),
    [
        ("lunch OR agenda", "bc"),
        ("lunch | agenda", "bc"),
        ("{lunch agenda}", "bc"),
        ("apples lunch OR agenda", "c"),
        ("(apples lunch) OR agenda", "bc"),
        ("apples AND pears", "c"),
        ("apples NOT pears", "a"),
        ("-(lunch OR agenda)", "a"),
        ("apples or pears", "c"),
        ("cc:james", "a"),
        ("bcc:elena", "c"),
        ("to:james", "ac"),
        ("from:me", "c"),
        ("to:me", "ab"),
        ("From: elena", "a"),
        ("from:(elena OR me)", "ac"),
        ("from:elena,james", "ab"),
        ('from:"Garcia, Elena"', "a"),
        ("from:garcia", "a"),
        ("from:soren", "b"),
        ("subject:(budget plan)", "a"),
        ("subject:(budget -plan)", "b"),
        ("subject:'budget - plan'", "a"),
        ("“is ripe”", "b"),
        ("subject:Re: Budget - plan (Q1)", "a"),
        ("Agenda: budget", "b"),
        ("10:30 https://x.example", "a"),
        ("lun*", "c"),
        ("quince", "b"),
        ("apples -in:trash", "ac"),
        ("in:trash OR in:sent", "cd"),
    ],
)
def test_mail_is_searched_as_in_a_usual_mail_app(query, threads):
    found = call(OFFICE, "search_mail", query=query)["threads"]
    assert sorted(thread["thread_id"] for thread in found) == list(threads)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("has:attachment", "no operator 'has:'. It takes .*cc:"),
        ("newer_than: 2d", "no operator"),
        ("sender:elena", "no operator"),
        ("apples OR", "lacks a word at its end"),
        ("OR apples", "lacks a word before OR"),
        ("from:", "lacks a word"),
        ("apples)", "lacks a word before"),
        ("subject:(two words", "lacks a closing"),
        ('"two words', "lacks a closing"),
        ('after:""', "has no date"),
        pytest.param("(" * 999, "nested", id="deep"),
    ],
)
def test_a_search_that_cannot_be_followed_is_refused(query, advice):
    with pytest.raises(InputError, match=advice):
        call(OFFICE, "search_mail", query=query)


def test_events_and_contacts_are_searched_with_the_same_syntax():
    def titles(query):
        return [event["title"] for event in call(OFFICE, "list_events", query=query)["events"]]

    assert titles('"cafe alder" OR dentist') == ["Budget review", "Dentist"]
    assert titles("-budget") == ["Dentist"]
    assert first_names(call(OFFICE, "list_contacts", query="Garcia, Elena")["contacts"]) == ["elena"]
    with pytest.raises(InputError, match="no operator 'title:'"):
        titles("title:budget")
