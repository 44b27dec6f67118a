"""Reviewing a cell: reading what the judge would get, and giving a verdict, an override or a note."""

import base64
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.grading.grade import JUDGE_INPUT
from pawbench_mcp.server.api.cells import CellReport, report_on_cell
from pawbench_mcp.server.api.operation import Image, Label
from pawbench_mcp.server.api.traces import UNTRUSTED
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.paging import Page, paginate, text_page
from pawbench_mcp.store.attempts import note_reveal
from pawbench_mcp.store.cells import CellRecord, load_cell, load_cells, load_records
from pawbench_mcp.store.history import load_histories
from pawbench_mcp.store.records import UNDER_WAY, Cell
from pawbench_mcp.store.reviews import Review, save_review, why_not_judgeable
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.suites import load_labels
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.files import Blobs, load_tree, read_bytes
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.options import Unset

TEXT_PAGE_BYTES = 30_000
IMAGE_PAGE_BYTES = 950_000
"""The images of one page, in base64. Some hosts reject a reply of more than 1 MB."""
DEFAULT_REVIEWER = "assistant"

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Note = Annotated[str, Field(max_length=10_000)]


class JudgeRequest(Page):
    """One page of the judge's input. `total` is the number of pages."""

    cell_id: str | None
    """Null if a run was named and none of its cells is waiting for a judge."""
    unjudged: int
    """How many cells of the run are waiting for a judge."""
    untrusted: str = f"Between the EVIDENCE lines and in the images: {UNTRUSTED}"
    text: str = ""
    image_numbers: list[int] = []
    """The numbers by which the text refers to the images of this page."""
    next: str
    images: list[Image] = []
    """This page's images, in the order of `image_numbers`."""


@dataclass
class _RequestPage:
    text: str = ""
    images: dict[int, Image] = field(default_factory=dict[int, Image])
    """By their number in the request."""
    image_bytes: int = 0


async def get_judge_request(
    context: ServerContext,
    cell_id: str = "",
    run_id: Annotated[str, Field(description="In place of cell_id: the run's next unjudged cell")] = "",
    cursor: str = "",
) -> JudgeRequest:
    """The rubric, evidence and images that the judge would get, so that you can judge a cell with no API key.
    Later attempts at the task are marked saw_grading."""
    if bool(cell_id) == bool(run_id):
        raise InputError(
            "Give either cell_id, or run_id for that run's next cell that is waiting for a judge."
        )
    cell = await load_cell(context.store, cell_id) if cell_id else None
    run = await load_run(context.store, cell.run_id if cell else run_id)
    unjudged = await _unjudged_cells(context, run.id)
    if not cell and not unjudged:
        advice = (
            f"No cell of {run.id} is waiting for a judge. It is {run.status}, and get_run gives its score."
        )
        return JudgeRequest(cell_id=None, unjudged=0, total=0, next_cursor=None, next=advice)

    cell = cell or unjudged[0]
    [record] = await load_records(context.store, [cell.cell_id])
    pages = await to_thread.run_sync(
        _pages, await _stored_messages(context, record, run.plan.traits.has_traces)
    )
    numbers, position = paginate(range(len(pages)), 1, cursor)
    if not numbers:
        raise InputError(
            f"The request has {len(pages)} pages. Pass next_cursor from the last reply, or leave it out."
        )
    await note_reveal(context.store, run.suite, cell.task)

    if position["next_cursor"]:
        advice = (
            f"Read on with get_judge_request(cell_id='{cell.cell_id}', cursor='{position['next_cursor']}')."
        )
    else:
        advice = (
            f"Give your verdict with review_cell(cell_id='{cell.cell_id}', judge=<the total>, note=<the notes>, "
            "reviewer=<your name>), in place of the JSON reply."
        )
    page = pages[numbers[0]]
    return JudgeRequest(
        cell_id=cell.cell_id,
        unjudged=len(unjudged),
        text=page.text,
        image_numbers=list(page.images),
        next=advice,
        images=list(page.images.values()),
        **position,
    )


async def _unjudged_cells(context: ServerContext, run_id: str) -> list[Cell]:
    """List the run's cells that a reviewer's verdict would complete: those with no judge, or whose judge failed."""
    cells = await load_cells(context.store, run_id)
    labels = await load_labels(context.store, (cell.task_hash for cell in cells))

    unjudged: list[Cell] = []
    for cell in cells:
        grading = labels[cell.task_hash].grading
        is_waiting = cell.status == "needs_judge" or (cell.error and cell.error.kind == "judge")
        lacks_only_verdict = grading == "llm_judge" or (grading == "hybrid" and cell.automated is not None)
        if is_waiting and lacks_only_verdict:
            unjudged.append(cell)
    return unjudged


