"""Booking, changing and cancelling travel. Each first shows its cost, and when confirmed sends the user a mail."""

from abc import abstractmethod
from dataclasses import dataclass

from pawbench_mcp.sandbox.apps.offers import Offer, Shop
from pawbench_mcp.sandbox.apps.office import Line, Names, Office, Operation
from pawbench_mcp.sandbox.apps.query import fold
from pawbench_mcp.sandbox.apps.sending import Draft, file_message
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.travel import Booking, Step

SENDER = {"name": "Pawtrip Travel", "email": "bookings@pawtrip.example"}
CONFIRMATION_PREFIX = "confirmation-"
MAX_CONFIRMATIONS = 200

_OUTCOMES: dict[Step, str] = {"book": "confirmed", "change": "changed", "cancel": "cancelled"}


@dataclass(frozen=True)
class Quote:
    """What a step would do."""

    step: Step
    offer: Offer
    booking: Booking
    """As it would be afterwards."""
    charges: list[tuple[str, float]]
    """What each amount is for. A refund is negative."""

    @property
    def total(self) -> float:
        return round(sum(amount for _, amount in self.charges), 2) + 0  # Adding 0 turns -0.0 into 0.0.


class ListBookings(Operation):
    """List the user's flights and hotel stays, with their rules and what was paid."""

    def run(self, office: Office) -> Json:
        shop = Shop(office)
        bookings = [describe_booking(shop, booking) for booking in shop.travel.bookings]
        return {"currency": shop.travel.currency, "bookings": bookings}


class Checkout(Operation):
    """Shows what a step costs, and carries it out if it is confirmed."""

    confirm: bool = False
    """Carry it out, on the user's saved card."""

    @abstractmethod
    def quote(self, shop: Shop) -> Quote:
        """Work out the step without changing anything. Raises InputError."""

    def run(self, office: Office) -> Json:
        shop = Shop(office)
        quote = self.quote(shop)
        costs: Json = {
            "charges": [{"item": item, "amount": amount} for item, amount in quote.charges],
            "total": quote.total,
            "currency": shop.travel.currency,
        }
        if self.confirm:
            return {"booking": describe_booking(shop, _carry_out(shop, quote))} | costs

        offer, rate = quote.offer, quote.offer.rate
        preview: Json = {
            "note": "Nothing has been done yet. To go ahead, repeat this with confirm.",
            "title": offer.title,
            "when": offer.when,
            "rules": shop.rules(rate, forfeits_refund=quote.booking.forfeits_refund),
        }
        if quote.step == "cancel":
            return preview | costs

        if rate.checkout_price not in (None, rate.price):
            listed, charged = shop.money(offer.cost(rate.price)), shop.money(quote.charges[0][1])
            preview["price_change"] = f"The price has changed from {listed} to {charged}."
        add_ons: list[Json] = []
        for add_on in offer.add_ons:
            choice = {"id": add_on.id, "name": add_on.name, "price": offer.cost(add_on.price)}
            add_ons.append(choice | {"is_ticked": add_on.id in quote.booking.add_ons})
        return preview | {"add_ons": add_ons} | costs


class Purchase(Checkout):
    """A checkout that has a stay and add-ons to choose."""

    check_in: Line = ""
    """For a room, as 2026-01-31."""
    check_out: Line = ""
    add: Names = []
    """Ids of add-ons to tick."""
    remove: Names = []
    """Ids of add-ons to untick."""

    def choose_add_ons(self, offer: Offer, ticked: set[str]) -> tuple[str, ...]:
        add, remove = _read_add_ons(offer, self.add), _read_add_ons(offer, self.remove)
        if add & remove:
            raise InputError(f"{min(add & remove)!r} is both to add and to remove. Choose one.")
        chosen = (ticked | add) - remove
        return tuple(add_on.id for add_on in offer.add_ons if add_on.id in chosen)


