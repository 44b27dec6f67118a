"""The process that looks for a pattern in stored traces. It reads a `Scan` on stdin and writes `Scanned` to stdout.

A regular expression can take exponential time, and no thread can be stopped while it matches one. A process can.
This module imports little, so that it starts quickly, and reads traces as plain JSON, which is several times faster.
"""

import json
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypedDict, cast

from pydantic_core import from_json

from pawbench_mcp.store.blobs import BlobFolder

SECONDS_PER_TRACE = 2
"""The processor time after which a regular expression is given up, for a trace of up to a million characters."""
CONTEXT_CHARACTERS = 80
MAX_MATCH_CHARACTERS = 200
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)
"""What reading a trace raises if it is damaged, or is JSON of another shape."""


class Scan(TypedDict):
    blobs: str
    traces: list[str]
    query: str
    is_regex: bool
    role: str
    first: int
    count: int
    """Excerpts are made for this many matching steps, from number `first` on. The others are only counted."""
    known_counts: dict[str, int]
    """The counts that an earlier page found, by trace. Such a trace is read again only for its excerpts."""
    seconds: int


class Hit(TypedDict):
    trace: int
    """An index into the scan's traces."""
    step: int
    role: str
    excerpt: str


class Scanned(TypedDict):
    counts: list[int | None]
    """How many steps match in each trace. None for one that is damaged."""
    hits: list[Hit]
    too_slow_at: int | None
    """The trace in which the pattern took too long. The scan ended there."""


class _TooSlowError(Exception):
    pass


def scan_traces(scan: Scan) -> Scanned:
    blobs = BlobFolder(Path(scan["blobs"]))
    find = _regex_finder(scan["query"]) if scan["is_regex"] else _text_finder(scan["query"])
    result = Scanned(counts=[], hits=[], too_slow_at=None)
    seen = 0
    first, end = scan["first"], scan["first"] + scan["count"]

    for index, digest in enumerate(scan["traces"]):
        known = scan["known_counts"].get(digest)
        if known is not None and (known == 0 or seen + known <= first or seen >= end):
            result["counts"].append(known)
            seen += known
            continue

        try:
            steps = _read_steps(blobs, digest, scan["role"])
        except _UNREADABLE:
            result["counts"].append(None)
            continue

        size = sum(len(text) for _, _, text in steps)
        try:
            signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_TRACE * max(1, size / 1e6))
            spans = [find(text) for _, _, text in steps]
            signal.setitimer(signal.ITIMER_PROF, 0)
        except _TooSlowError:
            result["too_slow_at"] = index
            break

        result["counts"].append(len(spans) - spans.count(None))
        for (number, role, text), span in zip(steps, spans, strict=True):
            if span is None:
                continue
            if first <= seen < end:
                result["hits"].append(Hit(trace=index, step=number, role=role, excerpt=_excerpt(text, *span)))
            seen += 1
    return result


_Finder = Callable[[str], tuple[int, int] | None]


def _regex_finder(query: str) -> _Finder:
    pattern = re.compile(query, re.IGNORECASE | re.MULTILINE)

    def find(text: str) -> tuple[int, int] | None:
        found = pattern.search(text)
        return found.span() if found else None

    return find


def _text_finder(query: str) -> _Finder:
    """Look for plain text in any letter case. Lowering a text is much faster than a pattern that ignores case."""
    lowered = query.lower()
    locate = _regex_finder(re.escape(query))

    def find(text: str) -> tuple[int, int] | None:
        lowered_text = text.lower()
        start = lowered_text.find(lowered)
        if start < 0:
            return None
        # A few letters grow when they are lowered, which shifts the position.
        if len(lowered_text) != len(text):
            return locate(text) or (0, 0)
        return start, start + len(lowered)

    return find


def _read_steps(blobs: BlobFolder, digest: str, role: str) -> list[tuple[int, str, str]]:
    """Return the number, role and text of each step that has this role, or of every step if `role` is empty."""
    with blobs.open(digest) as blob:
        trace = from_json(blob.read())

    steps: list[tuple[int, str, str]] = []
    for number, step in enumerate(trace.get("steps", ()), start=1):
        if role in ("", step["role"]):
            parts = [step.get("reasoning"), step.get("action"), step.get("url"), step.get("text")]
            for call in step.get("tool_calls", ()):
                parts.append(" ".join([call["name"], *_values(call["arguments"])]))
            steps.append((number, step["role"], "\n".join(filter(None, parts))))
    return steps


def _values(arguments: object) -> Iterator[str]:
    """Yield the values in a tool call's arguments as the agent wrote them, without JSON's escapes."""
    if isinstance(arguments, dict):
        arguments = list(cast(dict[str, Any], arguments).values())
    if isinstance(arguments, list):
        for item in cast(list[Any], arguments):
            yield from _values(item)
    else:
        yield arguments if isinstance(arguments, str) else json.dumps(arguments)


def _excerpt(text: str, start: int, end: int) -> str:
    first = max(0, start - CONTEXT_CHARACTERS)
    last = min(end, start + MAX_MATCH_CHARACTERS) + CONTEXT_CHARACTERS
    before = "..." if first else ""
    after = "..." if last < len(text) else ""
    return f"{before}{' '.join(text[first:last].split())}{after}"


def _give_up(*_: object) -> None:
    raise _TooSlowError


def main() -> None:
    scan: Scan = json.load(sys.stdin)
    signal.signal(signal.SIGPROF, _give_up)
    signal.alarm(scan["seconds"])  # This ends the process, even if the server has died meanwhile.
    json.dump(scan_traces(scan), sys.stdout)


if __name__ == "__main__":
    main()
