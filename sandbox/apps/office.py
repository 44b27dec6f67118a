"""One user's mail and calendar.

The state stays the plain JSON that the scenario gave, and is changed in place, so that fields which the apps
know nothing of reach the verifier as they were.
"""

import itertools
import json
from collections.abc import Iterable
from zoneinfo import ZoneInfo

from ...tasks.common.json_values import Json
from .clock import Clock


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
        """Counted, not random, so that the same actions give the same state."""
        candidates = (f"{prefix}{number}" for number in itertools.count(1))
        fresh = next(candidate for candidate in candidates if candidate not in self._used_ids)
        self._used_ids.add(fresh)
        return fresh

    def changes_since(self, earlier: "Office") -> Json:
        return {
            "emails": _differences(earlier.messages, self.messages),
            "events": _differences(earlier.events, self.events),
        }


def _differences(before: Iterable[Json], after: Iterable[Json]) -> Json:
    old, new = {item["id"]: item for item in before}, {item["id"]: item for item in after}

    def changed_fields(key: str) -> Json:
        return {
            name: {"from": old[key].get(name), "to": new[key].get(name)}
            for name in old[key] | new[key]
            if old[key].get(name) != new[key].get(name)
        }

    return {
        "added": [item for key, item in new.items() if key not in old],
        "changed": {key: changed_fields(key) for key in new if key in old and old[key] != new[key]},
        "deleted": [item for key, item in old.items() if key not in new],
    }