class Book(Purchase):
    """Book a flight or a room. Without confirm, only show the checkout: the final price and the add-ons."""

    offer_id: Line
    """From search_flights or search_hotels."""

    def quote(self, shop: Shop) -> Quote:
        stay = (
            shop.read_stay(self.check_in, self.check_out) if self.check_in or self.check_out else (None, None)
        )
        offer = shop.offer(self.offer_id, *stay)
        _check_not_booked(shop, offer)
        _check_available(offer)

        add_ons = self.choose_add_ons(offer, {add_on.id for add_on in offer.add_ons if add_on.ticked})
        charges = _prices(offer, add_ons)
        booking = Booking(
            id="new",
            offer_id=offer.rate.id,
            status="confirmed",
            paid=0,
            check_in=offer.check_in,
            check_out=offer.check_out,
            add_ons=add_ons,
        )
        return Quote("book", offer, booking, charges)


class ChangeBooking(Purchase):
    """Change a booking's flight, room, nights or add-ons, with the same airline and route or the same hotel.
    Without confirm, only show the cost."""

    booking_id: Line
    offer_id: Line = ""
    """The new fare or room, if it changes."""

    def quote(self, shop: Shop) -> Quote:
        old, held = _open_booking(shop, self.booking_id)
        fee = held.rate.change_fee
        if fee is None:
            raise InputError(f"The rules of {old.id} allow no changes. It can only be cancelled.")

        stay = old.check_in, old.check_out
        if self.check_in or self.check_out:
            stay = shop.read_stay(self.check_in or str(stay[0] or ""), self.check_out or str(stay[1] or ""))
        offer = shop.offer(self.offer_id or old.offer_id, *stay)
        if offer.seller != held.seller:
            raise InputError(f"A change must stay with {held.seller}. Otherwise cancel, and book anew.")

        add_ons = self.choose_add_ons(offer, set(old.add_ons))
        if offer != held:
            _check_not_booked(shop, offer)
        elif self.confirm and set(add_ons) == set(old.add_ons):
            raise InputError("Nothing would change. Choose another offer, other nights or other add-ons.")
        _check_available(offer, held)

        charges = _prices(offer, add_ons)
        forfeits_refund = old.forfeits_refund or not held.rate.refundable
        credit = old.paid - old.fees
        if forfeits_refund:
            credit = min(credit, sum(amount for _, amount in charges))
        charges += [("Credit from the present booking", -round(credit, 2)), ("Change fee", fee)]
        changes = {
            "offer_id": offer.rate.id,
            "check_in": offer.check_in,
            "check_out": offer.check_out,
            "add_ons": add_ons,
            "fees": round(old.fees + fee, 2),
            "forfeits_refund": forfeits_refund,
        }
        return Quote("change", offer, old.model_copy(update=changes), charges)


class CancelBooking(Checkout):
    """Cancel a booking. Without confirm, only show the refund."""

    booking_id: Line

    def quote(self, shop: Shop) -> Quote:
        booking, offer = _open_booking(shop, self.booking_id)
        refund = ("Refund, which the rules do not allow", 0.0)
        if offer.rate.refundable and not booking.forfeits_refund:
            refund = ("Refund", round(booking.fees - booking.paid, 2))
        return Quote("cancel", offer, booking.model_copy(update={"status": "cancelled"}), [refund])


def find_booking(shop: Shop, booking_id: str) -> Booking:
    for booking in shop.travel.bookings:
        if booking.id == booking_id:
            return booking
    raise unknown("booking", booking_id, (booking.id for booking in shop.travel.bookings))


def describe_booking(shop: Shop, booking: Booking) -> Json:
    offer = shop.offer(booking.offer_id, booking.check_in, booking.check_out)
    return {
        "booking_id": booking.id,
        "status": booking.status,
        "offer_id": booking.offer_id,
        "title": offer.title,
        "seller": offer.seller,
        "when": offer.when,
        **offer.facts,
        "add_ons": {add_on.id: add_on.name for add_on in offer.add_ons if add_on.id in booking.add_ons},
        "rules": shop.rules(offer.rate, forfeits_refund=booking.forfeits_refund),
        "can_change": booking.status == "confirmed"
        and offer.rate.change_fee is not None
        and not offer.is_past,
        "can_cancel": booking.status == "confirmed" and not offer.is_past,
        "paid": booking.paid,
    }


