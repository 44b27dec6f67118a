"""How the page shows one cell's summary and files.

Only raster images become pictures, so HTML and SVG are shown as source.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.grading.evidence import ranked_changes, task_description
from pawbench_mcp.grading.scoring import rule_in_words
from pawbench_mcp.server.api.runs.progress import with_progress
from pawbench_mcp.server.viewer.documents import document_name
from pawbench_mcp.server.viewer.runs import fork_of, shown_status, why_stopped
from pawbench_mcp.server.viewer.wording import for_people, shown
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.records import Run
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, read_bytes
from pawbench_mcp.tasks.model.task import Task

LARGEST_IMAGE_BYTES = 8 * MEGABYTE
SCREEN_PIXELS = 900
PREVIEW_BYTES = 300_000
"""About what a document's text and pages take."""
MAX_USER_FILES = 20
USER_FILE_BYTES = 20_000

_SHOWN_AS_SOURCE = (".svg", ".html", ".htm")


def summary_of(
    record: CellRecord,
    run: Run,
    progress: Progress | None,
    findings: Sequence[CellFinding],
    reviews: Sequence[Review],
) -> Json:
    """Describe a cell without its trace and files: its scores, the reasons for them, and its conditions."""
    cell, task, episode, grade = record
    status = shown_status(cell.status, run)
    summary: Json = {
        "cell": shown(with_progress(cell, progress) if progress else cell) | {"status": status},
        "suite": run.suite,
        "name": task.name,
        "is_probe": task.is_probe,
        "has_apps": bool(task.apps),
        "has_web": bool(task.web),
        "fork": fork_of(run),
        "why_stopped": why_stopped(run) if status in ("stopped", "cancelled") else "",
        "why_empty": "",
        "last_activity": progress.activity if progress else "",
        "scoring": for_people(rule_in_words(task, grade.rule if grade else "")),
        "checks": {},
        "reasons": {},
        "criteria": {},
        "notes": "",
        "findings": [shown(finding) for finding in findings],
        "reviews": [
            review.model_dump(mode="json") | {"note": shorten(review.note, 4000)} for review in reviews
        ],
    }
    if not run.plan.traits.has_traces:
        summary["why_empty"] = "This cell was imported, so it has a score but no trace or files."
    elif not (episode or progress or status == "running"):
        summary["why_empty"] = "No agent's work is stored for this cell."

    warnings: list[str] = []
    if episode:
        warnings += episode.warnings
        summary["environment"] = episode.setting.model_dump(mode="json", exclude_defaults=True)
    if episode and episode.skills:
        summary["skills_used"] = [skill.name for skill in episode.skills if skill.opened]
    if grade:
        warnings += grade.warnings
        summary["checks"] = grade.checks
        summary["reasons"] = {name: shorten(reason, 400) for name, reason in grade.reasons.items()}
        summary["ungated_score"] = None if grade.ungated_score == grade.score else grade.ungated_score
    if grade and grade.verdict:
        summary["criteria"] = grade.verdict.scores
        summary["notes"] = shorten(grade.verdict.notes, 4000)
    return summary | {"warnings": list(map(for_people, warnings))}


