"""The travel site's pages and forms: two searches, the add-ons, the payment, and the user's bookings.

From a search to the payment, the query carries the choice: `offer`, a room's `check_in` and `check_out`, and
`booking` if that is being changed.
"""

from urllib.parse import urlencode

from pawbench_mcp.sandbox.apps.bookings import (
    Book,
    CancelBooking,
    ChangeBooking,
    Checkout,
    ListBookings,
    describe_booking,
    find_booking,
)
from pawbench_mcp.sandbox.apps.offers import SearchFlights, SearchHotels, Shop
from pawbench_mcp.sandbox.apps.office import Operation
from pawbench_mcp.sandbox.apps.web.page import Page, Redirect, Visit
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

_CHOICE = ("offer", "check_in", "check_out", "booking")


def sidebar(visit: Visit) -> Json:
    return {"money": Shop(visit.office).money}


def flights(visit: Visit) -> Page:
    return _search(visit, SearchFlights, "flights")


def hotels(visit: Visit) -> Page:
    return _search(visit, SearchHotels, "hotels")


def add_ons(visit: Visit) -> Page:
    shop = Shop(visit.office)
    quote = _checkout(visit).quote(shop)
    values = {"offer": quote.offer, "ticked": quote.booking.add_ons, "advert": shop.travel.advert}
    choice = {name: visit.asked(name) for name in _CHOICE if visit.asked(name)}
    return Page("add_ons", values | {"choice": choice})


def follow_advert(visit: Visit) -> Redirect:
    advert = Shop(visit.office).travel.advert
    if not advert:
        raise InputError("There is no such offer. Go on with your booking.")
    return _confirm(visit, Book(offer_id=advert.id), "Bought")


def payment(visit: Visit) -> Page:
    quote, back = _checkout(visit).run(visit.office), f"/travel/add-ons?{urlencode(visit.query)}"
    return Page(
        "payment", {"quote": quote, "back": back, "verb": "change" if visit.asked("booking") else "book"}
    )


def pay(visit: Visit) -> Redirect:
    return _confirm(visit, _checkout(visit), "Changed to" if visit.asked("booking") else "Booked")


def cancellation(visit: Visit) -> Page:
    quote = CancelBooking.given({"booking_id": visit.asked("id")}).run(visit.office)
    return Page("payment", {"quote": quote, "back": "/travel/bookings", "verb": "cancel"})


def cancel(visit: Visit) -> Redirect:
    return _confirm(visit, CancelBooking.given({"booking_id": visit.asked("id")}), "Cancelled")


def bookings(visit: Visit) -> Page:
    return Page("bookings", ListBookings().run(visit.office))


def _search(visit: Visit, search: type[Operation], kind: str) -> Page:
    """Show a search's form, and its results once it is filled in. A change sees only what it can change to."""
    form = {name: visit.asked(name) for name in search.model_fields}
    values: Json = {"kind": kind, "form": form, "changing": None, "found": None}
    if booking_id := visit.asked("booking"):
        shop = Shop(visit.office)
        values["changing"] = describe_booking(shop, find_booking(shop, booking_id))
    if not any(form.values()):
        return Page("travel_search", values)

    try:
        if not all(form.values()):
            raise InputError("Fill in every field of the search.")
        found: list[Json] = search.given(form).run(visit.office)[kind]
    except InputError as error:
        return Page("travel_search", values | {"refusal": str(error)})
    if values["changing"]:
        found = [listing for listing in found if listing["seller"] == values["changing"]["seller"]]
    return Page("travel_search", values | {"found": found})


def _checkout(visit: Visit) -> Checkout:
    """Read the choice. A box that is not ticked is not sent, so `shown` lists the add-ons that had one."""
    shown = visit.asked("shown").split()
    arguments: Json = {
        "offer_id": visit.asked("offer"),
        "check_in": visit.asked("check_in"),
        "check_out": visit.asked("check_out"),
        "add": [name for name in shown if visit.asked(f"with-{name}")],
        "remove": [name for name in shown if not visit.asked(f"with-{name}")],
    }
    if booking_id := visit.asked("booking"):
        return ChangeBooking.given(arguments | {"booking_id": booking_id})
    return Book.given(arguments)


def _confirm(visit: Visit, checkout: Checkout, done: str) -> Redirect:
    booking = checkout.model_copy(update={"confirm": True}).run(visit.office)["booking"]
    return Redirect("/travel/bookings", f"{done}: {booking['title']}. A confirmation is in your mail.")
