"""Reading JSON that came from outside, where any value may have the wrong type."""

import json
from typing import Any, cast

Json = dict[str, Any]


def mapping(value: object) -> Json:
    """Return `value` if it is a JSON object, and otherwise an empty object."""
    return cast(Json, value) if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    """Return the non-empty objects in `value`, or an empty list if it is not a list."""
    if not isinstance(value, list):
        return []
    return [mapping(item) for item in cast(list[object], value) if mapping(item)]


def well_formed(value: Json) -> Json:
    """Replace lone surrogates, which JavaScript leaves where it cuts a string and which UTF-8 cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
