"""Reading JSON that came from outside, where any value may have the wrong type."""

import json
from collections.abc import Iterable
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


def as_list(value: object) -> list[object]:
    """Return `value` if it is a list, and otherwise a list that holds it."""
    return cast(list[object], value) if isinstance(value, list) else [value]


def only_keys(fields: Json, names: Iterable[str]) -> Json:
    return {name: fields[name] for name in names if name in fields}


def without_keys(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def read_object(text: str | bytes) -> Json:
    """Parse a JSON object, and make it `well_formed`. Anything else gives an empty object."""
    try:
        return well_formed(mapping(json.loads(text)))
    except (ValueError, RecursionError):
        return {}


def well_formed(value: Json) -> Json:
    """Replace lone surrogates, which JavaScript leaves where it cuts a string and which UTF-8 cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
