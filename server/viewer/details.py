"""One cell's grade, trace and files for a report, cut to a size limit and compressed until the cell is opened."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.grading.scoring import rule_in_words
from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.server.exchange.output import pack
from pawbench_mcp.server.viewer.files import (
    APP_CHANGES,
    LARGEST_IMAGE_BYTES,
    CellFiles,
    app_changes,
    thumbnail,
)
from pawbench_mcp.server.viewer.steps import SHORTEST_TEXT, main_tools, shown_step, text_size
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.reviews import Review
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import fair_share, shorten
from pawbench_mcp.tasks.model.files import Blobs, load_tree, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

MAX_FILES = 100
THUMBNAIL_BYTES = 40_000
"""About what a screenshot takes in a report."""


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


@dataclass
class _Stored:
    """What the blobs hold of a cell. A damaged blob gives a warning, and the rest is still shown."""

    files: CellFiles
    trace: Trace = field(default_factory=Trace)
    changed: list[Json] = field(default_factory=list[Json])
    apps: Json | None = None
    warnings: list[str] = field(default_factory=list[str])

    @property
    def trace_size(self) -> int:
        return sum(max(text_size(step), SHORTEST_TEXT) for step in self.trace.steps)

    @property
    def file_sizes(self) -> list[int]:
        return [max(self.files.shown_size(file["path"]), SHORTEST_TEXT) for file in self.changed[:MAX_FILES]]


def _load(record: CellRecord, blobs: Blobs) -> _Stored:
    _, task, episode, grade = record
    stored = _Stored(CellFiles(blobs))
    if not episode:
        return stored

    with _noting_damage(stored.warnings):
        stored.trace = Trace.load(blobs, episode.trace)
    with _noting_damage(stored.warnings):
        records = load_tree(blobs, grade.records) if grade and grade.records else {}
        staged, workspace = load_tree(blobs, episode.staged), load_tree(blobs, episode.workspace)
        stored.files = CellFiles(blobs, staged, workspace, records)
        stored.changed = stored.files.changed(task)
    with _noting_damage(stored.warnings):
        stored.apps = app_changes(blobs, episode.apps.get(APP_CHANGES))
    return stored


@contextmanager
def _noting_damage(warnings: list[str]) -> Generator[None]:
    try:
        yield
    except DamagedBlobError as error:
        warnings.append(error.failure.message)


@dataclass(frozen=True)
class Needs:
    budget: int
    """The budget with which `packed_detail` would cut nothing."""
    tools_digest: str
    """The blob with the tools' definitions. Cells share these, so a report holds each only once."""


def needs_of(record: CellRecord, blobs: Blobs) -> Needs:
    """Find out what a report needs to show a cell in full. Does blocking I/O."""
    stored = _load(record, blobs)
    pictures = THUMBNAIL_BYTES * sum(len(step.images) for step in stored.trace.steps)
    budget = max(stored.trace_size + sum(stored.file_sizes), pictures)
    return Needs(budget, main_tools(stored.trace)["digest"])


def packed_detail(
    record: CellRecord,
    findings: Sequence[CellFinding],
    blobs: Blobs,
    budget: int,
    reviews: Sequence[Review] = (),
) -> str:
    """Return a cell's details as gzipped JSON in base64. Does blocking I/O.

    The trace and the files share about `budget` characters. If both need more, the trace gets two thirds. The trace's
    pictures get as much again.
    """
    stored = _load(record, blobs)
    for_files = max(budget // 3, budget - stored.trace_size)
    for_trace = budget - min(for_files, sum(stored.file_sizes))
    cited = {step for finding in findings for step in finding.steps}

    detail = summary_of(record, findings, reviews)
    detail["warnings"] += stored.warnings
    detail["steps"] = _steps(stored.trace, cited, for_trace)
    detail["tools"] = main_tools(stored.trace)
    detail["files"] = _files(stored, for_files)
    detail["file_count"] = len(stored.changed)
    detail["apps"] = stored.apps
    detail["screens"] = {}
    with _noting_damage(detail["warnings"]):
        detail["screens"] = _screens(stored.trace, blobs, budget)
    return pack(detail)


def _steps(trace: Trace, cited: set[int], budget: int) -> list[Json]:
    """List the trace's steps. If there are too many, keep the start, the end and the steps that findings cite."""
    each_end = max(1, (budget // SHORTEST_TEXT + 1) // 2)
    kept = [
        (number, step)
        for number, step in enumerate(trace.steps, start=1)
        if number <= each_end or number > len(trace.steps) - each_end or number in cited
    ]
    limit = _share([text_size(step) for _, step in kept], budget)
    return [shown_step(trace, number, limit) for number, _ in kept]


def _screens(trace: Trace, blobs: Blobs, budget: int) -> dict[str, str]:
    """Return small copies of the trace's pictures by path, going back from the last step until the budget is used."""
    screens: dict[str, str] = {}
    for number, step in reversed(list(enumerate(trace.steps, start=1))):
        for path, image in zip(image_paths(number, step), step.images, strict=True):
            if budget > 0:
                screens[path] = thumbnail(read_bytes(blobs, image.digest, LARGEST_IMAGE_BYTES))
                budget -= len(screens[path])
    return screens


def _files(stored: _Stored, budget: int) -> list[Json]:
    """List the most important of the changed files, with as much of their content as fits."""
    count = min(MAX_FILES, max(1, budget // SHORTEST_TEXT))
    limit = _share(stored.file_sizes[:count], budget)
    return [file | stored.files.content(file["path"], limit) for file in stored.changed[:count]]


def _share(sizes: Sequence[int], budget: int) -> int:
    """Return the length to which each text is cut, so that together they roughly fit the budget."""
    return max(fair_share(sizes, budget), SHORTEST_TEXT)
