"""How the page shows one cell: its summary, its trace's steps, its tools and its files.

Only raster images become pictures, so HTML and SVG are shown as source.
"""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.grading.evidence import ranked_changes, task_description
from pawbench_mcp.grading.scoring import rule_in_words
from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.tasks.common.json_values import Json, mapping
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, read_bytes
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN, Step, ToolCall, Trace

SHORTEST_TEXT = 200
MAX_CALLS = 50
LARGEST_IMAGE_BYTES = 8 * MEGABYTE
SCREEN_PIXELS = 900
APP_CHANGES = "changes.json"

_SHOWN_AS_SOURCE = (".svg", ".html", ".htm")
_COPIED_FIELDS = {
    "role",
    "thread",
    "call_id",
    "turn",
    "retries",
    "is_cut_off",
    "is_users_message",
    "starts_session",
    "follows_compaction",
}


def summary_of(record: CellRecord, findings: Sequence[CellFinding], reviews: Sequence[Review]) -> Json:
    """Describe a cell without its trace and files: its scores, the reasons for them, and its conditions."""
    cell, task, episode, grade = record
    summary: Json = {
        "cell": cell.model_dump(mode="json"),
        "name": task.name,
        "scoring": rule_in_words(task, grade.rule if grade else ""),
        "checks": {},
        "reasons": {},
        "criteria": {},
        "notes": "",
        "findings": [finding.model_dump() for finding in findings],
        "warnings": [],
        "reviews": [
            review.model_dump(mode="json") | {"note": shorten(review.note, 4000)} for review in reviews
        ],
    }
    if episode:
        summary["warnings"] += episode.warnings
        summary["environment"] = episode.setting.model_dump(mode="json", exclude_defaults=True)
        summary["fork"] = episode.fork.model_dump(mode="json") if episode.fork else None
    if grade:
        summary["warnings"] += grade.warnings
        summary["checks"] = grade.checks
        summary["reasons"] = {name: shorten(reason, 400) for name, reason in grade.reasons.items()}
    if grade and grade.verdict:
        summary["criteria"] = grade.verdict.scores
        summary["notes"] = shorten(grade.verdict.notes, 4000)
    return summary


def text_size(step: Step) -> int:
    return sum(map(len, _texts(step)))


def shown_step(trace: Trace, number: int, limit: int) -> Json:
    """Describe a step in about `limit` characters. Fields that are empty or have their default are left out."""
    step = trace.steps[number - 1]
    sizes = [len(text) for text in _texts(step)]
    share = max(fair_share(sizes, limit), SHORTEST_TEXT // 2)
    fields: Json = {
        "text": shorten(step.text, share),
        "reasoning": shorten(step.reasoning, share),
        "calls": [_shown_call(call, share) for call in step.tool_calls[:MAX_CALLS]],
        "action": shorten(step.action, 400),
        "url": shorten(step.url, 400),
        "images": image_paths(number, step),
        "seconds": round(step.seconds, 1),
        "is_from_harness": _is_from_harness(step, trace),
        "is_shortened": len(step.tool_calls) > MAX_CALLS or max(sizes) > share,
    }
    return {
        "step": number,
        "key": _key(step),
        **step.model_dump(include=_COPIED_FIELDS, exclude_defaults=True),
        **{name: value for name, value in fields.items() if value},
    }


def main_tools(trace: Trace) -> Json:
    """Name the tools of the agent's own conversation, and the blob with their definitions."""
    for thread in trace.threads:
        if thread.id == MAIN:
            return {"names": list(thread.tools), "digest": thread.tool_definitions}
    return {"names": [], "digest": ""}


def tool_definitions(blobs: Blobs, digest: str) -> list[list[str]]:
    """List each tool's name with its definition as readable text. Does blocking I/O."""
    tools: list[Json] = json.loads(read_bytes(blobs, digest)) if digest else []
    definitions: list[list[str]] = []
    for tool in tools:
        function = mapping(tool.get("function")) or tool
        text = f"{function.get('description', '')}\n\n{_as_text(function.get('parameters', {}))}"
        definitions.append([str(function.get("name", "")), text.strip()])
    return definitions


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
                    "is_deliverable": file.rank.is_deliverable,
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


def _is_from_harness(step: Step, trace: Trace) -> bool:
    """Tell whether the harness wrote a step in the user's role. Older traces do not mark the user's own messages."""
    if step.role != "user" or step.is_users_message:
        return False
    return any(other.is_users_message for other in trace.steps)


def _texts(step: Step) -> list[str]:
    texts = [step.text, step.reasoning]
    for call in step.tool_calls:
        texts += map(_as_text, call.arguments.values())
    return texts


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _shown_call(call: ToolCall, limit: int) -> Json:
    arguments = [[name, shorten(_as_text(value), limit)] for name, value in call.arguments.items()]
    return {"id": call.id, "name": call.name, "arguments": arguments}


def _key(step: Step) -> str:
    """Hash what a step does or says. Two traces are aligned by these keys, which no cut affects."""
    content = [_action(call) for call in step.tool_calls] or step.text.strip()
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def _action(call: ToolCall) -> list[str]:
    """Reduce a shell command to its text, since each harness has its own name and options for that tool."""
    command = call.arguments.get("command") or call.arguments.get("cmd")
    if isinstance(command, str) and "path" not in call.arguments:  # An editor tool has a command and a path.
        return [command.strip()]
    return [call.name, json.dumps(call.arguments, sort_keys=True)]
