"""Convert one document. The job comes as JSON on standard input, and its preview goes to standard output."""

from __future__ import annotations

import base64
import importlib
import json
import sys
from typing import Any

from .preview import CannotConvertError, Preview


def convert(job: dict[str, Any]) -> dict[str, object]:
    reader = importlib.import_module(f"{__package__}.{job['reader']}")
    preview = Preview()
    try:
        reader.read(job, preview)
    except CannotConvertError as error:
        return {"failure": error.reason, "advice": error.advice}
    except Exception as error:  # noqa: BLE001 - A parser may raise anything for a damaged file.
        return {"failure": f"it could not be opened ({type(error).__name__}: {str(error)[:200]})"}

    return {
        "text": "\n".join(preview.lines),
        "pages": [base64.b64encode(page).decode() for page in preview.pages],
        "notes": preview.notes,
        "missing_urls": preview.missing_urls,
    }


if __name__ == "__main__":
    result = json.dumps(convert(json.load(sys.stdin)), ensure_ascii=False)
    sys.stdout.buffer.write(result.encode(errors="replace"))  # A document may hold half of a surrogate pair.
