"""A cell's files, as the page shows them. Only raster images become pictures, so HTML and SVG are shown as source."""

import io
import json
from dataclasses import dataclass, field

from pawbench_mcp.grading.evidence import ranked_changes, task_description
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, read_bytes
from pawbench_mcp.tasks.model.task import Task

LARGEST_IMAGE_BYTES = 8 * MEGABYTE
SCREEN_PIXELS = 900
APP_CHANGES = "changes.json"

_SHOWN_AS_SOURCE = (".svg", ".html", ".htm")


@dataclass(frozen=True)
class CellFiles:
    """The files of one cell. Every method that reads content does blocking I/O."""

    blobs: Blobs
    staged: Tree = field(default_factory=Tree)
    workspace: Tree = field(default_factory=Tree)
    grade_records: Tree = field(default_factory=Tree)
    """These include the previews of documents that were made for the judge."""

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
                    "is_deliverable": file.is_deliverable,
                }
            )
        return listed

    def shown_size(self, path: str) -> int:
        """Return the number of bytes that it takes to show a file in full."""
        own = self.workspace.get(path, Entry()).size + self.staged.get(path, Entry()).size
        return max(own, sum(entry.size for entry in self._preview_entries(path)))

    def content(self, path: str, limit: int) -> Json:
        """Show a changed file within about `limit` bytes. `before` is the text that the task gave the agent."""
        try:
            content = entry_content(self.blobs, path, self.workspace.get(path), limit)
            before = entry_content(self.blobs, path, self.staged.get(path), limit)
            preview = self._preview(path, limit)
            if "text" in before and "text" not in preview:
                content["before"] = before["text"]
            return content | preview
        except DamagedBlobError:
            return {"note": "The stored copy of this file is damaged."}

    def _preview_entries(self, path: str) -> list[Entry]:
        """Find a document's text and then its pages, as they were converted for the judge."""
        text = self.grade_records.get(f"previews/{path}.txt")
        if not text:
            return []

        pages: list[Entry] = []
        while page := self.grade_records.get(f"previews/{path}.page-{len(pages) + 1}.png"):
            pages.append(page)
        return [text, *pages]

    def _preview(self, path: str, limit: int) -> Json:
        """Return a document's converted text, its first page as `image`, and the later `pages` that fit."""
        entries = self._preview_entries(path)
        if not entries:
            return {}

        preview: Json = {"note": "This is the preview that was made for the judge."}
        converted = entry_content(self.blobs, "preview.txt", entries[0], limit)
        if converted.get("text", "").strip() and not path.lower().endswith(_SHOWN_AS_SOURCE):
            preview |= converted

        pages: list[str] = []
        for entry in entries[1:]:
            page = entry_content(self.blobs, "page.png", entry, limit)
            if "image" not in page:
                preview["note"] += f" [cut: {len(entries) - 1 - len(pages)} pages]"
                break
            pages.append(page["image"])
            limit -= entry.size
        if pages:
            preview |= {"image": pages[0], "pages": pages[1:]}
        return preview


def entry_content(blobs: Blobs, path: str, entry: Entry | None, limit: int) -> Json:
    """Return a file as `text` or an `image` of about `limit` bytes, or else a `note` on why it is not shown."""
    if not entry or entry.kind == "folder":
        return {}
    if entry.kind == "link":
        return {"note": f"A link to {entry.target}"}

    if path.lower().endswith(IMAGE_SUFFIXES):
        image = for_a_model(read_bytes(blobs, entry.digest, LARGEST_IMAGE_BYTES))
        if image and len(image[0]) <= limit:
            return {"image": data_url(*image)}
        if image and len(small := thumbnail(image[0])) <= limit:
            return {"image": small}
        if image:
            return {"note": "[cut: an image]"}

    start = read_bytes(blobs, entry.digest, limit)
    if b"\0" in start:
        return {"note": "A binary file."}
    text = start.decode(errors="replace")
    if len(start) < entry.size:
        text += f"\n[cut: {entry.size - len(start)} bytes]"
    return {"text": text}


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


def app_changes(blobs: Blobs, entry: Entry | None) -> Json | None:
    """Load the mails and events that the agent added, changed or deleted, if its task has apps."""
    return json.loads(read_bytes(blobs, entry.digest)) if entry else None
