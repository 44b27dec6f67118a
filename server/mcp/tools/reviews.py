"""Tools through which the caller judges a cell or corrects its grade."""

from typing import Annotated

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic import Field

from pawbench_mcp.server.api import reviews
from pawbench_mcp.server.api.cells import CellReport
from pawbench_mcp.server.api.reviews import Note, Share, judge_request
from pawbench_mcp.server.mcp.tools.base import Call, Label, Toolset, Unset, as_result, context_of

TOOLS = Toolset()

DEFAULT_REVIEWER = "assistant"


@TOOLS.add("reads")
async def get_judge_request(
    call: Call,
    cell_id: str = "",
    run_id: Annotated[str, Field(description="In place of cell_id: the run's next unjudged cell")] = "",
    cursor: str = "",
) -> CallToolResult:
    """The rubric, evidence and images that the judge would get, so that you can judge a cell with no API key.
    Later attempts at the task are marked saw_grading."""
    request, images = await judge_request(context_of(call), cell_id, run_id, cursor)
    if not images:
        return as_result(request)

    # With structured content beside them, some hosts would drop the images.
    content: list[ContentBlock] = [TextContent(type="text", text=request.model_dump_json())]
    for url in images:
        media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
        content.append(ImageContent(type="image", data=encoded, mime_type=media_type))
    return CallToolResult(content=content)


@TOOLS.add("adds")
async def review_cell(
    call: Call,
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
    return await reviews.review_cell(
        context_of(call),
        cell_id,
        reviewer=reviewer.strip() or DEFAULT_REVIEWER,
        judge=judge,
        score=score,
        withdraw=withdraw,
        note=note,
    )
