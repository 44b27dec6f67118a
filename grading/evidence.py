"""Collect what the judge is shown of the agent's work. It fits a budget, and every cut is marked."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from pawbench_mcp.grading.documents import Preview, format_of
from pawbench_mcp.grading.judged_transcript import (
    Redactor,
    redactor_for,
    shorten_to_budget,
    transcript_text,
    without_boilerplate,
)
from pawbench_mcp.grading.transcript import starts_session
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES, data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import WebRequest
from pawbench_mcp.tasks.model.files import Blobs, Change, Entry, Tree, changes, read_bytes
from pawbench_mcp.tasks.model.task import Task, Turn
from pawbench_mcp.tasks.model.trace import Trace

FILE_CHARACTERS = 80_000
MAX_FILES = 40
MAX_STARTING_FILES = 100
MAX_REQUESTS = 100
MAX_IMAGES = 10
MAX_INPUT_IMAGES = 4
LARGEST_FILE_BYTES = 16 * MEGABYTE

# What scratch files may take when there are more important files. More would only cost tokens.
_SCRATCH_IMAGES = 2
_SCRATCH_CHARACTERS = 20_000

_CLUTTER = {".git", "node_modules", "__pycache__", ".pytest_cache", ".venv"}

# PawBench's checks also accept a file under these folders, as if it were at the top.
_FLATTENED = ("output/", "workspace/")

_EMBEDDED_DATA = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")


class Rank(IntEnum):
    """How much a file matters. The judge sees what the task asked for before any scratch files."""

    NAMED = 0
    """The task gives its path."""
    OUTPUT = 1
    """It is in `output/`."""
    LIKELY = 2
    """The task gives its file name or its folder."""
    RELEVANT = 3
    """It came with the task, or the agent's final answer names it."""
    OTHER = 4
    CLUTTER = 5

    @property
    def is_deliverable(self) -> bool:
        return self <= Rank.LIKELY


@dataclass(frozen=True)
class ChangedFile:
    path: str
    change: Change
    rank: Rank


@dataclass(frozen=True)
class Evidence:
    text: str
    images: list[str]
    """Data URLs. The text refers to them by number, from 1."""
    warnings: tuple[str, ...] = ()


def task_description(task: Task) -> str:
    """Join all that the judge is told about a task, and the user's later messages."""
    return "\n".join([task.written_messages, task.expected_behavior, task.rubric or task.criteria])


def ranked_changes(staged: Tree, snapshot: Tree, description: str, answer: str) -> list[ChangedFile]:
    """List the files that the agent added, changed or deleted, with the most important first."""
    files: list[ChangedFile] = []
    for path, change in changes(staged, snapshot).items():
        if change != "unchanged":
            files.append(ChangedFile(path, change, _rank(path, change, description, answer)))
    return sorted(files, key=lambda file: (file.rank, file.change == "deleted", file.path.count("/")))


def gather(
    trace: Trace,
    staged: Tree,
    snapshot: Tree,
    blobs: Blobs,
    *,
    with_images: bool,
    description: str = "",
    model: str = "",
    previews: Mapping[str, Preview] | None = None,
    turns: Sequence[Turn] = (),
    web_requests: Sequence[WebRequest] | None = None,
) -> Evidence:
    """Collect the task's file names, the transcript, the changed files and the input images. Does blocking I/O.

    `description` is the task's text, which tells deliverables from scratch files. `model` is the name to hide.
    `turns` are the task's, and tell which files the user changed.
    """
    changed = ranked_changes(staged, snapshot, description, trace.answer)
    previews = previews or {}
    shown, left_out = changed[:MAX_FILES], changed[MAX_FILES:]
    files = [_view(file, snapshot.get(file.path), previews.get(file.path), blobs) for file in shown]
    inputs = _input_images(staged, description, blobs)
    images = _attach_images(files, inputs, with_images)
    _fit_texts(files)

    steps = transcript_text(without_boilerplate(trace, model), _turn_headings(trace, turns))
    file_texts = "\n\n".join(map(_section, files))
    redact = redactor_for(model, steps + file_texts, _task_texts(description, staged, blobs))

    sections = ["# Files that the task came with", _starting_files(staged, description)] if staged else []
    sections += ["# What the agent did", redact(steps)]
    if web_requests is not None:
        sections += [
            "# The requests that the task's web sites got, in order",
            redact(_requests(web_requests)),
        ]
    sections += ["# Files that it added, changed or deleted, the most important first", file_texts or "None."]
    if left_out:
        names = some_of((file.path for file in left_out), 20)
        sections.append(f"[cut: {len(left_out)} more files: {names}]")
    if inputs:
        sections.append("# Images that came with the task, which are not the agent's work")
        sections += map(_section, inputs)

    return Evidence("\n\n".join(sections), images, _warnings(files, left_out, redact))


