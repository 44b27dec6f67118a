"""The viewer over MCP: the tool that opens it, and the MCP App with the tool through which its page reads."""

from typing import Annotated, Any, Protocol, cast

from anyio import to_thread
from mcp.server.apps import APP_MIME_TYPE, Apps
from mcp.server.mcpserver.resources import FunctionResource
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field
from starlette.requests import Request

from pawbench_mcp.server.mcp.adapter import Call, context_of
from pawbench_mcp.server.viewer.live import PAGE_PATH, LiveViewer, link_to
from pawbench_mcp.server.viewer.page import empty_page
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.options import Unset

PAGE_URI = "ui://pawbench/viewer.html"


class _ServerWithViewer(Protocol):
    viewer: LiveViewer


class ViewerOpened(Frozen):
    url: str
    summary: str
    next: str = (
        "Give the user this URL, unless the page is shown here. Whoever has it can read and review results."
    )


async def open_viewer(
    call: Call,
    run_id: str = "",
    cell_id: str = "",
    compare_with: Annotated[str, Field(description="Another cell, or a run's baseline")] = "",
) -> ViewerOpened:
    """Show the user a live page: the runs, one run, a cell, or two side by side."""
    viewer = _viewer_of(call)
    link = await link_to(context_of(call), run_id, cell_id, compare_with)
    if viewer.is_shared:
        request = cast(Request, call.request_context.request)
        page = str(request.url.replace(path=PAGE_PATH, query=""))
    else:
        from pawbench_mcp.server.mcp.http.serving import serve_on_loopback

        page = serve_on_loopback(viewer)
    return ViewerOpened(url=link.url(page, viewer.token), summary=link.summary)


async def viewer_data(call: Call, query: str, arguments: dict[str, Any] | Unset = None) -> CallToolResult:
    """Data for the viewer's page. Only the page calls this."""
    answer = await _viewer_of(call).queries().answer(query, arguments or {})
    caption = TextContent(type="text", text="The answer is in the structured content.")
    return CallToolResult(content=[caption], structured_content=answer)


def _viewer_of(call: Call) -> LiveViewer:
    return cast(_ServerWithViewer, call.mcp_server).viewer


async def _page() -> str:
    return await to_thread.run_sync(empty_page, "host")


def viewer_app() -> Apps:
    apps = Apps()
    apps.add_resource(
        FunctionResource(
            uri=PAGE_URI,
            name="viewer",
            description="The page that open_viewer shows in a host with MCP Apps.",
            mime_type=APP_MIME_TYPE,
            meta={"ui": {"prefersBorder": True}},
            fn=_page,
        )
    )
    hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    apps.tool(resource_uri=PAGE_URI, visibility=["app"], annotations=hints)(viewer_data)
    return apps