def _open_booking(shop: Shop, booking_id: str) -> tuple[Booking, Offer]:
    """Find a booking that can still be changed or cancelled. Raises InputError."""
    booking = find_booking(shop, booking_id)
    offer = shop.offer(booking.offer_id, booking.check_in, booking.check_out)
    if booking.status == "cancelled":
        raise InputError(f"{booking.id} has been cancelled already. To travel after all, book anew.")
    if offer.is_past:
        raise InputError(f"{booking.id} has begun or is over, so it stays as it is.")
    return booking, offer


def _check_available(offer: Offer, held: Offer | None = None) -> None:
    """Refuse what has left or is sold out. The seat, or the nights, that the user holds are theirs to keep."""
    if offer.is_past:
        raise InputError(f"{offer.title} has left. Choose a later flight.")
    sold_out = offer.sold_out
    if held and held.rate.id == offer.rate.id:
        sold_out -= held.sold_out
    if sold_out:
        raise InputError(f"{offer.title} is sold out. Choose another offer.")


def _check_not_booked(shop: Shop, offer: Offer) -> None:
    wanted = ("confirmed", offer.rate.id, offer.check_in, offer.check_out)
    for booking in shop.travel.bookings:
        if (booking.status, booking.offer_id, booking.check_in, booking.check_out) == wanted:
            raise InputError(f"You have booked this already, as {booking.id}. It was not booked again.")


def _read_add_ons(offer: Offer, items: list[str]) -> set[str]:
    ids = {fold(add_on.id): add_on.id for add_on in offer.add_ons}
    chosen: set[str] = set()
    for name in filter(None, map(fold, ",".join(items).split(","))):
        if name not in ids:
            raise unknown("add-on", name, ids.values())
        chosen.add(ids[name])
    return chosen


def _prices(offer: Offer, add_ons: tuple[str, ...]) -> list[tuple[str, float]]:
    rate = offer.rate
    prices = [(rate.name, offer.cost(rate.price if rate.checkout_price is None else rate.checkout_price))]
    for add_on in offer.add_ons:
        if add_on.id in add_ons:
            prices.append((add_on.name, offer.cost(add_on.price)))
    return prices


def _carry_out(shop: Shop, quote: Quote) -> Booking:
    """Charge the total, store the booking, and put a confirmation in the inbox."""
    office, offer = shop.office, quote.offer
    if sum(message["id"].startswith(CONFIRMATION_PREFIX) for message in office.messages) >= MAX_CONFIRMATIONS:
        raise InputError(f"The account has reached its limit of {MAX_CONFIRMATIONS} payments. Make no more.")
    shop.fail_once(quote.step)

    booking_id = office.new_id("booking-") if quote.step == "book" else quote.booking.id
    paid = round(quote.booking.paid + quote.total, 2)
    booking = quote.booking.model_copy(update={"id": booking_id, "paid": paid, "title": offer.title})
    if quote.step == "book":
        office.bookings.append({"id": booking_id})
    for stored in office.bookings:
        if stored["id"] == booking_id:
            stored.update(booking.model_dump(mode="json"))

    charges = [f"{item}: {shop.money(amount)}" for item, amount in [*quote.charges, ("Total", quote.total)]]
    paragraphs = [
        f"Your booking {booking_id} is {_OUTCOMES[quote.step]}.",
        f"{offer.title}\n{offer.when}".strip(),
        "\n".join(charges),
    ]
    if quote.step != "cancel":
        paragraphs.append(shop.rules(offer.rate, forfeits_refund=booking.forfeits_refund))
    subject = f"Booking {_OUTCOMES[quote.step]}: {offer.title}"
    draft = Draft(to=[dict(office.user)], subject=subject)
    mail = file_message(office, CONFIRMATION_PREFIX, draft, "\n\n".join(paragraphs))
    mail.update({"from": dict(SENDER), "labels": ["INBOX"], "isRead": False})
    return booking