def _rank(path: str, change: Change, description: str, answer: str) -> Rank:
    if any(_mentions(description, path.removeprefix(folder)) for folder in ("", *_FLATTENED)):
        return Rank.NAMED
    if _CLUTTER.intersection(path.split("/")):
        return Rank.CLUTTER
    if path.startswith("output/"):
        return Rank.OUTPUT

    folder, _, name = path.rpartition("/")
    has_extension = "." in name  # A name without one may be an ordinary word.
    if has_extension and _mentions(description, name):
        return Rank.LIKELY
    if folder and _mentions(description, f"{folder}/"):
        return Rank.LIKELY
    if change != "added" or (has_extension and _mentions(answer, name)):
        return Rank.RELEVANT
    return Rank.OTHER


def _mentions(text: str, name: str) -> bool:
    """Whether `text` has this path or file name, other than as part of a longer name."""
    if name not in text:
        return False
    # ASCII boundaries, because Chinese puts no space between a word and a path.
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w/-]|\.\w)", text, re.ASCII))


@dataclass
class _FileView:
    """One file as the judge sees it."""

    path: str
    label: str
    rank: Rank = Rank.OTHER
    notes: list[str] = field(default_factory=list[str])
    """Our own remarks. They stand in brackets above the text, and are never shortened."""
    text: str = ""
    images: list[bytes] = field(default_factory=list[bytes])
    image_numbers: list[int] = field(default_factory=list[int])
    warnings: list[str] = field(default_factory=list[str])

    def cut(self, note: str, problem: str) -> None:
        """Mark a cut. If it affects a deliverable, also warn that the judge did not see it."""
        self.notes.append(f"cut: {note}")
        if self.rank.is_deliverable:
            self.warnings.append(f"The judge did not see {self.path}, because {problem}.")


def _starting_files(staged: Tree, description: str) -> str:
    """List the task's files. If there are too many, prefer skills, then files that it names, then shallow ones."""

    def importance(path: str) -> tuple[bool, bool, int, str]:
        name = path.rpartition("/")[2]
        return name != "SKILL.md", name not in description, path.count("/"), path

    paths = sorted((path for path, entry in staged.items() if entry.kind != "folder"), key=importance)
    lines = sorted(paths[:MAX_STARTING_FILES])
    if len(paths) > len(lines):
        lines.append(f"[cut: {len(paths) - len(lines)} more files]")
    return "\n".join(lines)


def _requests(requests: Sequence[WebRequest]) -> str:
    """List each different request once. If they are too many, those that send something are the last to be cut."""
    lines: list[tuple[bool, str]] = []
    for request, count in Counter(requests).items():
        line = f"{request.method} {shorten(request.url, 300)} -> {request.status}"
        if request.body:
            line += f", with the body {json.dumps(shorten(request.body, 500), ensure_ascii=False)}"
        sends = bool(request.body) or "?" in request.url
        lines.append((sends, line + (f" ({count} times)" if count > 1 else "")))

    kept = set(sorted(lines, key=lambda line: not line[0])[:MAX_REQUESTS])
    shown = [line[1] for line in lines if line in kept]
    if len(lines) > len(shown):
        shown.append(f"[cut: {len(lines) - len(shown)} more requests]")
    return "\n".join(shown) or "None."


