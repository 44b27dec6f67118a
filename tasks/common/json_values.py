"""Reading JSON that came from outside, where any value may have the wrong type."""

import json
from typing import Any, cast

Json = dict[str, Any]


def mapping(value: object) -> Json:
    """`value` if it is an object, and otherwise an empty object."""
    return cast(Json, value) if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    """The non-empty objects in `value`, or none if it is not a list."""
    if not isinstance(value, list):
        return []
    return [mapping(item) for item in cast(list[object], value) if mapping(item)]


def well_formed(value: Json) -> Json:
    """Replace lone surrogates, which JavaScript leaves where it cuts a string and which UTF-8 cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
