"""A cell's files: its workspace, and under names that start with `@`, its logs, trace, apps and grading records."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.server.analysis.scores import OmitNone
from pawbench_mcp.server.api.attempts import save_workspace
from pawbench_mcp.server.api.operation import Image, Limit, Offset
from pawbench_mcp.server.api.runs.progress import is_starting, progress_with_files
from pawbench_mcp.server.api.traces import UNTRUSTED, full_text, image_paths, open_episode, open_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.paging import PAGE_BYTES, Page, text_page
from pawbench_mcp.store.attempts import latest_workspace, note_reveal, note_view
from pawbench_mcp.store.blobs import BlobFolder, DamagedBlobError
from pawbench_mcp.store.cells import load_cell, load_grades
from pawbench_mcp.store.records import Cell
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES, for_a_model
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import LIVE_APPS, LIVE_WEB, Episode, Progress
from pawbench_mcp.tasks.model.files import Change, Entry, Tree, changes, load_tree, read_bytes
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.model.user_edits import with_user_edits

LARGEST_IMAGE_BYTES = 32 * MEGABYTE

_WITHOUT_GRADING_SECRETS = re.compile(r"@grading/\d+/(judge-reply|previews/)")
"""The other records of a grade quote the rubric or the checks."""


class ListedFile(Frozen):
    path: str
    change: Change | None
    """What the agent did to it. Null for a record of ours."""
    user_change: OmitNone[Change] = None
    """What the user of a conversation did to it, if anything."""
    size: int


def _listing_order(file: ListedFile) -> tuple[bool, bool, int]:
    is_record = file.change is None
    depth = file.path.count("/")
    return file.change == "unchanged", is_record, depth


class Files(Page):
    files: list[ListedFile]
    warnings: list[str] = []
    next: str = "Give a path to read one."


class Excerpt(Frozen):
    path: str
    size: int
    untrusted: str = UNTRUSTED
    text: str
    next_offset: int | None
    next: str = "Give next_offset as offset to read on, or leave out path to list the files."


@dataclass(frozen=True)
class Artifacts:
    blobs: BlobFolder
    staged: Tree
    """The task's files, with the user's edits."""
    workspace: Tree
    records: Tree
    steps: dict[str, bytes]
    """Each step's whole text. These are not listed, since get_trace lists the steps."""
    folder: str = "/workspace"
    damage: tuple[str, ...] = ()
    """Why some files are not listed: a message for each stored tree or trace that is damaged."""
    before_edits: Tree | None = field(default=None, kw_only=True)
    missing_changes: str = field(default="", kw_only=True)
    """Why the workspace may lack the agent's latest changes."""

    def listing(self) -> list[ListedFile]:
        """List the files that the agent changed, then our records, then the unchanged files."""
        by_user = {} if self.before_edits is None else changes(self.before_edits, self.staged)
        by_agent = changes(self.staged, self.workspace)
        files: list[ListedFile] = []
        for path in sorted(by_user | by_agent):
            change, size = by_agent.get(path, "unchanged"), self.workspace.get(path, Entry()).size
            user_change = None if by_user.get(path) == "unchanged" else by_user.get(path)
            files.append(ListedFile(path=path, change=change, user_change=user_change, size=size))
        files += [ListedFile(path=path, change=None, size=entry.size) for path, entry in self.records.items()]
        return sorted(files, key=_listing_order)

    def image(self, path: str) -> tuple[bytes, str] | None:
        """Return an image, scaled for a model, and its media type. None if it is not one. Does blocking I/O."""
        if not path.lower().endswith(IMAGE_SUFFIXES) or (entry := self._entry(path)).kind != "file":
            return None
        return for_a_model(read_bytes(self.blobs, entry.digest, LARGEST_IMAGE_BYTES))

    def excerpt(self, path: str, offset: int) -> Excerpt:
        """Return one page of a file. A link is described, never followed. Does blocking I/O."""
        if path in self.steps:
            size, content = len(self.steps[path]), self.steps[path][offset:]
        elif (entry := self._entry(path)).kind == "link":
            return Excerpt(path=path, size=0, text=f"[a link to {entry.target}]", next_offset=None)
        else:
            with self.blobs.open(entry.digest) as blob:
                blob.seek(min(offset, entry.size))
                size, content = entry.size, blob.read(PAGE_BYTES + 1)
            if b"\0" in content:
                text = f"[a binary file; its bytes are in {self.blobs.path(entry.digest)}]"
                return Excerpt(path=path, size=size, text=text, next_offset=None)

        text, used = text_page(content, PAGE_BYTES)
        return Excerpt(
            path=path, size=size, text=text, next_offset=offset + used if offset + used < size else None
        )

    def content(self, path: str) -> bytes:
        """A whole file. For a link, it is the link's target. Does blocking I/O."""
        if path in self.steps:
            return self.steps[path]
        entry = self._entry(path)
        return entry.target.encode() if entry.kind == "link" else read_bytes(self.blobs, entry.digest)

    def _entry(self, path: str) -> Entry:
        in_workspace = path.removeprefix(f"{self.folder}/").removeprefix("./")
        entry = self.records.get(path) or self.workspace.get(in_workspace)
        if not entry and self.damage:
            raise InputError(
                f"{path[:200]!r} is not among the files that can still be read. {self.damage[0]}"
            )
        if not entry or entry.kind == "folder":
            raise unknown(
                "file", path, [file.path for file in self.listing()[:500] if file.change != "deleted"]
            )
        return entry


