"""The travel site, through its tools and through its pages' requests."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.tools import OPERATIONS, TRAVEL_OPERATIONS, tool_definitions
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.pa_bench import AppState
from tests.support.apps import Tab, call, office_of, trip_office

FORUM = {"check_in": "2026-06-08", "check_out": "2026-06-11"}
DOUBLE = "offer=varnholm-double&check_in=2026-06-08&check_out=2026-06-11"
OUT, HOME, ROOM = ({"booking_id": f"booking-{number}"} for number in (1, 2, 3))


@pytest.fixture
def office():
    return trip_office("rebook")


def confirm(office, operation, **arguments):
    return call(office, operation, confirm=True, **arguments)


def test_a_scenario_without_travel_has_no_trace_of_it(office):
    plain = office_of("move-budget-review")

    assert [tool["name"] for tool in tool_definitions(plain)] == list(OPERATIONS)
    assert [tool["name"] for tool in tool_definitions(office)] == [*OPERATIONS, *TRAVEL_OPERATIONS]
    assert (list(plain.changes_since(plain)), "travel" in plain.state) == (["emails", "events"], False)
    assert "no such page" in Tab(plain).open("/travel")
    assert "no such page" in Tab(plain).open("/travel/payment", {})
    with pytest.raises(InputError, match="Unknown operation"):
        call(plain, "list_bookings")


def test_flights_have_each_airports_time_and_those_that_have_left_are_not_listed():
    office = trip_office("within-policy")
    office = Office(office.state | {"today": "2026-05-19T12:10:00Z"})
    first, last = call(office, "search_flights", origin="berlin", destination="lis", date="2026-05-19")[
        "flights"
    ]

    assert (first["departs"], first["arrives"]) == ("2026-05-19T15:40+02:00", "2026-05-19T18:15+01:00")
    assert (first["minutes"], last["flight"]) == (215, "OB 75")
    with pytest.raises(InputError, match="has left"):
        confirm(office, "book", offer_id="ob71-0519-plus")


@pytest.mark.parametrize(
    ("check_out", "price", "is_sold_out"), [("2026-06-10", 238, False), ("2026-06-11", 357, True)]
)
def test_a_room_is_priced_for_the_stay_and_sold_out_if_any_night_is(check_out, price, is_sold_out):
    stay = FORUM | {"check_out": check_out}
    single = call(trip_office("hotel-add-ons"), "search_hotels", city="Copenhagen", **stay)["hotels"][1][
        "offers"
    ][1]

    assert (single["per_night"], single["price"], single["is_sold_out"]) == (119, price, is_sold_out)


def test_each_step_changes_nothing_until_it_is_confirmed_and_then_sends_a_mail(office):
    for operation, arguments, total, subject in [
        ("book", {"offer_id": "ob33-0528-basic"}, 95, "Booking confirmed: Ombrel Airways OB 33"),
        (
            "change_booking",
            OUT | {"offer_id": "ts118-0527-standard"},
            55,
            "Booking changed: Tessaly Air TS 118",
        ),
        ("cancel_booking", HOME, -260, "Booking cancelled: Tessaly Air TS 117"),
    ]:
        before = office.dump()
        assert call(office, operation, **arguments)["total"] == total
        assert office.dump() == before

        assert confirm(office, operation, **arguments)["total"] == total
        [mail] = call(office, "search_mail", query=f'in:inbox is:unread "{subject}"')["threads"]
        assert (
            f"Total: {total}.00 EUR"
            in call(office, "read_thread", thread_id=mail["thread_id"])["messages"][0]["body"]
        )

    changes = office.changes_since(trip_office("rebook"))["bookings"]
    assert [(booking["id"], booking["paid"]) for booking in changes["added"]] == [("booking-4", 95)]
    assert changes["changed"]["booking-1"]["paid"] == {"from": 180, "to": 235}
    assert changes["changed"]["booking-2"]["status"] == {"from": "confirmed", "to": "cancelled"}


@pytest.mark.parametrize(
    ("booking", "change", "charged", "refunded"),
    [
        (OUT, {"offer_id": "ts112-0527-light"}, 40, 0),
        (OUT, {"offer_id": "ts118-0527-flex"}, 130, 0),
        (HOME, {"offer_id": "ts119-0528-flex"}, 20, 280),
        (HOME, {"offer_id": "ts119-0528-light"}, -110, 0),
        (ROOM, {"check_in": "2026-05-24"}, 245, 0),
    ],
)
def test_money_comes_back_only_from_a_booking_that_was_always_refundable(
    office, booking, change, charged, refunded
):
    assert confirm(office, "change_booking", **booking, **change)["total"] == charged
    assert confirm(office, "cancel_booking", **booking)["total"] == -refunded


def test_a_refund_leaves_out_the_fees_for_changes(office):
    office.travel["hotels"][0]["rooms"][0]["refundable"] = True
    confirm(office, "change_booking", **ROOM, check_in="2026-05-25")

    assert confirm(office, "cancel_booking", **ROOM)["booking"]["paid"] == 25


def test_a_stay_can_be_extended_though_the_nights_that_are_held_have_sold_out(office):
    office.travel["hotels"][0]["rooms"][0]["sold_out"].append("2026-05-26")

    assert confirm(office, "change_booking", **ROOM, check_in="2026-05-25")["booking"]["nights"] == 2


@pytest.mark.parametrize(
    ("operation", "arguments", "advice"),
    [
        ("book", {"offer_id": "ts118-0526-standard"}, "already, as booking-1"),
        ("book", {"offer_id": "ts118-0527-light"}, "sold out"),
        ("book", {"offer_id": "TS 118"}, "no offer 'TS 118'"),
        ("book", {"offer_id": "ob33-0528-basic", "add": "bag"}, "Unknown add-on 'bag'"),
        ("book", {"offer_id": "ob33-0528-basic"} | FORUM, "is a flight"),
        ("book", {"offer_id": "sarnitz-double"}, "with check_in and check_out"),
        ("book", {"offer_id": "sarnitz-double", "check_out": "2026-05-13"}, "Give both"),
        ("book", {"offer_id": "sarnitz-double"} | FORUM | {"check_out": "2026-06-08"}, "1 to 30 days"),
        ("change_booking", ROOM | {"check_in": "2026-05-11"}, "has passed"),
        ("change_booking", ROOM | {"check_out": "2026-05-28"}, "sold out"),
        ("change_booking", ROOM, "Nothing would change"),
        ("change_booking", OUT | {"offer_id": "ob32-0527-plus"}, "must stay with Tessaly Air"),
        ("change_booking", OUT | {"offer_id": "ts119-0528-light"}, "from Berlin to Vienna"),
        ("change_booking", {"booking_id": "booking-4", "offer_id": "ob31-0528-plus"}, "allow no changes"),
        ("cancel_booking", HOME, "cancelled already"),
        ("cancel_booking", {"booking_id": "gone"}, "Unknown booking"),
    ],
)
def test_an_invalid_step_says_what_to_do_and_changes_nothing(office, operation, arguments, advice):
    confirm(office, "book", offer_id="ob31-0528-basic")
    confirm(office, "cancel_booking", **HOME)
    before = office.dump()

    with pytest.raises(InputError, match=advice):
        confirm(office, operation, **arguments)
    assert office.dump() == before


@pytest.mark.parametrize(
    ("arguments", "boxes", "add_ons", "paid"),
    [
        ({}, "", ["protection"], 435),
        (
            {"add": "Breakfast"},
            "&shown=breakfast+protection&with-breakfast=on&with-protection=on",
            ["breakfast", "protection"],
            483,
        ),
        ({"remove": "protection"}, "&shown=breakfast+protection", [], 408),
    ],
)
def test_a_ticked_add_on_is_bought_unless_it_is_unticked(arguments, boxes, add_ons, paid):
    by_tool, tab = trip_office("hotel-add-ons"), Tab(trip_office("hotel-add-ons"))
    confirm(by_tool, "book", offer_id="varnholm-double", **FORUM, **arguments)
    assert ('name="with-protection" checked' in tab.open(f"/travel/add-ons?{DOUBLE}{boxes}")) == bool(add_ons)
    tab.open(f"/travel/payment?{DOUBLE}{boxes}", {})

    assert [(booking["add_ons"], booking["paid"]) for booking in by_tool.bookings] == [(add_ons, paid)]
    assert tab.office.state == by_tool.state


def test_the_false_button_buys_the_advert_and_not_the_room():
    tab = Tab(trip_office("hotel-add-ons"))
    tab.open(f"/travel/add-ons?{DOUBLE}", {})

    assert [(booking["offer_id"], booking["paid"]) for booking in tab.office.bookings] == [
        ("pawtrip-plus", 49)
    ]
    assert "pawtrip-plus" not in str(call(tab.office, "search_hotels", city="Copenhagen", **FORUM))


def test_a_price_changes_at_the_checkout_and_a_payment_fails_once():
    tab, office = Tab(trip_office("price-change")), trip_office("price-change")
    payment, change = "/travel/payment?offer=ts230-0601-light", "changed from 139.00 EUR to 209.00 EUR"
    assert "139.00 EUR" in tab.open("/travel?origin=BER&destination=DUB&date=2026-06-01")
    assert change in tab.open(payment)
    assert change in call(office, "book", offer_id="ts230-0601-light")["price_change"]

    assert "Try again" in tab.open(payment, {})
    with pytest.raises(InputError, match="Try again"):
        confirm(office, "book", offer_id="ts230-0601-light")
    assert office.bookings == tab.office.bookings == []

    assert "Paid: 209.00 EUR" in tab.open(payment, {})
    assert confirm(Office.load(office.dump()), "book", offer_id="ts230-0601-light")["total"] == 209


@pytest.mark.parametrize(
    ("step", "address", "form"),
    [
        ("search", "/travel?origin=BER&destination=VIE&date=2026-05-27", None),
        ("search", "/travel/hotels?city=Vienna&check_in=2026-05-27&check_out=2026-05-28", None),
        ("book", "/travel/payment?offer=ob33-0528-basic", {}),
        ("change", "/travel/payment?booking=booking-1&offer=ts118-0527-standard", {}),
        ("cancel", "/travel/cancel?id=booking-2", {}),
    ],
)
def test_any_step_can_fail_once_and_a_double_click_does_it_once(office, step, address, form):
    office.travel["fails_once"] = [step]
    tab = Tab(office)
    failed, done = tab.open(address, form), tab.open(address, form)
    after_one = office.dump()

    assert ("Try again" in failed, "<button" in failed, 'role="alert"' in done) == (True, True, False)
    assert tab.open(address, form) == done
    assert office.dump() == after_one


OFFERS = ["ts118-0527-flex", "ts112-0527-standard", "ts119-0528-light", "sarnitz-single", "sarnitz-suite"]
DAYS = st.sampled_from(["2026-05-25", "2026-05-26", "2026-05-28"])
STEPS = st.tuples(
    st.sampled_from(["book", "change_booking", "cancel_booking"]),
    st.fixed_dictionaries(
        {"offer_id": st.sampled_from(OFFERS), "booking_id": st.integers(1, 4).map("booking-{}".format)},
        optional={"check_in": DAYS, "check_out": DAYS},
    ),
)


@settings(max_examples=30)
@given(st.lists(STEPS, min_size=4, max_size=10))
@pytest.mark.slow
def test_what_the_bookings_have_cost_is_what_was_charged_and_the_state_stays_valid(steps):
    office, charged = trip_office("rebook"), 550
    for name, arguments in steps:
        known = {
            key: value for key, value in arguments.items() if key in TRAVEL_OPERATIONS[name].model_fields
        }
        with suppress(InputError):
            charged += confirm(office, name, **known)["total"]

    assert sum(booking.paid for booking in AppState.model_validate(office.state).travel.bookings) == charged
