"""Data that a report file holds compressed until the page needs it."""

import base64
import gzip
import json


def pack(value: object) -> str:
    """Return a value as gzipped JSON in base64."""
    written = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return base64.b64encode(gzip.compress(written, compresslevel=6, mtime=0)).decode()