@dataclass(frozen=True)
class CellFiles:
    """The files of one cell. Every method that reads content does blocking I/O."""

    blobs: Blobs
    staged: Tree = field(default_factory=Tree)
    """The task's files, with the user's edits."""
    workspace: Tree = field(default_factory=Tree)
    grade_records: Tree = field(default_factory=Tree)
    """These include the previews of documents that were made for the judge."""
    previews: Mapping[str, Preview] = field(default_factory=dict[str, Preview])
    """Those that were made for the page, by `document_name`."""

    def changed(self, task: Task) -> list[Json]:
        """List the files that the agent changed, starting with those that the task asked for."""
        listed: list[Json] = []
        for file in ranked_changes(self.staged, self.workspace, task_description(task), ""):
            entry = self.workspace.get(file.path, Entry())
            listed.append(
                {
                    "path": file.path,
                    "change": file.change,
                    "size": entry.size,
                    "digest": entry.digest or entry.target,
                    "is_deliverable": file.rank.is_deliverable,
                }
            )
        return listed

    def changed_by_user(self, task: Task, before_edits: Tree) -> list[Json]:
        """List the files that the user of a conversation changed, with their content."""
        edits = CellFiles(self.blobs, before_edits, self.staged)
        listed = edits.changed(task)[:MAX_USER_FILES]
        return [file | edits.content(file["path"], USER_FILE_BYTES) for file in listed]

    def to_convert(self, path: str) -> Tree:
        """Return a file under its `document_name`, if it is a document that has no preview yet."""
        name = document_name(path, self.workspace.get(path))
        if not name or name in self.previews or self._preview_entries(path):
            return {}
        return {name: self.workspace[path]}

    def shown_size(self, path: str) -> int:
        """Return about the number of bytes that it takes to show a file in full."""
        own = self.workspace.get(path, Entry()).size + self.staged.get(path, Entry()).size
        previewed = sum(entry.size for entry in self._preview_entries(path))
        if document_name(path, self.workspace.get(path)):
            return own + (previewed or PREVIEW_BYTES)
        return max(own, previewed)

    def content(self, path: str, limit: int) -> Json:
        """Show a changed file within about `limit` bytes. `before` is the text that the agent was given."""
        try:
            content = entry_content(self.blobs, path, self.workspace.get(path), limit)
            before = entry_content(self.blobs, path, self.staged.get(path), limit)
            preview = self.preview(path)
        except DamagedBlobError:
            return {"note": "The stored copy of this file is damaged."}

        converted = _preview_content(path, preview, limit) if preview else {}
        if "text" in before and "text" not in converted:
            content["before"] = before["text"]
        return content | converted

    def preview(self, path: str) -> Preview | None:
        if entries := self._preview_entries(path):
            text, *pages = [read_bytes(self.blobs, entry.digest) for entry in entries]
            return Preview.model_construct(text=text.decode(errors="replace"), pages=tuple(pages))
        return self.previews.get(document_name(path, self.workspace.get(path)))

    def _preview_entries(self, path: str) -> list[Entry]:
        """Find a document's text and then its pages, as they were converted for the judge."""
        text = self.grade_records.get(f"previews/{path}.txt")
        if not text:
            return []

        pages: list[Entry] = []
        while page := self.grade_records.get(f"previews/{path}.page-{len(pages) + 1}.png"):
            pages.append(page)
        return [text, *pages]


def _preview_content(path: str, preview: Preview, limit: int) -> Json:
    """Return a document's converted text, its first page as `image`, and the later `pages` that fit."""
    if preview.failure:
        return {"note": f"There is no preview, because {preview.failure}. {preview.advice}".strip()}

    content: Json = {"note": " ".join(["This is a preview, as a judge is shown it.", *preview.notes])}
    if preview.text.strip() and not path.lower().endswith(_SHOWN_AS_SOURCE):
        content["text"] = shorten(preview.text, limit)

    pages: list[str] = []
    for page in preview.pages:
        picture = _picture(page, limit)
        if "image" not in picture:
            content["note"] += f" [cut: {len(preview.pages) - len(pages)} pages]"
            break
        pages.append(picture["image"])
        limit -= len(page)
    if pages:
        content |= {"image": pages[0], "pages": pages[1:]}
    return content


def entry_content(blobs: Blobs, path: str, entry: Entry | None, limit: int) -> Json:
    """Return a file as `text` or an `image` of about `limit` bytes, or else a `note` on why it is not shown."""
    if not entry or entry.kind == "folder":
        return {}
    if entry.kind == "link":
        return {"note": f"A link to {entry.target}"}

    is_image = path.lower().endswith(IMAGE_SUFFIXES)
    if is_image and (picture := _picture(read_bytes(blobs, entry.digest, LARGEST_IMAGE_BYTES), limit)):
        return picture

    start = read_bytes(blobs, entry.digest, limit)
    if b"\0" in start:
        return {"note": "A binary file."}
    text = start.decode(errors="replace")
    if len(start) < entry.size:
        text += f"\n[cut: {entry.size - len(start)} bytes]"
    return {"text": text}


def _picture(content: bytes, limit: int) -> Json:
    image = for_a_model(content)
    if not image:
        return {}
    if len(image[0]) <= limit:
        return {"image": data_url(*image)}
    small = thumbnail(image[0])
    return {"image": small} if len(small) <= limit else {"note": "[cut: an image]"}


def thumbnail(content: bytes) -> str:
    """Return a small copy of an image as a data URL, or "" if the content is not an image."""
    from PIL import Image

    readable = for_a_model(content)
    if not readable:
        return ""
    small = io.BytesIO()
    with Image.open(io.BytesIO(readable[0])) as image:
        image.thumbnail((SCREEN_PIXELS, SCREEN_PIXELS))
        image.convert("RGBA").save(small, "WEBP", quality=60)
    return data_url(small.getvalue(), "image/webp")
