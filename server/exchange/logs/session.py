"""What an agent's own log tells about one conversation, whichever agent wrote it."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pawbench_mcp.server.exchange.atif import TraceBuilder
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, well_formed


@dataclass
class Session:
    """A reader fills this in, one record at a time."""

    harness: str
    builder: TraceBuilder = field(default_factory=TraceBuilder)
    id: str = ""
    version: str = ""
    model: str = ""
    folder: str = ""
    commit: str = ""
    messages: list[str] = field(default_factory=list[str])
    """What the user wrote, without the messages that were taken back."""
    left_out: Counter[str] = field(default_factory=Counter[str])
    """What else the user did, which cannot be a turn. Each key is a plural noun."""
    uncommitted: list[str] | None = None
    """The files that differed from the commit at the start. It is None if the log does not say."""
    originals: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """The files that the agent's editing tools changed, each with its first content if the log has that."""
    created: set[str] = field(default_factory=set[str])
    """Those of them that were new."""


def read_records(name: str, content: bytes, add: Callable[[Json], None], builder: TraceBuilder) -> None:
    """Pass each line's record to `add`. Lines that cannot be read give a warning."""
    unreadable = 0
    for line in filter(bytes.strip, content.splitlines()):
        try:
            add(well_formed(mapping(json.loads(line))))
        except (ValueError, KeyError, RecursionError):
            unreadable += 1
    if unreadable:
        builder.warnings.append(f"{unreadable} lines of {name} cannot be read, and are not in the trace.")


def text_of(content: object) -> str:
    """Join the parts of a message. One that is not text is named, as in `[image]`."""
    if isinstance(content, str):
        return content
    texts: list[str] = []
    for part in objects(content):
        text = part.get("text")
        texts.append(text if isinstance(text, str) else f"[{part.get('type')}]")
    return "\n".join(texts)