async def get_artifact(
    context: ServerContext,
    cell_id: Annotated[str, Field(description="Or an attempt_id")],
    path: Annotated[str, Field(description="Leave out to list the files")] = "",
    offset: Annotated[Offset, Field(description="next_offset, for long files")] = 0,
    limit: Limit = None,
    cursor: str = "",
) -> Files | Excerpt | Image:
    """A file from a cell's workspace or logs, as text or an image; or the list of them, with what the agent changed."""
    artifacts = await current_artifacts(context, cell_id, path)
    if not path:
        files, position = context.caller.paginate(await to_thread.run_sync(artifacts.listing), limit, cursor)
        warnings = [artifacts.missing_changes] if artifacts.missing_changes else []
        return Files(files=files, warnings=[*warnings, *artifacts.damage[:5]], **position)

    image = await to_thread.run_sync(artifacts.image, path)
    if not image:
        return await to_thread.run_sync(artifacts.excerpt, path, offset)

    content, media_type = image
    cell = await load_cell(context.store, cell_id)
    if (await load_run(context.store, cell.run_id)).is_open_attempt(cell):
        await note_view(context.store, cell.cell_id, path, content, media_type)  # For the attempt's trace.
    return Image(image=content, media_type=media_type)


async def read_artifact(context: ServerContext, cell_id: str, path: str) -> bytes:
    """Return all of one file, unchanged."""
    artifacts = await current_artifacts(context, cell_id, path)
    return await to_thread.run_sync(artifacts.content, path)


async def current_artifacts(context: ServerContext, cell_id: str, wanted: str = "") -> Artifacts:
    """Return a cell's files. For an open attempt, its worker first saves the workspace as it is now."""
    cell = await load_cell(context.store, cell_id)
    run = await load_run(context.store, cell.run_id)
    if run.is_open_attempt(cell):
        await save_workspace(context, cell)
    return await open_artifacts(context, cell, wanted)


