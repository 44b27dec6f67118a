"""The viewer as an MCP App: the page as a `ui://` resource, and the tool through which it reads."""

from anyio import to_thread
from mcp.server.apps import APP_MIME_TYPE, Apps
from mcp.server.mcpserver.resources import FunctionResource
from mcp.types import ToolAnnotations

from pawbench_mcp.server.mcp.tools.viewer import open_viewer, viewer_data
from pawbench_mcp.server.viewer.page import empty_page

PAGE_URI = "ui://pawbench/viewer.html"

TOOL_META = {open_viewer.__name__: {"ui": {"resourceUri": PAGE_URI}}}
"""This tells a host which of the model's tools show the page."""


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
