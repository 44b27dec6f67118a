"""One cell's trace, checks and files for a report, cut to a size limit and compressed until the cell is opened."""

import base64
import gzip
import io
import json
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from ...grading.diagnosis.findings import CellFinding
from ...sandbox.episode.records import Episode
from ...sandbox.gateway.trace.model import Trace
from ...store.blobs import DamagedBlobError
from ...store.bulk_reads import CellRecord
from ...store.reviews import Review
from ...tasks.common.files import Blobs, Entry, Tree, changes, load_tree, read_bytes
from ...tasks.common.json_values import Json
from ...tasks.common.limits import MEGABYTE
from ...tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from ...tasks.common.text import fair_share, shorten
from ..results.traces import full_text

MAX_FILES = 100
SHORTEST_TEXT = 200
LARGEST_IMAGE_BYTES = 8 * MEGABYTE
SCREEN_PIXELS = 900


def packed_detail(
    record: CellRecord,
    findings: Sequence[CellFinding],
    blobs: Blobs,
    budget: int,
    reviews: Sequence[Review] = (),
) -> str:
    """Return a cell's details as gzipped JSON in base64. Does blocking I/O.

    The text is cut to about `budget` characters: two thirds for the trace and one third for the files.
    """
    cell, task, episode, grade = record
    warnings = [*(episode.warnings if episode else ()), *(grade.warnings if grade else ())]
    detail: Json = {
        "cell": cell.model_dump(mode="json"),
        "name": task.name,
        "checks": {},
        "reasons": {},
        "criteria": {},
        "notes": "",
        "findings": [finding.model_dump() for finding in findings],
        "warnings": warnings,
        "reviews": [shorten(str(review), 4000) for review in reviews],
        "steps": [],
        "screens": {},
        "files": [],
    }
    if grade:
        detail["checks"] = grade.checks
        detail["reasons"] = {name: shorten(reason, 400) for name, reason in grade.reasons.items()}
    if grade and grade.verdict:
        detail["criteria"] = grade.verdict.scores
        detail["notes"] = shorten(grade.verdict.notes, 4000)
    if episode:
        cited: set[int] = set()
        for finding in findings:
            cited.update(finding.steps)
        with _noting_damage(warnings):
            trace = Trace.load(blobs, episode.trace)
            detail["steps"] = _steps(trace, cited, 2 * budget // 3)
            detail["screens"] = _screens(trace, blobs, budget)
        with _noting_damage(warnings):
            records = load_tree(blobs, grade.records) if grade and grade.records else {}
            detail["files"] = _files(episode, records, blobs, budget // 3)

    written = json.dumps(detail, ensure_ascii=False).encode(errors="replace")
    return base64.b64encode(gzip.compress(written, compresslevel=6, mtime=0)).decode()


@contextmanager
def _noting_damage(warnings: list[str]) -> Generator[None]:
    """Turn a damaged blob into a warning on its cell, so that the rest of the report is still written."""
    try:
        yield
    except DamagedBlobError as error:
        warnings.append(error.failure.message)


def _steps(trace: Trace, cited: set[int], budget: int) -> list[Json]:
    """List the trace's steps. If there are too many, keep the start, the end and the steps that findings cite."""
    each_end = budget // SHORTEST_TEXT // 2
    kept = [
        (number, step, full_text(step))
        for number, step in enumerate(trace.steps, start=1)
        if number <= each_end or number > len(trace.steps) - each_end or number in cited
    ]
    limit = _share([len(text) for _, _, text in kept], budget)
    return [
        {
            "step": number,
            "role": step.role,
            "thread": step.thread,
            "text": shorten(text, limit),
            "images": len(step.images),
            "url": shorten(step.url, 400),
        }
        for number, step, text in kept
    ]


def _screens(trace: Trace, blobs: Blobs, budget: int) -> dict[int, str]:
    """Return small screenshots by step number, going back from the last step until the budget is used."""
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


def _files(episode: Episode, grade_records: Tree, blobs: Blobs, budget: int) -> list[Json]:
    """List the files that the agent changed, shallowest first, with as much of their content as fits."""
    workspace = load_tree(blobs, episode.workspace)
    change_of = changes(load_tree(blobs, episode.staged), workspace)
    changed = [path for path, change in change_of.items() if change != "unchanged"]
    changed.sort(key=lambda path: path.count("/"))
    shown = changed[: min(MAX_FILES, budget // SHORTEST_TEXT)]

    entries = {path: workspace.get(path, Entry()) for path in shown}
    sizes: list[int] = []
    for path, entry in entries.items():
        previews = _preview_entries(path, grade_records)
        sizes += [preview.size for preview in previews.values()] or [entry.size]
    limit = _share(sizes, budget)
    files: list[Json] = []
    for path, entry in entries.items():
        try:
            content = _content(path, entry, blobs, limit) | _preview(path, grade_records, blobs, limit)
        except DamagedBlobError:
            content = {"text": "[the stored copy of this file is damaged]"}
        files.append({"path": path, "change": change_of[path], "size": entry.size, **content})
    if len(shown) < len(changed):
        files.append({"path": f"{len(changed) - len(shown)} more files", "change": "cut", "size": 0})
    return files


def _preview_entries(path: str, grade_records: Tree) -> Tree:
    """Find a document's text and first page, as they were converted for the judge."""
    names = (f"previews/{path}.txt", f"previews/{path}.page-1.png")
    return {name: grade_records[name] for name in names if name in grade_records}


def _preview(path: str, grade_records: Tree, blobs: Blobs, limit: int) -> Json:
    """Return a document's converted text, and the image of its first page if that fits."""
    preview: Json = {}
    for name, entry in _preview_entries(path, grade_records).items():
        content = _content(name, entry, blobs, limit)
        if "image" in content or (name.endswith(".txt") and content["text"].strip()):
            preview |= content
    return preview


def _content(path: str, entry: Entry, blobs: Blobs, limit: int) -> Json:
    if entry.kind == "link":
        return {"text": f"[a link to {entry.target}]"}
    if not entry.digest:
        return {}

    if path.lower().endswith(IMAGE_SUFFIXES) and entry.size <= limit:
        image = for_a_model(read_bytes(blobs, entry.digest, LARGEST_IMAGE_BYTES))
        if image:
            return {"image": data_url(*image)}

    start = read_bytes(blobs, entry.digest, limit)
    if b"\0" in start:
        return {"text": "[a binary file, or an image too large for this report]"}
    text = start.decode(errors="replace")
    if len(start) < entry.size:
        text += f"\n[cut: {entry.size - len(start)} bytes]"
    return {"text": text}


def _share(sizes: Sequence[int], budget: int) -> int:
    """Return the length to which each text is cut, so that together they roughly fit the budget."""
    return max(fair_share(sizes, budget), SHORTEST_TEXT)