async def open_artifacts(context: ServerContext, cell: Cell, wanted: str = "") -> Artifacts:
    """For an open attempt, the workspace is the one that its worker saved last. A running cell saves its own first."""
    blobs = context.store.blobs
    run = await load_run(context.store, cell.run_id)
    task = await load_task(context.store, cell.task_hash)

    is_open_attempt = run.is_open_attempt(cell)
    if not is_open_attempt and (progress := await progress_with_files(context, cell)):
        trace = await open_trace(context, cell)
        return await to_thread.run_sync(_so_far, blobs, task, progress, trace, cell.status == "running")

    if is_open_attempt or await is_starting(context, cell):
        staged = task.files
        latest = await latest_workspace(context.store, cell.cell_id)
        workspace = await to_thread.run_sync(load_tree, blobs, latest) if latest else dict(staged)
        workspace.pop(LIVE_APPS, None)
        workspace.pop(LIVE_WEB, None)
        return Artifacts(blobs, staged, workspace, {}, {})

    episode = await open_episode(context, cell)
    if wanted.startswith("@grading") and not _WITHOUT_GRADING_SECRETS.match(wanted):
        await note_reveal(context.store, run.suite, cell.task)
    grades = [grade.records for _, grade in await load_grades(context.store, cell.cell_id)]
    return await to_thread.run_sync(_stored, blobs, task, episode, grades)


def _stored(blobs: BlobFolder, task: Task, episode: Episode, grade_records: list[str]) -> Artifacts:
    """Load a finished cell's files. A damaged tree or trace hides only its own files."""
    damage: list[str] = []

    def readable_tree(digest: str) -> Tree | None:
        try:
            return load_tree(blobs, digest) if digest else {}
        except DamagedBlobError as error:
            damage.append(str(error))
            return None

    folders = {"@logs": readable_tree(episode.logs)}
    for number, digest in enumerate(grade_records, start=1):
        folders[f"@grading/{number}"] = readable_tree(digest)
    folders |= {"@apps": episode.apps, "@artifacts": episode.artifacts}
    if episode.web_requests:
        folders["@web"] = {"requests.json": episode.web_requests}

    records: Tree = {}
    for folder, tree in folders.items():
        records |= {
            f"{folder}/{path}": entry for path, entry in (tree or {}).items() if entry.kind != "folder"
        }

    trace = Trace()
    try:
        trace = Trace.load(blobs, episode.trace)
    except DamagedBlobError as error:
        damage.append(str(error))
    records |= _trace_files(blobs, trace)
    steps = _step_files(trace)

    staged, workspace = readable_tree(episode.staged), readable_tree(episode.workspace)
    folder = episode.setting.workspace
    if workspace is None:  # With the staged files, every one would be listed as deleted.
        return Artifacts(blobs, {}, {}, records, steps, folder, tuple(damage))
    given = with_user_edits(staged or {}, task, trace, folder, blobs)
    return Artifacts(blobs, given, workspace, records, steps, folder, tuple(damage), before_edits=staged)


def _so_far(blobs: BlobFolder, task: Task, progress: Progress, trace: Trace, is_running: bool) -> Artifacts:
    staged, workspace = load_tree(blobs, progress.staged), load_tree(blobs, progress.workspace)
    when_saved = Trace(steps=trace.steps[: progress.workspace_step])
    return Artifacts(
        blobs,
        with_user_edits(staged, task, when_saved, progress.workspace_path, blobs),
        workspace,
        _trace_files(blobs, trace),
        _step_files(trace),
        progress.workspace_path,
        before_edits=staged,
        missing_changes="" if is_running else progress.missing_changes,
    )


def _step_files(trace: Trace) -> dict[str, bytes]:
    return {
        f"@trace/step-{number}.txt": full_text(step).encode() for number, step in enumerate(trace.steps, 1)
    }


def _trace_files(blobs: BlobFolder, trace: Trace) -> Tree:
    """List a trace's tool definitions and images. A missing one has the size 0, and reading it gives the error."""
    digests: dict[str, str] = {}
    for thread in trace.threads:
        if thread.tool_definitions:
            digests[f"@trace/tools-{thread.id}.json"] = thread.tool_definitions
    for number, step in enumerate(trace.steps, start=1):
        for path, image in zip(image_paths(number, step), step.images, strict=True):
            digests[path] = image.digest

    files: Tree = {}
    for path, digest in digests.items():
        file = blobs.path(digest)
        files[path] = Entry(digest=digest, size=file.stat().st_size if file.exists() else 0)
    return files
