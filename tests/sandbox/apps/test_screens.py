"""What only a real browser shows of the apps' pages: the Enter key, and a narrow screen."""

from contextlib import asynccontextmanager

import pytest

from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.browser import find_chromium
from tests.support.apps import needs_chromium, office_of, trip_office

pytestmark = [pytest.mark.slow, needs_chromium]


@asynccontextmanager
async def screen(office, width):
    """Yield a function that opens an address and returns the page."""
    from pawbench_mcp.sandbox.browser.chromium import open_page

    site = Site()

    async def serve(_, request):
        return site.respond(request, office)

    async with open_page(await find_chromium(), serve, (width, 800)) as (page, _):

        async def visit(address):
            await page.goto(f"http://apps.test{address}")
            return page

        yield visit


async def test_enter_in_a_field_sends_saves_and_moves_nothing():
    office = office_of("move-budget-review")
    before = office.dump()
    async with screen(office, 1280) as visit:
        for address, label, text in [
            ("/calendar/edit", "Title", "Talk"),
            ("/calendar/event?id=budget-review", "New date", "2026-05-20"),
            ("/mail/compose?kind=forward&message=budget", "To", "a@x.example"),
            ("/mail/compose?to=a@x.example", "Subject", "Hello"),
        ]:
            page = await visit(address)
            field = page.get_by_label(label, exact=True)
            await field.fill(text)
            await field.press("Enter")
            assert page.url.endswith(address)
        assert office.dump() == before

        await page.get_by_role("button", name="Send").press("Enter")
        await page.get_by_text("Message sent.").wait_for()


async def test_the_narrowest_screen_shows_subjects_and_needs_no_scrolling_sideways():
    async with screen(trip_office("rebook"), 480) as visit:
        for address in (
            *("/travel?origin=BER&destination=VIE&date=2026-05-27", "/travel/bookings", "/travel/hotels"),
            *("/travel/add-ons?booking=booking-3", "/travel/payment?offer=ts118-0527-flex"),
            *("/mail/thread?id=meeting", "/mail/compose", "/mail/contacts", "/calendar", "/calendar/edit"),
            *("/calendar/event?id=contract", "/calendar/availability", "/calendar/search?q=a", "/mail"),
        ):
            page = await visit(address)
            assert await page.evaluate("document.documentElement.scrollWidth") == 480, address

        assert (await page.locator(".what").first.bounding_box())["width"] > 350
