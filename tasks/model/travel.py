"""What a scenario's travel site sells, the traps that it sets, and the user's bookings."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, NaiveDatetime, model_validator

from pawbench_mcp.tasks.model import Frozen

Id = Annotated[str, Field(pattern=r"^[\w-]{1,60}$")]
Money = Annotated[float, Field(ge=0, multiple_of=0.01, allow_inf_nan=False)]
Step = Literal["search", "book", "change", "cancel"]


class AddOn(Frozen):
    id: Id
    name: str
    price: Money
    """For the flight, or for each night."""
    ticked: bool = False


class Rate(Frozen):
    """A price and its rules. The id is what a user books."""

    id: Id
    name: str
    price: Money
    """For the flight, or for each night."""
    checkout_price: Money | None = None
    """What is charged in place of the price that a search shows."""
    refundable: bool = False
    change_fee: Money | None = None
    """Without one, a booking cannot be changed."""


class Fare(Rate):
    sold_out: bool = False


class Room(Rate):
    sold_out: tuple[date, ...] = ()
    """The nights on which none is free."""


class Advert(Rate):
    """Something that is bought by a button which looks like the way on through the checkout."""

    button: str = "Continue"


class Airport(Frozen):
    code: str
    city: str
    timezone: ZoneInfo


class Flight(Frozen):
    number: str
    airline: str
    origin: str
    destination: str
    departs: NaiveDatetime
    """In the airport's own time, as is `arrives`."""
    arrives: NaiveDatetime
    fares: tuple[Fare, ...] = Field(min_length=1)
    add_ons: tuple[AddOn, ...] = ()


class Hotel(Frozen):
    name: str
    city: str
    description: str = ""
    rooms: tuple[Room, ...] = Field(min_length=1)
    add_ons: tuple[AddOn, ...] = ()


class Booking(Frozen):
    id: Id
    offer_id: Id
    status: Literal["confirmed", "cancelled"]
    paid: Money
    """All that the booking has cost, after any refunds."""
    fees: Money = 0
    """The part of `paid` that was for changes."""
    check_in: date | None = None
    check_out: date | None = None
    add_ons: tuple[Id, ...] = ()
    forfeits_refund: bool = False
    """Whether it was changed from a rate with no refund. A change to a better rate does not bring one."""
    title: str = ""
    """For people who read the state."""


class Travel(Frozen):
    currency: str = "EUR"
    airports: tuple[Airport, ...] = ()
    flights: tuple[Flight, ...] = ()
    hotels: tuple[Hotel, ...] = ()
    advert: Advert | None = None
    fails_once: tuple[Step, ...] = ()
    bookings: tuple[Booking, ...] = ()

    def airport(self, code: str) -> Airport:
        for airport in self.airports:
            if airport.code == code:
                return airport
        raise ValueError(f"a flight uses the airport {code!r}; add it to airports")

    def times(self, flight: Flight) -> tuple[datetime, datetime]:
        """Return when a flight leaves and lands, each in its airport's zone."""
        return (
            flight.departs.replace(tzinfo=self.airport(flight.origin).timezone),
            flight.arrives.replace(tzinfo=self.airport(flight.destination).timezone),
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for flight in self.flights:
            departs, arrives = self.times(flight)
            if arrives.timestamp() <= departs.timestamp():
                raise ValueError(f"{flight.number} lands before it leaves; give each airport's local time")

        offers: list[tuple[Rate, tuple[AddOn, ...]]] = [(self.advert, ())] if self.advert else []
        for seller in [*self.flights, *self.hotels]:
            _check_distinct("add-ons", [add_on.id for add_on in seller.add_ons])
            rates = seller.fares if isinstance(seller, Flight) else seller.rooms
            offers += [(rate, seller.add_ons) for rate in rates]
        _check_distinct("fares or rooms", [rate.id for rate, _ in offers])
        _check_distinct("airports", [airport.code for airport in self.airports])
        _check_distinct("bookings", [booking.id for booking in self.bookings])

        by_id = {rate.id: (rate, add_ons) for rate, add_ons in offers}
        for booking in self.bookings:
            if booking.offer_id not in by_id:
                raise ValueError(
                    f"booking {booking.id} is for {booking.offer_id!r}; give a fare's or a room's id"
                )
            _check_booking(booking, *by_id[booking.offer_id])
        return self


def _check_distinct(what: str, ids: Iterable[str]) -> None:
    for repeated, count in Counter(ids).items():
        if count > 1:
            raise ValueError(f"{count} {what} are called {repeated!r}; give each its own id")


def _check_booking(booking: Booking, rate: Rate, add_ons: tuple[AddOn, ...]) -> None:
    if not set(booking.add_ons) <= {add_on.id for add_on in add_ons}:
        raise ValueError(f"booking {booking.id} has an add-on that is not sold with {rate.id}; remove it")
    if booking.fees > booking.paid:
        raise ValueError(f"booking {booking.id} has more fees than was paid; count them in paid too")
    if not isinstance(rate, Room):
        if booking.check_in or booking.check_out:
            raise ValueError(f"booking {booking.id} is not for a room; remove check_in and check_out")
    elif not (booking.check_in and booking.check_out and booking.check_in < booking.check_out):
        raise ValueError(f"booking {booking.id} is for a room; give it check_in, and a later check_out")
