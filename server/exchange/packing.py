"""Data that a report file holds compressed until the page needs it."""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Callable

_PACKED = re.compile(rb"H4sIAAAAAAA[A-Za-z0-9+/]+=*")
"""How gzip's header, with no time in it, starts in base64."""


def pack(value: object) -> str:
    """Return a value as gzipped JSON in base64."""
    written = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return _packed(written).decode()


def change_packed(page: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Apply `change` to the JSON of each packed value in a page."""

    def repack(found: re.Match[bytes]) -> bytes:
        try:
            written = gzip.decompress(base64.b64decode(found[0]))
        except (ValueError, OSError, EOFError, zlib.error):  # It is an agent's text, which only looks packed.
            return found[0]
        changed = change(written)
        return found[0] if changed == written else _packed(changed)

    return _PACKED.sub(repack, page)


def _packed(written: bytes) -> bytes:
    return base64.b64encode(gzip.compress(written, compresslevel=6, mtime=0))
