"""One user's mail and calendar.

The state stays the plain JSON that the scenario gave, and is changed in place, so that fields which the apps
do not know reach the verifier unchanged.
"""

import json
from collections.abc import Iterable
from zoneinfo import ZoneInfo

from pawbench_mcp.sandbox.apps.clock import Clock
from pawbench_mcp.tasks.common.json_values import Json


class Office:
    def __init__(self, state: Json) -> None:
        self.state = state
        self.mail: Json = state["gomail"]
        self.calendar: Json = state["gocalendar"]
        self.messages: list[Json] = self.mail["emails"]
        self.events: list[Json] = self.calendar["events"]
        self.clock = Clock(state["today"], ZoneInfo(self.calendar["user"]["timezone"]))
        self.user: Json = {"name": self.mail["user"]["name"], "email": self.mail["user"]["email"]}
        self._used_ids = {item["id"] for item in [*self.messages, *self.events]}
        self._used_ids |= {message["threadId"] for message in self.messages}

    @staticmethod
    def load(content: bytes) -> "Office":
        return Office(json.loads(content.decode("utf-8-sig")))

    def dump(self) -> bytes:
        return json.dumps(self.state).encode()

    @property
    def others_events(self) -> dict[str, list[Json]]:
        return self.calendar.get("otherUsersEvents", {})

    def is_user(self, person: Json) -> bool:
        return person["email"].casefold() == self.user["email"].casefold()

    def new_id(self, prefix: str) -> str:
        """Return an unused id. Ids are sequential, so that the same actions always give the same state."""
        number = 1
        while f"{prefix}{number}" in self._used_ids:
            number += 1
        self._used_ids.add(f"{prefix}{number}")
        return f"{prefix}{number}"

    def changes_since(self, earlier: "Office") -> Json:
        return {
            "emails": _differences(earlier.messages, self.messages),
            "events": _differences(earlier.events, self.events),
        }


def _differences(before: Iterable[Json], after: Iterable[Json]) -> Json:
    old = {item["id"]: item for item in before}
    new = {item["id"]: item for item in after}

    added: list[Json] = []
    changed: Json = {}
    for key, item in new.items():
        if key not in old:
            added.append(item)
        elif item != old[key]:
            changed[key] = _changed_fields(old[key], item)

    deleted = [item for key, item in old.items() if key not in new]
    return {"added": added, "changed": changed, "deleted": deleted}


def _changed_fields(old: Json, new: Json) -> Json:
    changes: Json = {}
    for name in old | new:
        if old.get(name) != new.get(name):
            changes[name] = {"from": old.get(name), "to": new.get(name)}
    return changes
