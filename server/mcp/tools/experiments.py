"""Tools that change one thing, to test a cause: variants and forks."""

from typing import Annotated, Any

from pydantic import Field

from pawbench_mcp.server.api import variants
from pawbench_mcp.server.api.runs import forking
from pawbench_mcp.server.api.runs.request import Count
from pawbench_mcp.server.api.runs.start import RunStarted, after_waiting
from pawbench_mcp.server.core.variants import ServerSettings, VariantFile, VariantSettings
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    Label,
    Toolset,
    Unset,
    Wait,
    context_of,
    poller_of,
    text_fields,
)

TOOLS = Toolset()

File = Annotated[VariantFile, text_fields("path", "content")]
Server = Annotated[ServerSettings, text_fields("name", "command")]


@TOOLS.add("adds", repeatable=True, reaches_out=True)
async def add_variant(
    call: Call,
    name: str,
    instructions: Annotated[str, Field(description="Added to the system prompt")] = "",
    files: Annotated[
        list[File] | Unset, Field(description="Such as AGENTS.md. skills/NAME/SKILL.md is a skill")
    ] = None,
    skills: Annotated[list[str] | Unset, Field(description="Folders or git URLs")] = None,
    mcp_servers: Annotated[list[Server] | Unset, Field(description="stdio; run in the sandbox")] = None,
    hide_tools: Annotated[list[str] | Unset, Field(description="Names; * matches anything")] = None,
    parameters: Annotated[
        dict[str, Any] | Unset, Field(description="Such as temperature or reasoning_effort")
    ] = None,
) -> variants.VariantAdded:
    """Define a change to try on any harness, as in harnesses=['qwenpaw', 'qwenpaw+NAME'].
    Stock ones: +context, +few-tools, +verify, +recover."""
    settings = VariantSettings(
        instructions=instructions,
        files=tuple(files or ()),
        skills=tuple(skills or ()),
        mcp_servers=tuple(mcp_servers or ()),
        hide_tools=tuple(hide_tools or ()),
        parameters=parameters or {},
    )
    return await variants.add_variant(context_of(call), name, settings)


@TOOLS.add("adds", reaches_out=True)
async def fork_cell(
    call: Call,
    cell_id: str,
    step: Annotated[Count | Unset, Field(description="The first assistant step of get_trace to redo")] = None,
    model: str = "",
    harness: str = "",
    hint: Annotated[str, Field(description="Told to the model at that step")] = "",
    repeats: Count = 1,
    label: Label = "",
    wait_seconds: Wait = 0,
) -> RunStarted:
    """Rerun a cell from a step, with the same or another model, or a hint. Earlier replies come from its record.
    With no step it is a free replay, which tests a changed harness or task."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    request = forking.ForkRequest(
        cell_id=cell_id, step=step, model=model, harness=harness, hint=hint, repeats=repeats, label=label
    )
    return await after_waiting(context, await forking.fork_cell(context, request), poller)
