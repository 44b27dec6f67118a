"""What the travel site sells: searching its flights and hotels, and finding one fare or room."""

from dataclasses import dataclass, field
from datetime import date, datetime

from pawbench_mcp.sandbox.apps.office import Line, Office, Operation
from pawbench_mcp.sandbox.apps.query import fold
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.travel import AddOn, Booking, Fare, Flight, Hotel, Rate, Room, Step, Travel

MAX_NIGHTS = 30

# Cells first use these in several threads at once, and pydantic's deferred build is not thread-safe.
Travel.model_rebuild()
Booking.model_rebuild()


@dataclass(frozen=True)
class Offer:
    """A fare on a flight, a room for some nights, or what an advert sells."""

    rate: Rate
    title: str
    seller: str = ""
    """The airline with its route, or the hotel. A change of booking stays with the same one."""
    when: str = ""
    facts: Json = field(default_factory=Json)
    """The places and times, as fields of a result."""
    add_ons: tuple[AddOn, ...] = ()
    check_in: date | None = None
    check_out: date | None = None
    sold_out: frozenset[date] = frozenset()
    """The nights on which there is no room, or the day of a flight with no seat."""
    is_past: bool = False

    @property
    def nights(self) -> int:
        return (self.check_out - self.check_in).days if self.check_in and self.check_out else 0

    def cost(self, price: float) -> float:
        """Return what a price, which for a room is that of one night, comes to."""
        return round(price * (self.nights or 1), 2)


class Shop:
    """The travel site's data as it is at the start of one operation."""

    def __init__(self, office: Office) -> None:
        self.office = office
        self.travel = Travel.model_validate(office.travel)

    def money(self, amount: float) -> str:
        return f"{amount:,.2f} {self.travel.currency}"

    def rules(self, rate: Rate, *, forfeits_refund: bool = False) -> str:
        refund = "Refundable." if rate.refundable and not forfeits_refund else "No refund."
        if rate.change_fee is None:
            return f"{refund} No changes."
        fee = f"{self.money(rate.change_fee)} plus" if rate.change_fee else "only"
        return f"{refund} A change costs {fee} any rise in price."

    def fail_once(self, step: Step) -> None:
        """Raise InputError if the scenario makes this step fail. That alone changes the state, so it is once."""
        if self.office.travel and step in self.travel.fails_once:
            self.office.travel["fails_once"].remove(step)
            raise InputError(
                "The supplier did not answer in time. Nothing was charged or changed. Try again."
            )

    def read_stay(self, check_in: str, check_out: str) -> tuple[date, date]:
        if not (check_in and check_out):
            raise InputError("A stay needs the days of check-in and check-out. Give both.")
        first, last = self.office.clock.read_day(check_in), self.office.clock.read_day(check_out)
        if not 1 <= (last - first).days <= MAX_NIGHTS:
            raise InputError(f"Give a check-out that is 1 to {MAX_NIGHTS} days after the check-in.")
        if first < self.office.clock.now.date():
            raise InputError(f"{first} has passed. Check in on {self.office.clock.now:%Y-%m-%d} or later.")
        return first, last

    def offer(self, offer_id: str, check_in: date | None, check_out: date | None) -> Offer:
        for flight in self.travel.flights:
            for fare in flight.fares:
                if fare.id == offer_id:
                    if check_in:
                        raise InputError(f"{offer_id} is a flight, and not a room. Give it no nights.")
                    return self.seat(flight, fare)
        for hotel in self.travel.hotels:
            for room in hotel.rooms:
                if room.id == offer_id:
                    if not (check_in and check_out):
                        raise InputError(f"{offer_id} is a room. Book it with check_in and check_out.")
                    return self.stay(hotel, room, check_in, check_out)
        if self.travel.advert and self.travel.advert.id == offer_id:
            return Offer(self.travel.advert, self.travel.advert.name)
        raise InputError(f"There is no offer {offer_id[:100]!r}. Search for a flight or a hotel to find one.")

    def seat(self, flight: Flight, fare: Fare) -> Offer:
        departs, arrives = self.travel.times(flight)
        origin, destination = self.travel.airport(flight.origin), self.travel.airport(flight.destination)
        return Offer(
            rate=fare,
            title=f"{flight.airline} {flight.number}, {origin.city} to {destination.city}, {fare.name}",
            seller=f"{flight.airline} from {origin.city} to {destination.city}",
            when=f"Leaves {origin.code} {_local(departs)}\nLands {destination.code} {_local(arrives)}",
            facts={
                "flight": flight.number,
                "airline": flight.airline,
                "origin": origin.code,
                "destination": destination.code,
                "departs": departs.isoformat(timespec="minutes"),
                "arrives": arrives.isoformat(timespec="minutes"),
                "minutes": round((arrives.timestamp() - departs.timestamp()) / 60),
            },
            add_ons=flight.add_ons,
            sold_out=frozenset([departs.date()] if fare.sold_out else []),
            is_past=departs.timestamp() <= self.office.clock.now.timestamp(),
        )

    def stay(self, hotel: Hotel, room: Room, check_in: date, check_out: date) -> Offer:
        nights = (check_out - check_in).days
        return Offer(
            rate=room,
            title=f"{hotel.name}, {hotel.city}, {room.name}",
            seller=f"{hotel.name} in {hotel.city}",
            when=f"{check_in:%a %d %b %Y} to {check_out:%a %d %b %Y}, {nights} night{'s' * (nights > 1)}",
            facts={
                "hotel": hotel.name,
                "city": hotel.city,
                "description": hotel.description,
                "check_in": str(check_in),
                "check_out": str(check_out),
                "nights": nights,
            },
            add_ons=hotel.add_ons,
            check_in=check_in,
            check_out=check_out,
            sold_out=frozenset(night for night in room.sold_out if check_in <= night < check_out),
            is_past=check_in < self.office.clock.now.date(),
        )

    def listing(self, offers: list[Offer]) -> Json:
        """Describe one flight or hotel, from its offers."""
        rates: list[Json] = []
        for offer in offers:
            rate = offer.rate
            rates.append(
                {
                    "offer_id": rate.id,
                    "name": rate.name,
                    **({"per_night": rate.price} if offer.nights else {}),
                    "price": offer.cost(rate.price),
                    "rules": self.rules(rate),
                    "is_sold_out": bool(offer.sold_out),
                }
            )
        return offers[0].facts | {"seller": offers[0].seller, "when": offers[0].when, "offers": rates}


