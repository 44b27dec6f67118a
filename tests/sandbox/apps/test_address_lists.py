"""Who is meant by a typed list of recipients or guests."""

import pytest

from pawbench_mcp.sandbox.apps.people import find_people, format_person
from pawbench_mcp.tasks.common.errors import InputError
from tests.support.apps import call, first_names, office_of

CONTACTS = [
    {"name": "Jane Okafor", "email": "jane@x.example"},
    {"name": "Lindqvist, Per", "email": "per@x.example"},
    {"name": "Ann Okafor", "email": "ann.o@x.example"},
    {"name": "Wen Achterberg", "email": "wen@larkspur.example"},
    {"name": "Elena García", "email": "elena@x.example"},
    {"name": "José Ruiz", "email": "jose1@x.example"},
    {"name": "Jose Ruiz", "email": "jose2@x.example"},
    {"name": 'Ann "Nan" O\'Neil (Sales); <HQ>', "email": "ann@x.example"},
]
OFFICE = office_of("move-budget-review")
OFFICE.mail["contacts"] += CONTACTS


def read(text):
    return find_people(OFFICE, [text], "recipient", strangers=True)


@pytest.mark.parametrize("separator", [",", ", ", ";", " ; ", " ", "\n", "\r\n", "\t"])
def test_any_separator_keeps_everyone(separator):
    jane = [
        "Jane Okafor",
        "jane@x.example",
        "Jane Okafor <jane@x.example>",
        '"Okafor, Jane" <jane@x.example>',
    ]
    for first in [*jane, "Okafor, Jane"]:
        for second in ["Elena García", "elena@x.example", "Elena García <elena@x.example>"]:
            assert first_names(read(first + separator + second)) == ["jane", "elena"], (first, second)
    assert first_names(read(f"A <a@x.example>{separator}B <b@x.example>{separator}")) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "people"),
    [
        ('"Okafor, Jane"', "jane"),
        ("Okafor, Jane <jane@x.example>", "jane"),
        ("Okafor, J. <JANE@x.example>", "jane"),
        ("Stone, Kim <kim.stone@y.example>", "kim.stone"),
        ("Dr. Jane Okafor <jane@x.example>", "jane"),
        ("Jane Okafor <home@y.example>", "home"),
        ("Lindqvist, Per, Okafor, Jane", "per jane"),
        ("per lindqvist", "per"),
        ("elena garcia", "elena"),
        ("José Ruiz, Jose Ruiz", "jose1 jose2"),
        ("mailto:a@x.example,b@x.example", "a b"),
        ("Jane <MAILTO:jane%40x.example>", "jane"),
        ("a@x.example (Ann), Bo (b@x.example)", "a b"),
        ("a@x.example <b@x.example>", "a b"),
        ("o'neil+tag@x.example", "o'neil+tag"),
        (CONTACTS[-1]["name"], "ann"),
        (" , ;", ""),
        ("Imke Dravenholt Tobias Okonkwa Wen Achterberg <wen@larkspur.example>", "imke tobias wen"),
        ("Imke Dravenholt Wen <wen@larkspur.example>", "imke wen"),
        ("Ann Okafor Jane Okafor (Sales) <jane@x.example>", "ann.o jane"),
        ('Imke Dravenholt "Sales" <jane@x.example>', "imke jane"),
        ("Kim Stone <ks@y.example>", "ks"),
    ],
)
def test_a_person_may_be_written_in_any_usual_way(text, people):
    assert first_names(read(text)) == people.split()


def test_people_are_read_back_as_the_apps_write_them():
    assert read(", ".join(map(format_person, CONTACTS))) == CONTACTS


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Nobody, B <b@x.example>", "Unknown recipient 'Nobody'"),
        ("Nobody b@x.example", "Unknown recipient 'Nobody'"),
        ("b@x.example; Jane Okafro", "Did you mean 'Jane Okafor'"),
        ("<a@x.example b@x.example>", "Unknown recipient"),
        ("a@x.example@y.example", "Unknown recipient"),
        ("'a@x.example'", "Unknown recipient"),
        ("A <a@x.example", "Unknown recipient"),
        ("mailto:a@x.example?cc=b@x.example", "Unknown recipient"),
        ("Ruiz, José", "Several people"),
        ("Imke Dravenhlot Jane Okafor <jane@x.example>", "Did you mean 'Imke Dravenholt'"),
        ("Imke Jane Okafor <jane@x.example>", "Unknown recipient 'Imke'"),
        ("Imke Dravenholt <jane@x.example>", "Put commas between people"),
        ("Imke Dravenholt Kim Stone <kim@y.example>", "Put commas between people"),
        ("Kim Stone Imke Dravenholt (kim@y.example)", "Put commas between people"),
        pytest.param("a@x.example " * 201, "at most 200", id="too many"),
    ],
)
def test_a_list_is_refused_if_any_part_names_nobody(text, advice):
    with pytest.raises(InputError, match=advice):
        read(text)


def test_an_address_is_read_under_each_name_that_the_mail_shows():
    office = office_of("move-budget-review")
    office.messages[0]["from"] = {"name": "Front Desk", "email": "imke@larkspur.example"}

    assert first_names(find_people(office, ["Front Desk <imke@larkspur.example>"], "guest")) == ["imke"]


def test_every_argument_that_takes_people_reads_them_so():
    office = office_of("move-budget-review")
    both = "Dravenholt, Imke Salma Quennell <salma@larkspur.example>"

    call(office, "send_mail", to=both, cc=[both], bcc=both, subject="Hello")
    call(office, "create_event", title="Talk", start="2026-05-13T12:00", end="2026-05-13T13:00", guests=both)
    assert [first_names(office.messages[-1][field]) for field in ("to", "cc", "bcc")] == [
        ["imke", "salma"]
    ] * 3
    assert first_names(office.events[-1]["attendees"]) == ["noor", "imke", "salma"]
    assert len(call(office, "check_availability", people=both)["days"][0]["busy"]) == 3

    call(office, "update_event", event_id="event-1", remove_guests=both)
    assert first_names(office.events[-1]["attendees"]) == ["noor"]