def _warnings(files: list[_FileView], left_out: list[ChangedFile], redact: Redactor) -> tuple[str, ...]:
    """Tell the user what the judge did not see, and what it should not have seen."""
    warnings: list[str] = []
    for file in files:
        warnings += file.warnings
    if unseen := [file.path for file in left_out if file.rank.is_deliverable]:
        warnings.append(
            f"The judge is shown at most {MAX_FILES} files, so it did not see {some_of(unseen, 5)}."
        )
    if revealing := [file.path for file in files if redact.names_model(_section(file))]:
        warnings.append(f"The judge could read the model's name in {some_of(revealing, 5)}.")
    return tuple(warnings)


def _turn_headings(trace: Trace, turns: Sequence[Turn]) -> dict[int, str]:
    """Write a line for each turn that took place, or none if the task is only a prompt and had one turn."""
    numbers = sorted({step.turn for step in trace.steps})
    if len(numbers) < 2 and not turns:
        return {}

    edits = {number: turn.edits for number, turn in enumerate(turns, start=1)}
    headings: dict[int, str] = {}
    for number in numbers:
        notes = [f"turn {number} of {numbers[-1]}"]
        if starts_session(trace, number):
            notes.append("a new session, in which the agent has the files but not the earlier turns")
        if paths := dict.fromkeys(edit.path for edit in edits.get(number, ())):
            notes.append(f"just before it, the user and not the agent changed {some_of(paths, 10)}")
        headings[number] = f"[{'; '.join(notes)}]"
    return headings


def _task_texts(description: str, staged: Tree, blobs: Blobs) -> Iterator[str]:
    """Yield the task's description, and then the start of each of its files."""
    yield description
    for entry in staged.values():
        if entry.kind == "file":
            yield read_bytes(blobs, entry.digest, MEGABYTE).decode(errors="replace")


def _view(file: ChangedFile, entry: Entry | None, preview: Preview | None, blobs: Blobs) -> _FileView:
    view = _FileView(file.path, file.change, file.rank)
    if entry is None or entry.kind == "folder":
        return view

    if entry.kind == "link":
        view.notes.append(f"a link to {entry.target}")
    elif preview:
        _add_preview(view, entry, preview, blobs)
    else:
        _add_content(view, entry, blobs)
    return view


def _add_preview(view: _FileView, entry: Entry, preview: Preview, blobs: Blobs) -> None:
    if preview.failure:
        view.notes.append(
            f"cut: this file of {entry.size} bytes was not converted, because {preview.failure}"
        )
        warning = f"{view.path} was not converted for the judge, because {preview.failure}. {preview.advice}"
        view.warnings.append(warning.strip())
        view.text = _text_of(entry, blobs) or ""  # It may really be text, such as HTML source.
        return

    view.notes += preview.notes
    view.text = preview.text
    view.images += preview.pages
    if preview.missing_urls:
        urls = some_of(preview.missing_urls, 3)
        view.warnings.append(f"{view.path} was rendered for the judge with no network, so without {urls}.")

    form = format_of(view.path)
    if form and form.is_markup:
        view.text = f"## Its source\n{_text_of(entry, blobs)}"
        if preview.text.strip():
            view.text = f"## The text that it shows\n{preview.text}\n{view.text}"


def _add_content(view: _FileView, entry: Entry, blobs: Blobs) -> None:
    if entry.size > LARGEST_FILE_BYTES:
        view.cut(f"a file of {entry.size} bytes", f"it is larger than {LARGEST_FILE_BYTES // MEGABYTE} MB")
        return

    text = _text_of(entry, blobs)
    if text is not None:
        view.text = text
    elif view.path.lower().endswith(IMAGE_SUFFIXES):
        view.images.append(read_bytes(blobs, entry.digest))
    else:
        view.cut(f"a binary file of {entry.size} bytes", "there is no converter for its format")


def _text_of(entry: Entry, blobs: Blobs) -> str | None:
    """Return a file's text, without long runs of embedded data, or None if the file is binary."""
    content = read_bytes(blobs, entry.digest, LARGEST_FILE_BYTES)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    elif b"\0" in content[:8000] or content.startswith(b"%PDF"):
        return None
    else:
        text = content.decode(errors="replace")

    text = _EMBEDDED_DATA.sub(lambda data: f"[cut: {len(data[0])} characters]", text)
    if entry.size > len(content):
        text += f"\n[cut: the last {entry.size - len(content)} bytes]"
    return text


