"""The apps' operations as tools: their names, their schemas, and calling one."""

import inspect
import json
from collections.abc import Mapping
from functools import cache

from pawbench_mcp.sandbox.apps.bookings import Book, CancelBooking, ChangeBooking, ListBookings
from pawbench_mcp.sandbox.apps.editing import CreateEvent, DeleteEvent, MoveEvent, UpdateEvent
from pawbench_mcp.sandbox.apps.events import CheckAvailability, GetEvent, GetToday, ListEvents
from pawbench_mcp.sandbox.apps.mail import LabelThread, ListLabels, ReadThread, SearchMail
from pawbench_mcp.sandbox.apps.offers import SearchFlights, SearchHotels
from pawbench_mcp.sandbox.apps.office import Office, Operation
from pawbench_mcp.sandbox.apps.people import ListContacts
from pawbench_mcp.sandbox.apps.sending import Forward, Reply, ReplyAll, SendMail
from pawbench_mcp.tasks.common.errors import unknown
from pawbench_mcp.tasks.common.json_values import Json, only_keys

OPERATIONS: dict[str, type[Operation]] = {
    "get_today": GetToday,
    "search_mail": SearchMail,
    "read_thread": ReadThread,
    "send_mail": SendMail,
    "reply": Reply,
    "reply_all": ReplyAll,
    "forward": Forward,
    "list_labels": ListLabels,
    "label_thread": LabelThread,
    "list_contacts": ListContacts,
    "list_events": ListEvents,
    "get_event": GetEvent,
    "create_event": CreateEvent,
    "update_event": UpdateEvent,
    "move_event": MoveEvent,
    "delete_event": DeleteEvent,
    "check_availability": CheckAvailability,
}

TRAVEL_OPERATIONS: dict[str, type[Operation]] = {
    "search_flights": SearchFlights,
    "search_hotels": SearchHotels,
    "book": Book,
    "list_bookings": ListBookings,
    "change_booking": ChangeBooking,
    "cancel_booking": CancelBooking,
}


def call_tool(office: Office, name: str, arguments: Mapping[str, object]) -> str:
    """Run an operation and return its result as JSON. If this raises InputError, nothing has changed."""
    operations = _operations(office)
    if name not in operations:
        raise unknown("operation", name, operations)
    return json.dumps(operations[name].given(arguments).run(office), ensure_ascii=False, indent=1)


def tool_definitions(office: Office) -> list[Json]:
    """Describe the operations that a scenario has, in the format of MCP's `tools/list`."""
    return [
        {"name": name, "description": inspect.getdoc(operation), "inputSchema": _schema(operation)}
        for name, operation in _operations(office).items()
    ]


def _operations(office: Office) -> dict[str, type[Operation]]:
    return OPERATIONS if office.travel is None else OPERATIONS | TRAVEL_OPERATIONS


@cache
def _schema(operation: type[Operation]) -> Json:
    """Build the input schema with one plain type for each argument, since some providers reject a union."""
    schema = operation.model_json_schema()
    properties: Json = {}
    for name, field in schema["properties"].items():
        plain: Json = field.get("anyOf", [{}])[0] | field
        properties[name] = only_keys(plain, ("type", "description"))
        if "items" in plain:
            properties[name]["items"] = {"type": "string"}
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
