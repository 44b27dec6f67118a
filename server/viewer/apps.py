"""What an agent did outside its workspace: its changes in the apps, and its requests to a simulated web.

The changes are given as the apps' user would read them: by subject, and in the user's time zone.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, cast
from urllib.parse import parse_qs

from pawbench_mcp.sandbox.apps.running import STATE_FILE
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.episode import WebRequest, read_web_requests
from pawbench_mcp.tasks.model.files import Blobs, Entry, read_bytes
from pawbench_mcp.tasks.model.web import SEARCH_HOST

if TYPE_CHECKING:
    from pawbench_mcp.sandbox.apps.office import Office

CHANGES_FILE = "changes.json"
SHORTEST_REQUEST = 200

_APP_NAMES = {"emails": "Mail", "events": "Calendar", "bookings": "Travel"}
_LABELS = {
    "attendees": "Guests",
    "busyStatus": "Shown as",
    "conferenceData": "Video call",
    "timestamp": "Date",
}
_BOOKKEEPING = {"id", "threadId", "calendarId", "snippet", "created", "updated", "entryPointType"}
_TITLES = ("subject", "title")
_TIMES = ("start", "end", "timestamp")
_AMOUNTS = ("paid", "fees")
_ANSWERS = ("accepted", "declined", "tentative")


def app_changes(blobs: Blobs, files: Mapping[str, Entry]) -> Json | None:
    """Describe the changes in an episode's `apps` files, or return None if it has none. Does blocking I/O."""
    if CHANGES_FILE not in files or STATE_FILE not in files:
        return None
    from pawbench_mcp.sandbox.apps.office import Office  # Its models are slow to import.

    office = Office.load(read_bytes(blobs, files[STATE_FILE].digest))
    items = {"emails": office.messages, "events": office.events, "bookings": office.bookings}

    apps: list[Json] = []
    for kind, changes in json.loads(read_bytes(blobs, files[CHANGES_FILE].digest)).items():
        by_id = {item["id"]: item for item in items.get(kind, [])}
        entries = [_whole_item("added", item, office) for item in changes["added"]]
        for item_id, fields in changes["changed"].items():
            entries.append(_changed_item(by_id.get(item_id, {"id": item_id}), fields, office))
        entries += [_whole_item("deleted", item, office) for item in changes["deleted"]]
        if entries:
            apps.append({"name": _APP_NAMES.get(kind, kind), "entries": entries})
    return {"zone": str(office.clock.zone), "apps": apps}


def web_requests(blobs: Blobs, saved: Entry | None, budget: int) -> Json | None:
    """List a cell's first requests in about `budget` characters. None if none were recorded. Does blocking I/O."""
    if not saved:
        return None
    requests = read_web_requests(blobs, saved)
    kept = requests[: budget // SHORTEST_REQUEST]
    limit = max(fair_share([len(request.url + request.body) for request in kept], budget), SHORTEST_REQUEST)

    listed: list[Json] = []
    for request in kept:
        texts = {"url": request.url, "body": request.body, "query": _search_query(request)}
        listed.append(request.model_dump() | {name: shorten(text, limit) for name, text in texts.items()})
    return {"requests": listed, "count": len(requests)}


def _search_query(request: WebRequest) -> str:
    address, _, parameters = request.url.partition("://")[2].partition("?")
    if address.partition("/")[0] != SEARCH_HOST:
        return ""
    return parse_qs(parameters).get("q", [""])[0]


def _whole_item(change: str, item: Json, office: "Office") -> Json:
    """Each of its fields is a label and a text."""
    fields: list[list[str]] = []
    for name, value in item.items():
        if value and name not in _BOOKKEEPING and name not in _TITLES:
            fields.append([_label(name), _readable(name, value, office)])
    return {"change": change, "title": _title(item), "fields": fields}


def _changed_item(item: Json, changes: Json, office: "Office") -> Json:
    """Each of its fields is a label, the old text and the new. A field that only went from absent to off is none."""
    fields: list[list[str]] = []
    for name, change in changes.items():
        before, after = change["from"], change["to"]
        if isinstance(before, bool) or isinstance(after, bool):
            before, after = bool(before), bool(after)
        texts = [_readable(name, before, office), _readable(name, after, office)]
        is_news = before or (after and name not in _TITLES)
        if is_news and name not in _BOOKKEEPING and texts[0] != texts[1]:
            fields.append([_label(name), *texts])
    return {"change": "changed", "title": _title(item), "fields": fields}


def _title(item: Json) -> str:
    return str(item.get("subject") or item.get("title") or item.get("offer_id") or "(no subject)")


def _label(name: str) -> str:
    words = re.sub(r"(?=[A-Z])|_", " ", name).lower().removeprefix("is ").removesuffix(" id")
    return _LABELS.get(name, words.capitalize())


def _readable(name: str, value: object, office: "Office") -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        items = cast(list[object], value)
        separator = "\n" if any(isinstance(item, dict) for item in items) else ", "
        return separator.join(_readable(name, item, office) for item in items)
    if isinstance(value, dict):
        return _readable_record(cast(Json, value), office)
    if name in _AMOUNTS and isinstance(value, int | float):
        return f"{value:.2f} {mapping(office.travel).get('currency', 'EUR')}"
    if name == "offer_id":
        with suppress(
            ValueError, InputError
        ):  # A state from a bundle may not be one that this version reads.
            return _offer(str(value), office)
    if name in _TIMES and "T" in str(value):
        with suppress(ValueError):
            return f"{office.clock.local(str(value)):%a %d %b %Y, %H:%M}"
    return str(value)


def _offer(offer_id: str, office: "Office") -> str:
    """Name a room, or a fare with its flight's times."""
    from pawbench_mcp.sandbox.apps.offers import Shop  # Its models are slow to import.

    shop = Shop(office)
    for hotel in shop.travel.hotels:
        for room in hotel.rooms:
            if room.id == offer_id:
                return f"{hotel.name}, {room.name}"
    offer = shop.offer(offer_id, None, None)
    return f"{offer.title}\n{offer.when}".strip()


def _readable_record(record: Json, office: "Office") -> str:
    if "email" not in record:
        parts = [_readable(name, value, office) for name, value in record.items() if name not in _BOOKKEEPING]
        return " ".join(filter(None, parts))
    person = f"{record['name']} <{record['email']}>" if record.get("name") else str(record["email"])
    answer = record.get("responseStatus")
    return f"{person} ({answer})" if answer in _ANSWERS else person