async def _stored_messages(context: ServerContext, record: CellRecord, has_traces: bool) -> list[Json]:
    """Load the judge's input from the grade that counts, or else from the latest one for the same task version."""
    cell, task, _, counting = record
    if cell.status in UNDER_WAY:
        raise InputError(
            f"{cell.cell_id} is {cell.status}. get_cell with wait_seconds=45 waits until it is graded."
        )
    if not counting:
        raise InputError(
            f"{cell.cell_id} was never graded, so there is nothing to judge. get_cell gives the cause."
        )
    if obstacle := why_not_judgeable(task, counting):
        raise InputError(f"{cell.cell_id} has no judge request. {obstacle}")
    if not has_traces:
        raise InputError(f"{cell.cell_id} was imported, so it has a score but no evidence to judge.")

    history = (await load_histories(context.store, [cell.cell_id]))[cell.cell_id]
    others = [entry.grade for entry in reversed(history) if entry.grade.task_hash == cell.task_hash]
    for grade in [counting, *others]:
        if messages := await to_thread.run_sync(_messages_in, grade, context.store.blobs):
            return messages
    raise InputError(
        f"The judge's input for {cell.cell_id} was not stored when it was graded. "
        f"regrade_run(run_id='{cell.run_id}', only_ungraded=true) stores it, and needs no key. Then ask again."
    )


def _messages_in(grade: Grade, blobs: Blobs) -> list[Json]:
    """Return the messages up to the judge's first reply. A judge that was asked again has more."""
    entry = load_tree(blobs, grade.records).get(JUDGE_INPUT) if grade.records else None
    messages: list[Json] = json.loads(read_bytes(blobs, entry.digest)) if entry else []
    return list(takewhile(lambda message: message["role"] != "assistant", messages))


def _pages(messages: list[Json]) -> list[_RequestPage]:
    """Divide the request into pages. The text comes first, and the images start on its last page."""
    texts: list[str] = []
    images: list[str] = []
    for message in messages:
        content = message["content"]
        parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts += [part["text"] for part in parts if part["type"] == "text"]
        images += [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]

    pages: list[_RequestPage] = []
    remaining = "\n\n".join(texts).encode()
    while remaining or not pages:
        text, used = text_page(remaining, TEXT_PAGE_BYTES)
        pages.append(_RequestPage(text))
        remaining = remaining[used:]

    for number, url in enumerate(images, start=1):
        if pages[-1].images and pages[-1].image_bytes + len(url) > IMAGE_PAGE_BYTES:
            pages.append(_RequestPage())
        media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
        pages[-1].images[number] = Image(image=base64.b64decode(encoded), media_type=media_type)
        pages[-1].image_bytes += len(url)
    return pages


async def review_cell(
    context: ServerContext,
    cell_id: str,
    judge: Annotated[Share | Unset, Field(description="The judge's part, after get_judge_request")] = None,
    score: Annotated[
        Share | Unset, Field(description="Overrides the whole score, also after a regrade")
    ] = None,
    note: Note = "",
    reviewer: Annotated[Label, Field(description="Your name")] = "",
    withdraw: Annotated[bool, Field(description="End the override, or else the verdict")] = False,
) -> CellReport:
    """Judge a cell, override its score, or add a note. History is kept, and leaderboards mark reviewed rows."""
    if withdraw and score is not None:
        raise InputError("Give either score or withdraw. A new score replaces the earlier override.")
    if judge is None and score is None and not withdraw and not note.strip():
        raise InputError("Give judge (the judge's part), score (an override), withdraw, or a note.")

    cell = await load_cell(context.store, cell_id)
    run = await load_run(context.store, cell.run_id)
    review = Review(
        reviewed_at=datetime.now(UTC).replace(microsecond=0),
        reviewer=reviewer.strip() or DEFAULT_REVIEWER,
        judge=judge,
        score=score,
        withdraw=withdraw,
        note=note.strip(),
    )
    await save_review(context.store, cell.cell_id, review, is_callers_work=run.plan.traits.is_callers_work)
    report = await report_on_cell(context, await load_cell(context.store, cell.cell_id))
    return report if judge is None else await _after_verdict(context, report)


async def _after_verdict(context: ServerContext, report: CellReport) -> CellReport:
    """Say if the verdict does not count in the score, and whether other cells still need one."""
    warnings, advice = list(report.warnings), report.next
    if not report.overridden and (report.ungated_score or 0) > (report.score or 0):
        warnings.append(
            "The checks scored too low for the judge's part to count. If they are wrong too, give score to override."
        )
    if waiting := await _unjudged_cells(context, report.run_id):
        advice = (
            f"Cells that still need a judge: {len(waiting)}. "
            f"get_judge_request(run_id='{report.run_id}') gives the next."
        )
    return report.model_copy(update={"warnings": warnings, "next": advice})
