"""Removing secrets from a model's parameters and URL, before they are stored with a result.

A value that is named as a credential is dropped, so that changing a key does not make a new configuration. Other
text that might hold a secret is replaced by a short hash, so that a change to it is still noticed.
"""

import hashlib
import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

MAX_TEXT_KEPT = 200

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
