"""What the judge is shown of the agent's work, within a budget, with every cut marked."""

import json
from dataclasses import dataclass

from ..sandbox.gateway.trace.model import Trace
from ..tasks.common.files import Blobs, Entry, Tree, changes, read_bytes
from ..tasks.common.limits import MEGABYTE
from ..tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from ..tasks.common.text import fair_share, shorten
from .transcript import transcript

TRANSCRIPT_CHARACTERS = 80_000
TOOL_RESULT_CHARACTERS = 2_000
FILE_CHARACTERS = 80_000
MAX_FILES = 40
MAX_IMAGES = 6
LARGEST_FILE_BYTES = 16 * MEGABYTE

_CLUTTER = {".git", "node_modules", "__pycache__", ".pytest_cache", ".venv"}


@dataclass(frozen=True)
class Evidence:
    text: str
    images: list[str]
    warnings: tuple[str, ...] = ()


def gather(trace: Trace, staged: Tree, snapshot: Tree, blobs: Blobs, *, with_images: bool) -> Evidence:
    """Blocks."""
    changed = {path: change for path, change in changes(staged, snapshot).items() if change != "unchanged"}
    paths = sorted(changed, key=lambda path: (bool(_CLUTTER & set(path.split("/"))), path.count("/")))
    images: list[str] = []
    bodies = [
        _show(path, snapshot.get(path), blobs, images if with_images else None) for path in paths[:MAX_FILES]
    ]

    files = [
        f"--- {path} ({changed[path]}) ---\n{body}"
        for path, body in zip(paths, _share(bodies, FILE_CHARACTERS), strict=False)
    ]
    if len(paths) > MAX_FILES:
        files.append(f"[cut: {len(paths) - MAX_FILES} more files]")

    sections = [
        "# What the agent did",
        _digest(trace),
        "# Files that it added, changed or deleted",
        *(files or ["None."]),
    ]
    return Evidence("\n\n".join(sections), images)


def _digest(trace: Trace) -> str:
    lines: list[str] = []
    for event in transcript(trace):
        role = event["message"]["role"]
        for block in event["message"]["content"]:
            if block["type"] == "toolCall":
                lines.append(f"[calls {block['name']}] {json.dumps(block['arguments'], ensure_ascii=False)}")
            elif role == "assistant":
                lines.append(f"[agent] {block['text']}")
            else:
                lines.append(
                    f"[{'result' if role == 'toolResult' else role}] {shorten(block['text'], TOOL_RESULT_CHARACTERS)}"
                )

    # The last line is the answer, which may be all that there is to judge, so it has a share of its own.
    steps = shorten("\n".join(_share(lines[:-1], TRANSCRIPT_CHARACTERS // 2)), TRANSCRIPT_CHARACTERS * 5 // 8)
    return "\n".join([steps, *(shorten(line, TRANSCRIPT_CHARACTERS * 3 // 8) for line in lines[-1:])])


def _show(path: str, entry: Entry | None, blobs: Blobs, images: list[str] | None) -> str:
    if entry is None or entry.kind != "file":
        return f"[a link to {entry.target}]" if entry and entry.kind == "link" else ""
    if entry.size > LARGEST_FILE_BYTES:
        return f"[cut: a file of {entry.size} bytes]"

    content = read_bytes(blobs, entry.digest)
    has_room = images is not None and len(images) < MAX_IMAGES and path.lower().endswith(IMAGE_SUFFIXES)
    if images is not None and has_room and (image := for_a_model(content)):
        images.append(data_url(*image))
        return f"[attached as image {len(images)}]"

    if b"\0" in content[:8000] or content.startswith(b"%PDF"):
        return f"[cut: a binary file of {entry.size} bytes]"
    return shorten(content.decode(errors="replace"), FILE_CHARACTERS)


def _share(texts: list[str], budget: int) -> list[str]:
    """Short texts stay whole, and the long ones share what is left."""
    most = max(fair_share([len(text) for text in texts], budget), 100)
    return [shorten(text, most) for text in texts]
