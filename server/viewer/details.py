"""What a report holds of one cell: as much of its trace and files as its share of the report has room for."""

import base64
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.server.viewer.apps import app_changes, web_requests
from pawbench_mcp.server.viewer.cells import LARGEST_IMAGE_BYTES, CellFiles, thumbnail
from pawbench_mcp.server.viewer.documents import document_name, may_hold_secret
from pawbench_mcp.server.viewer.steps import SHORTEST_TEXT, main_tools, shown_step, text_size, user_messages
from pawbench_mcp.server.viewer.wording import for_people
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import fair_share
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.files import Blobs, Tree, load_tree, read_bytes
from pawbench_mcp.tasks.model.masking import Secrets
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.model.user_edits import with_user_edits

MAX_FILES = 100
THUMBNAIL_BYTES = 40_000
"""About what a screenshot takes in a report."""

_STILL_WORKING = "The agent was still working when this report was written, so changes may be missing."


class StoredWork:
    """What the blobs hold of a cell. A damaged blob gives a warning, and the rest is still shown.

    Making one does blocking I/O, as does `details`.
    """

    def __init__(self, record: CellRecord, blobs: Blobs, so_far: tuple[Progress, Trace] | None) -> None:
        """`so_far` is for an agent that has not ended."""
        self.trace = Trace()
        self.warnings: list[str] = []
        self._files = CellFiles(blobs)
        self._changed: list[Json] = []
        self._listing: Json = {"apps": None, "web": None, "user_files": [], "missing_changes": ""}

        _, task, episode, grade = self._record = record
        if so_far:
            progress, self.trace = so_far
            self._listing["missing_changes"] = progress.missing_changes
            when_saved = Trace(steps=self.trace.steps[: progress.workspace_step])
            with _noting_damage(self.warnings):
                self._load_files(progress.staged, progress.workspace, progress.workspace_path, when_saved, "")
        elif episode:
            with _noting_damage(self.warnings):
                self.trace = Trace.load(blobs, episode.trace)
            with _noting_damage(self.warnings):
                folder, records = episode.setting.workspace, grade.records if grade else ""
                self._load_files(episode.staged, episode.workspace, folder, self.trace, records)
            with _noting_damage(self.warnings):
                self._listing["apps"] = app_changes(blobs, episode.apps)

        if record.cell.status == "running" and (so_far or not episode):
            self._listing["missing_changes"] = _STILL_WORKING
        self._web_requests = episode.web_requests if episode and not so_far else None
        self._messages = user_messages(task, episode)
        self._trace_size = sum(max(text_size(step), SHORTEST_TEXT) for step in self.trace.steps)
        listed = self._changed[:MAX_FILES]
        self._file_sizes = [max(self._files.shown_size(file["path"]), SHORTEST_TEXT) for file in listed]

    @property
    def full_size(self) -> int:
        """The budget with which `details` would cut nothing."""
        pictures = THUMBNAIL_BYTES * sum(len(step.images) for step in self.trace.steps)
        requests = 2 * self._web_requests.size if self._web_requests else 0
        return max(self._trace_size + sum(self._file_sizes), pictures, requests)

    @property
    def to_convert(self) -> Tree:
        """The documents that have no preview yet, by name."""
        documents: Tree = {}
        for file in self._changed[:MAX_FILES]:
            documents |= self._files.to_convert(file["path"])
        return documents

    def details(
        self, budget: int, cited: set[int], previews: Mapping[str, Preview], secrets: Secrets
    ) -> Json:
        """Gather the answers about the trace and the files. `cited` are the steps that findings name.

        The trace and the files share about `budget` characters. If both need more, the trace gets two thirds. The
        trace's pictures get as much again, and so do the web requests.
        """
        for_files = max(budget // 3, budget - self._trace_size)
        for_trace = budget - min(for_files, sum(self._file_sizes))
        count = min(MAX_FILES, max(1, for_files // SHORTEST_TEXT))
        limit = _share(self._file_sizes[:count], for_files)
        files = replace(self._files, previews=previews)

        details: Json = {
            "steps": _steps(self.trace, cited, for_trace, self._messages),
            "tools": main_tools(self.trace),
            "files": [file | _content(files, file["path"], limit, secrets) for file in self._changed[:count]],
            "listing": self._listing | {"file_count": len(self._changed)},
            "screens": {},
        }
        with _noting_damage(self.warnings):
            details["screens"] = _screens(self.trace, files.blobs, budget)
        with _noting_damage(self.warnings):
            details["listing"]["web"] = web_requests(files.blobs, self._web_requests, budget)
        return details

    def _load_files(self, staged: str, workspace: str, folder: str, trace: Trace, grade_records: str) -> None:
        blobs, task = self._files.blobs, self._record.task
        before_edits = load_tree(blobs, staged)
        given = with_user_edits(before_edits, task, trace, folder, blobs)
        records = load_tree(blobs, grade_records) if grade_records else {}
        self._files = CellFiles(blobs, given, load_tree(blobs, workspace), records)
        self._changed = self._files.changed(task)
        self._listing["user_files"] = self._files.changed_by_user(task, before_edits)


def _content(files: CellFiles, path: str, limit: int, secrets: Secrets) -> Json:
    """Show a file. A document that fits, and holds no secret, is also there whole as `data`, to be downloaded."""
    content = files.content(path, limit)
    entry = files.workspace.get(path)
    if not entry or not document_name(path, entry):
        return content
    if files.to_convert(path):
        return {"note": "[cut: the preview of this document did not fit in the report]"}

    with suppress(DamagedBlobError):
        if entry.size <= limit and (preview := files.preview(path)):
            whole = read_bytes(files.blobs, entry.digest)
            if not may_hold_secret(whole, preview, secrets):
                content["data"] = base64.b64encode(whole).decode()
    return content


@contextmanager
def _noting_damage(warnings: list[str]) -> Generator[None]:
    try:
        yield
    except DamagedBlobError as error:
        warnings.append(for_people(error.failure.message))


def _steps(trace: Trace, cited: set[int], budget: int, messages: Sequence[str]) -> list[Json]:
    """List the trace's steps. If there are too many, keep the start, the end and the steps that findings cite."""
    each_end = max(1, (budget // SHORTEST_TEXT + 1) // 2)
    numbers = range(1, len(trace.steps) + 1)
    kept = sorted({*numbers[:each_end], *numbers[-each_end:], *cited.intersection(numbers)})
    limit = _share([text_size(trace.steps[number - 1]) for number in kept], budget)
    return [shown_step(trace, number, limit, messages) for number in kept]


def _screens(trace: Trace, blobs: Blobs, budget: int) -> dict[str, str]:
    """Return small copies of the trace's pictures by path, going back from the last step until the budget is used."""
    screens: dict[str, str] = {}
    for number, step in reversed(list(enumerate(trace.steps, start=1))):
        for path, image in zip(image_paths(number, step), step.images, strict=True):
            if budget > 0:
                screens[path] = thumbnail(read_bytes(blobs, image.digest, LARGEST_IMAGE_BYTES))
                budget -= len(screens[path])
    return screens


def _share(sizes: Sequence[int], budget: int) -> int:
    """Return the length to which each text is cut, so that together they roughly fit the budget."""
    return max(fair_share(sizes, budget), SHORTEST_TEXT)
