"""Which function answers which request, and how its page is rendered."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.web import calendar_pages, mail_pages, page, travel_pages
from pawbench_mcp.sandbox.apps.web.page import Fields, Page, Redirect, Visit, link
from pawbench_mcp.sandbox.runtime.http import Request, Response
from pawbench_mcp.tasks.common.errors import InputError

PAGES: dict[str, Callable[[Visit], Page | Redirect]] = {
    "/": lambda _: Redirect("/mail"),
    "/mail": mail_pages.mailbox,
    "/mail/thread": mail_pages.thread,
    "/mail/compose": mail_pages.compose,
    "/mail/contacts": mail_pages.contacts,
    "/calendar": calendar_pages.grid,
    "/calendar/search": calendar_pages.search,
    "/calendar/availability": calendar_pages.availability,
    "/calendar/event": calendar_pages.event_page,
    "/calendar/edit": calendar_pages.editor,
    "/travel": travel_pages.flights,
    "/travel/hotels": travel_pages.hotels,
    "/travel/add-ons": travel_pages.add_ons,
    "/travel/payment": travel_pages.payment,
    "/travel/bookings": travel_pages.bookings,
    "/travel/cancel": travel_pages.cancellation,
}

FORMS: dict[str, Callable[[Visit], Redirect]] = {
    "/mail": mail_pages.star,
    "/mail/thread": mail_pages.relabel,
    "/mail/compose": mail_pages.send,
    "/calendar/event": calendar_pages.move_or_delete,
    "/calendar/edit": calendar_pages.save,
    "/travel/add-ons": travel_pages.follow_advert,
    "/travel/payment": travel_pages.pay,
    "/travel/cancel": travel_pages.cancel,
}

_SIDEBARS = {"mail": mail_pages.sidebar, "calendar": calendar_pages.sidebar, "travel": travel_pages.sidebar}

# Templates escape everything. Should a mail's markup get through even so, it can run and load nothing.
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class _Submission:
    """A form that was carried out."""

    path: str
    visit: Visit
    outcome: Redirect


class Site:
    def __init__(self) -> None:
        self._notice = ""
        self._latest: _Submission | None = None

    def respond(self, request: Request, office: Office) -> Response:
        """Handle a posted form or render a page. Does blocking I/O, so call it from a thread."""
        routes, form = PAGES, None
        if request.method == "POST":
            routes, form = FORMS, _fields(request.body.decode(errors="replace"))
        visit = Visit(office, _fields(request.query), form)
        if request.path not in routes or (office.travel is None and request.path.startswith("/travel")):
            return self._render(request, visit, Page("empty"), "There is no such page.", 404)

        refusal = ""
        try:
            if form is not None:
                return self._redirect(self._submit(request.path, visit))
            self._note_opened(request.path)
        except InputError as error:
            refusal = str(error)

        try:
            page = PAGES[request.path](visit)
        except InputError as error:
            page, refusal = Page("empty"), str(error)

        if isinstance(page, Redirect):
            return self._redirect(page)
        refusal = refusal or page.values.get("refusal", "")
        return self._render(request, visit, page, refusal, 422 if refusal else 200)

    def _submit(self, path: str, visit: Visit) -> Redirect:
        """Carry out a form. A repeat of the latest one, as from a double click, only gets the same answer."""
        if not self._latest or (self._latest.path, self._latest.visit) != (path, visit):
            self._latest = _Submission(path, visit, FORMS[path](visit))
        return self._latest.outcome

    def _note_opened(self, path: str) -> None:
        """Let the latest form be submitted anew once the user opens it again.

        A form that leads back to its own page is exempt. A double click can load that page between its two
        posts, and repeating such a form has no further effect.
        """
        latest = self._latest
        if latest and path == latest.path and path != urlsplit(latest.outcome.location).path:
            self._latest = None

    def _redirect(self, redirect: Redirect) -> Response:
        self._notice = redirect.notice
        return Response(b"", 303, headers={"location": redirect.location})

    def _render(self, request: Request, visit: Visit, page: Page, refusal: str, status: int) -> Response:
        office = visit.office
        apps = ["mail", "calendar"] if office.travel is None else ["mail", "calendar", "travel"]
        app = next((name for name in apps if request.path.startswith(f"/{name}")), "mail")
        frame = {
            "app": app,
            "apps": apps,
            "path": request.path,
            "side": _SIDEBARS[app](visit),
            "search": visit.asked("q"),
            "user": office.user,
            "now": office.clock.now,
            "zone": office.clock.zone.key,
            "notice": self._notice,
            "refusal": refusal,
        }
        self._notice = ""
        html = _templates().get_template(f"{page.template}.html").render(page.values | frame)
        return Response(html.encode(errors="replace"), status, "text/html; charset=utf-8", _HEADERS)


def _fields(encoded: str) -> Fields:
    """Parse a query or a form, and convert the CR LF that browsers send for a line break."""
    pairs = parse_qsl(encoded, keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    cast(dict[str, Any], templates.globals).update(
        link=link, moment=page.moment, time=page.time, day=page.day, times=page.times, period=page.period
    )
    return templates
