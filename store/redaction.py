"""Keeping credentials out of what is stored: removing them from parameters and URLs, and finding them in settings.

A value that is named as a credential is dropped, so that changing a key does not make a new configuration. Other
text that might hold a secret is replaced by a short hash, so that a change to it is still noticed.
"""

import hashlib
import re
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from pawbench_mcp.tasks.common.json_values import mapping

MAX_TEXT_KEPT = 200
MIN_KEY_LENGTH = 8

_CREDENTIAL_NAME = re.compile(r"key|token|secret|passw|pwd|credential|auth|cookie|signature|bearer", re.I)
_KEY_LIKE_TEXT = re.compile(r"\bsk[-_]|bearer |://|\S{32}|(?=\S*\d)\S{16}", re.I)
_USUAL_PATH_SEGMENT = re.compile(r"|v\d+(beta\d*)?|api|openai|anthropic|compatible-mode")
_HEADERS_THAT_CHANGE_RESULTS = ("anthropic-beta",)


def redact_parameters(parameters: dict[str, Any]) -> dict[str, JsonValue]:
    """Return the parameters as JSON values, without credentials."""
    return _redact_table(to_jsonable_python(parameters, inf_nan_mode="strings"))


def redact_url(url: str) -> str:
    """Keep a URL's scheme, host and port. Drop its login and query, and hash the unusual parts of its path."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        return _hashed(url)
    if not host:
        return _hashed(url) if url else ""

    origin = f"{parts.scheme}://[{host}]" if ":" in host else f"{parts.scheme}://{host}"
    if port:
        origin += f":{port}"
    segments = parts.path.rstrip("/").split("/")
    return origin + "/".join(
        text if _USUAL_PATH_SEGMENT.fullmatch(text) else _hashed(text) for text in segments
    )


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


def _redact_table(table: dict[str, JsonValue]) -> dict[str, JsonValue]:
    kept: dict[str, JsonValue] = {}
    for name, value in table.items():
        if "header" in name.lower() and not isinstance(value, bool):
            if headers := _headers_to_keep(value):
                kept[name] = headers
        elif not _is_credential(name, value):
            redacted = _redact_value(value)
            held_only_credentials = redacted == {} and value != {}
            if not held_only_credentials:
                kept[name] = redacted
    return kept


def _headers_to_keep(headers: JsonValue) -> dict[str, JsonValue]:
    if not isinstance(headers, dict):
        return {}
    return {name: value for name, value in headers.items() if name.lower() in _HEADERS_THAT_CHANGE_RESULTS}


def _is_credential(name: str, value: JsonValue) -> bool:
    """Numbers are settings whatever their names, as with `max_tokens` and `stop_token_ids`."""
    items = value if isinstance(value, list) else [value]
    is_numeric = all(isinstance(item, int | float) for item in items)
    return bool(_CREDENTIAL_NAME.search(name)) and not is_numeric


def _redact_value(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return _redact_table(value)
    if isinstance(value, list):
        return [_redact_value(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)  # So that 1 and 1.0 are the same setting.
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\w+://\S+", value):
        return redact_url(value)
    if len(value) > MAX_TEXT_KEPT or _KEY_LIKE_TEXT.search(value):
        return _hashed(value)
    return value


def _hashed(text: str) -> str:
    return f"hash-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