def _input_images(staged: Tree, description: str, blobs: Blobs) -> list[_FileView]:
    """Return the task's own images as they were staged. Those that the task names come first."""
    paths = [path for path in staged if staged[path].kind == "file" and path.lower().endswith(IMAGE_SUFFIXES)]
    paths.sort(key=lambda path: (not _mentions(description, path.rpartition("/")[2]), path))

    views = [_FileView(path, "input") for path in paths[:MAX_INPUT_IMAGES]]
    for view in views:
        _add_content(view, staged[view.path], blobs)
    if len(paths) > len(views):
        views[-1].notes.append(f"cut: {len(paths) - len(views)} more input images")
    return views


def _attach_images(files: list[_FileView], inputs: list[_FileView], with_images: bool) -> list[str]:
    """Choose the images to attach, and note in each view what became of its own. Return their data URLs."""
    attached: list[str] = []
    if with_images:
        deliverables = [file for file in files if file.rank.is_deliverable]
        others = [file for file in files if not file.rank.is_deliverable]
        _attach(deliverables, attached, MAX_IMAGES - len(inputs))
        room_for_others = _SCRATCH_IMAGES if attached else MAX_IMAGES
        _attach(inputs, attached, MAX_IMAGES)
        _attach(others, attached, min(len(attached) + room_for_others, MAX_IMAGES))

    for view in [*files, *inputs]:
        _note_images(view, with_images)
    return attached


def _attach(views: list[_FileView], attached: list[str], limit: int) -> None:
    """Attach images until there are `limit`. Within a rank, every file's first page precedes any second page."""
    queue: list[tuple[Rank, int, int]] = []
    for position, view in enumerate(views):
        for page in range(len(view.images)):
            queue.append((view.rank, page, position))

    for _, page, position in sorted(queue):
        view = views[position]
        if len(attached) >= limit:
            return
        image = for_a_model(view.images[page])
        if image:
            attached.append(data_url(*image))
            view.image_numbers.append(len(attached))
        elif len(view.images) == 1:
            view.cut(f"a binary file of {len(view.images.pop())} bytes", "it is not a readable image")


def _note_images(view: _FileView, with_images: bool) -> None:
    if view.image_numbers:
        numbers = ", then ".join(f"image {number}" for number in view.image_numbers)
        view.notes.append(f"attached as {numbers}")

    missing = len(view.images) - len(view.image_numbers)
    if not missing:
        return
    if view.image_numbers:
        view.notes.append(f"cut: {missing} more images of this file")
        return
    view.notes.append("cut: the image of this file is not attached")
    if view.rank.is_deliverable:
        reason = "the judge cannot take images"
        if with_images:
            reason = f"at most {MAX_IMAGES} images are attached"
        view.warnings.append(f"The judge saw no image of {view.path}, because {reason}.")


def _fit_texts(files: list[_FileView]) -> None:
    """Shorten the files' texts to the budget. Each rank keeps up to a quarter of what is left for later ranks."""
    budget = FILE_CHARACTERS
    later_need = sum(len(file.text) for file in files)
    for rank, group in groupby(files, key=lambda file: file.rank):
        if rank >= Rank.OTHER and files[0].rank.is_deliverable:
            budget = min(budget, _SCRATCH_CHARACTERS)
        peers = list(group)
        texts = [file.text for file in peers]
        need = sum(map(len, texts))
        later_need -= need

        allowance = min(need, budget - min(later_need, budget // 4))
        for file, text in zip(peers, shorten_to_budget(texts, allowance), strict=True):
            file.text = text
        budget -= allowance


def _section(view: _FileView) -> str:
    lines = [f"--- {view.path} ({view.label}) ---", *(f"[{note}]" for note in view.notes)]
    if view.text:
        lines.append(view.text)
    return "\n".join(lines)
