"""One cell's trace, checks and files for a report, cut to a budget and packed until the reader opens it."""

import base64
import gzip
import io
import json
from collections.abc import Sequence

from ...grading.diagnosis.findings import CellFinding
from ...sandbox.episode.records import Episode
from ...sandbox.gateway.trace.model import Trace
from ...store.bulk_reads import CellRecord
from ...tasks.common.files import Blobs, Entry, changes, load_tree, read_bytes
from ...tasks.common.json_values import Json
from ...tasks.common.limits import MEGABYTE
from ...tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from ...tasks.common.text import fair_share, shorten
from ..results.traces import full_text

MAX_FILES = 100
SHORTEST_TEXT = 200
LARGEST_IMAGE_BYTES = 8 * MEGABYTE
SCREEN_PIXELS = 900


def packed_detail(record: CellRecord, findings: Sequence[CellFinding], blobs: Blobs, budget: int) -> str:
    """Gzipped JSON in base64. The trace gets two thirds of about `budget` characters. Blocks."""
    cell, task, episode, grade = record
    verdict = grade.verdict if grade else None
    detail: Json = {
        "cell": cell.model_dump(mode="json"),
        "name": task.name,
        "checks": grade.checks if grade else {},
        "reasons": {name: shorten(why, 400) for name, why in grade.reasons.items()} if grade else {},
        "criteria": verdict.scores if verdict else {},
        "notes": shorten(verdict.notes, 4000) if verdict else "",
        "findings": [finding.model_dump() for finding in findings],
        "warnings": episode.warnings if episode else [],
        "steps": [],
        "files": [],
    }
    if episode:
        cited = {step for finding in findings for step in finding.steps}
        trace = Trace.load(blobs, episode.trace)
        detail["steps"] = _steps(trace, cited, 2 * budget // 3)
        detail["screens"] = _screens(trace, blobs, budget)
        detail["files"] = _files(episode, blobs, budget // 3)

    written = json.dumps(detail, ensure_ascii=False).encode(errors="replace")
    return base64.b64encode(gzip.compress(written, compresslevel=6, mtime=0)).decode()


def _steps(trace: Trace, cited: set[int], budget: int) -> list[Json]:
    """A trace with too many steps keeps its start, its end, and the steps that findings cite."""
    each_end = budget // SHORTEST_TEXT // 2
    kept = [
        (number, step, full_text(step))
        for number, step in enumerate(trace.steps, start=1)
        if number <= each_end or number > len(trace.steps) - each_end or number in cited
    ]
    most = _share([len(text) for _, _, text in kept], budget)
    return [
        {
            "step": number,
            "role": step.role,
            "thread": step.thread,
            "text": shorten(text, most),
            "images": len(step.images),
            "url": shorten(step.url, 400),
        }
        for number, step, text in kept
    ]


def _screens(trace: Trace, blobs: Blobs, budget: int) -> dict[int, str]:
    """Browser steps' screenshots by step, from the last one back for as long as the budget lasts."""
    from PIL import Image

    screens: dict[int, str] = {}
    for number, step in reversed(list(enumerate(trace.steps, start=1))):
        if step.action and budget > 0:
            small = io.BytesIO()
            with blobs.open(step.images[0].digest) as blob, Image.open(blob) as image:
                image.thumbnail((SCREEN_PIXELS, SCREEN_PIXELS))
                image.save(small, "WEBP", quality=60)
            screens[number] = data_url(small.getvalue(), "image/webp")
            budget -= len(screens[number])
    return screens


def _files(episode: Episode, blobs: Blobs, budget: int) -> list[Json]:
    workspace = load_tree(blobs, episode.workspace)
    fates = changes(load_tree(blobs, episode.staged), workspace)
    changed = [path for path, fate in fates.items() if fate != "unchanged"]
    changed.sort(key=lambda path: path.count("/"))
    shown = changed[: min(MAX_FILES, budget // SHORTEST_TEXT)]

    entries = {path: workspace.get(path, Entry()) for path in shown}
    most = _share([entry.size for entry in entries.values()], budget)
    files = [
        {"path": path, "change": fates[path], "size": entry.size} | _content(path, entry, blobs, most)
        for path, entry in entries.items()
    ]
    rest = {"path": f"{len(changed) - len(shown)} more files", "change": "cut", "size": 0}
    return [*files, rest] if len(shown) < len(changed) else files


def _content(path: str, entry: Entry, blobs: Blobs, most: int) -> Json:
    if entry.kind == "link":
        return {"text": f"[a link to {entry.target}]"}
    if not entry.digest:
        return {}

    if path.lower().endswith(IMAGE_SUFFIXES) and entry.size <= most:
        image = for_a_model(read_bytes(blobs, entry.digest, LARGEST_IMAGE_BYTES))
        if image:
            return {"image": data_url(*image)}

    start = read_bytes(blobs, entry.digest, most)
    if b"\0" in start:
        return {"text": "[a binary file, or an image too large for this report]"}
    cut = f"\n[cut: {entry.size - len(start)} bytes]" if len(start) < entry.size else ""
    return {"text": start.decode(errors="replace") + cut}


def _share(sizes: Sequence[int], budget: int) -> int:
    return max(fair_share(sizes, budget), SHORTEST_TEXT)
