"""Finding the keys in some settings, so that they can be kept out of what is imported or exported."""

import re
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from pawbench_mcp.store.configurations import redact_parameters
from pawbench_mcp.tasks.common.json_values import mapping

MIN_KEY_LENGTH = 8


def keys_in(value: Any, name: str = "") -> set[str]:
    """Find the credentials in JSON values: texts that are named like one, and passwords in URLs."""
    keys: set[str] = set()
    if isinstance(value, dict):
        for inner_name, inner in mapping(cast(object, value)).items():
            keys |= keys_in(inner, inner_name)
    elif isinstance(value, list):
        for item in cast(list[object], value):
            keys |= keys_in(item, name)
    elif isinstance(value, str):
        with suppress(ValueError):
            password = urlsplit(value).password or ""
            keys |= {password, unquote(password)}
        names_a_variable = re.fullmatch(r"\$\{.*\}|[A-Z]+(_[A-Z]+)+", value)
        if not redact_parameters({name: value}) and not names_a_variable:
            keys.add(value.removeprefix("Bearer "))
    return {key for key in keys if len(key) >= MIN_KEY_LENGTH}
