"""What the tools share: how one is declared, and the arguments that many take."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from pawbench_mcp.server.api.runs import request
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Poller
from pawbench_mcp.server.core.paging import NotTooLarge
from pawbench_mcp.tasks.model import Frozen

Call = Context[ServerContext, Any]
Unset = SkipJsonSchema[None]
"""`X | Unset` is optional, and keeps `anyOf` out of the schema, which some hosts cannot read."""

SuiteName = Annotated[str, Field(description="Default: pawbench once added, else starter")]
SliceText = Annotated[str, Field(description="Such as 'skill' or 'modality=text, complexity=L2|L3'")]
Wait = Annotated[float, Field(ge=0, description=f"At most {MAX_WAIT_SECONDS}")]
Limit = request.Count | Unset
Offset = Annotated[int, Field(ge=0), NotTooLarge]
Label = request.Label

Effect = Literal["reads", "adds", "destroys"]
JobStatus = Literal["queued", "running", "finished", "error"]

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


@dataclass
class Toolset:
    """One module's tools, with the hints that tell a host which calls need asking about."""

    tools: list[tuple[Callable[..., Any], ToolAnnotations]] = field(
        default_factory=list[tuple[Callable[..., Any], ToolAnnotations]]
    )

    def add(self, effect: Effect, *, repeatable: bool = False, reaches_out: bool = False) -> Callable[[F], F]:
        hints = ToolAnnotations(
            read_only_hint=effect == "reads",
            destructive_hint=effect == "destroys",
            idempotent_hint=repeatable or effect == "reads",
            open_world_hint=reaches_out,
        )

        def register(function: F) -> F:
            self.tools.append((function, hints))
            return function

        return register


def text_fields(*names: str) -> WithJsonSchema:
    """The schema of an object with these fields. It is written out, since some hosts cannot follow a $ref."""
    properties = {name: {"type": "string"} for name in names}
    return WithJsonSchema({"type": "object", "properties": properties, "required": list(names)})


def context_of(call: Call) -> ServerContext:
    return call.request_context.lifespan_context


def poller_of(call: Call, seconds: float) -> Poller:
    steps = itertools.count(1)

    async def send_progress(message: str) -> None:
        await call.report_progress(next(steps), message=message)

    return Poller(min(seconds, MAX_WAIT_SECONDS), send_progress)


def as_result(reply: Frozen) -> CallToolResult:
    """Build the result of a tool that has no output schema, because it may return an image."""
    text = TextContent(type="text", text=reply.model_dump_json())
    return CallToolResult(content=[text], structured_content=reply.model_dump(mode="json"))
