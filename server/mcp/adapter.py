"""Makes an MCP tool of an operation: its arguments, its caller, and its reply as MCP content."""

import base64
import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from pawbench_mcp.server.api.analysis import Charted
from pawbench_mcp.server.api.operation import (
    Image,
    Operation,
    StillWorking,
    StillWorkingError,
    arguments_of,
    invoke,
)
from pawbench_mcp.server.api.reviews import JudgeRequest
from pawbench_mcp.server.api.traces import UNTRUSTED
from pawbench_mcp.server.core.context import Caller, ServerContext
from pawbench_mcp.server.mcp.brief import brief_text
from pawbench_mcp.tasks.model import Frozen

Call = Context[ServerContext, Any]

_FIRST_PROTOCOL_WITH_STRUCTURE = "2025-06-18"
"""A program on an earlier one can read only the text, so that has every field."""


def context_of(call: Call) -> ServerContext:
    """Return the server's context for one call, whose caller is an assistant that hears of progress."""
    steps = itertools.count(1)

    async def send_progress(message: str) -> None:
        await call.report_progress(next(steps), message=message)

    caller = Caller(is_assistant=True, listener=send_progress)
    return replace(call.request_context.lifespan_context, caller=caller)


def as_tool(
    operation: Operation, *, has_schema: bool = True, lower_limits: Mapping[str, object] | None = None
) -> Operation:
    """Make the function that the SDK calls for a tool.

    A tool has no output schema if it may reply with images, or with no result yet. `lower_limits` gives stricter types
    for some arguments.
    """

    async def tool(call: Call, **arguments: Any) -> object:
        try:
            reply = await invoke(operation, context_of(call), arguments)
        except StillWorkingError:
            reply = StillWorking()
        return _as_content(reply, arguments, call.protocol_version)

    parameters = [inspect.Parameter("call", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Call)]
    for argument in arguments_of(operation):
        annotation = (lower_limits or {}).get(argument.name, argument.annotation)
        parameters.append(argument.replace(annotation=annotation))
    result = inspect.signature(operation).return_annotation if has_schema else CallToolResult

    tool.__name__, tool.__doc__ = operation.__name__, operation.__doc__
    tool.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(tool)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    return tool


def _as_content(reply: Frozen, arguments: Mapping[str, Any], protocol: str | None) -> CallToolResult:
    if isinstance(reply, Image):
        return _with_images(f"{arguments['path']}. {UNTRUSTED}", [reply])

    pictures = {"image", "images"}
    text = reply.model_dump_json(exclude=pictures)
    if isinstance(reply, JudgeRequest) and reply.images:
        return _with_images(text, reply.images)
    if isinstance(reply, Charted) and reply.image:
        return _with_images(text, [Image(image=reply.image, media_type="image/png")])
    if (protocol or "") >= _FIRST_PROTOCOL_WITH_STRUCTURE:
        text = brief_text(reply, with_details=arguments.get("detail") == "full")
    return CallToolResult(
        content=[TextContent(type="text", text=text)],
        structured_content=reply.model_dump(mode="json", exclude=pictures),
    )


def _with_images(text: str, images: Sequence[Image]) -> CallToolResult:
    """Reply with no structured content, since some hosts would then drop the images."""
    content: list[ContentBlock] = [TextContent(type="text", text=text)]
    for image in images:
        encoded = base64.b64encode(image.image).decode()
        content.append(ImageContent(type="image", data=encoded, mime_type=image.media_type))
    return CallToolResult(content=content)