class SearchFlights(Operation):
    """List one day's flights one way, with their fares. Times are local to each airport."""

    origin: Line
    """A city or an airport's code."""
    destination: Line
    date: Line
    """As 2026-01-31."""

    def run(self, office: Office) -> Json:
        shop, day = Shop(office), office.clock.read_day(self.date)
        origins, destinations = _airports(shop.travel, self.origin), _airports(shop.travel, self.destination)
        shop.fail_once("search")

        found: list[Json] = []
        for flight in sorted(shop.travel.flights, key=lambda flight: flight.departs):
            if (
                flight.origin in origins
                and flight.destination in destinations
                and flight.departs.date() == day
            ):
                offers = [shop.seat(flight, fare) for fare in flight.fares]
                if not offers[0].is_past:
                    found.append(shop.listing(offers))
        return {"currency": shop.travel.currency, "flights": found}


class SearchHotels(Operation):
    """List a city's hotels, with their rooms and the price of the whole stay."""

    city: Line
    check_in: Line
    """As 2026-01-31."""
    check_out: Line

    def run(self, office: Office) -> Json:
        shop = Shop(office)
        stay = shop.read_stay(self.check_in, self.check_out)
        hotels = [hotel for hotel in shop.travel.hotels if fold(hotel.city) == fold(self.city)]
        if not hotels:
            raise unknown("city", self.city, (hotel.city for hotel in shop.travel.hotels))
        shop.fail_once("search")

        found: list[Json] = []
        for hotel in hotels:
            found.append(shop.listing([shop.stay(hotel, room, *stay) for room in hotel.rooms]))
        return {"currency": shop.travel.currency, "hotels": found}


def _airports(travel: Travel, place: str) -> set[str]:
    """Return the codes of the airports that a city or a code names. Raises InputError if there are none."""
    codes: set[str] = set()
    names: list[str] = []
    for airport in travel.airports:
        names += [airport.city, airport.code]
        if fold(place) in (fold(airport.city), fold(airport.code)):
            codes.add(airport.code)
    if not codes:
        raise unknown("city or airport", place, names)
    return codes


def _local(moment: datetime) -> str:
    return f"{moment:%a %d %b %Y, %H:%M} local time (UTC{moment.isoformat(timespec='minutes')[16:]})"
