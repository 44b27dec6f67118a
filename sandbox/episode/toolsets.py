"""Gives an agent the tools that run in the worker: those of the apps or a browser, and a search tool."""

import importlib
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.apps.running import install_command
from pawbench_mcp.sandbox.browser import find_chromium
from pawbench_mcp.sandbox.episode.cell import CellSpec
from pawbench_mcp.sandbox.gateway.variant import matches, mcp_tool_pattern
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.runtime.toolset import Result, Toolset, serve_toolset
from pawbench_mcp.sandbox.sites.search import search_toolset
from pawbench_mcp.sandbox.sites.serving import Sites
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.harness import BROWSER
from pawbench_mcp.tasks.model.task import APPS_ORIGIN, RESOLUTION, Task
from pawbench_mcp.tasks.model.trace import Screen, ToolCall
from pawbench_mcp.tasks.model.web import Web


@dataclass
class Browsing:
    """What the episode needs to know of an agent's browser."""

    version: str = ""
    """With its resolution. It is empty if the agent has no browser."""
    has_run_out: anyio.Event = field(default_factory=anyio.Event)
    """Set when the agent asks for an action beyond its task's limit."""


@asynccontextmanager
async def offer_toolsets(spec: CellSpec, context: HarnessContext, blobs: Blobs) -> AsyncGenerator[Browsing]:
    """Add the toolsets to the context, and serve them in the sandbox. The apps come as tools or pages, never both."""
    browsing = Browsing()
    async with AsyncExitStack() as stack:

        async def offer(toolset: Toolset) -> str:
            url = await stack.enter_async_context(serve_toolset(toolset, context.sandbox))
            context.toolsets[url] = toolset
            return url

        if BROWSER in spec.harness.variants:
            await offer(await stack.enter_async_context(_browser(spec, context, blobs, browsing)))
        elif context.apps:
            await install_command(context.sandbox, await offer(context.apps.toolset), blobs)
        if spec.harness.adds_search:
            await offer(search_toolset((context.sites or Sites(Web(files={}), blobs)).answer))
        yield browsing


def describe_browser(task: Task) -> str:
    """Tell an agent what its browser is for."""
    if not task.apps:
        return "You have a web browser, with tools such as navigate, click and snapshot."
    return (
        f"You work in a web browser, with the user's mail at {APPS_ORIGIN}/mail and calendar at "
        f"{APPS_ORIGIN}/calendar. The inbox is open. The top of each page gives the date and time. "
        f"You have {task.apps.step_limit} actions in all. Use the tools navigate, click, type and snapshot."
    )


@asynccontextmanager
async def _browser(
    spec: CellSpec, context: HarnessContext, blobs: Blobs, browsing: Browsing
) -> AsyncGenerator[Toolset]:
    try:
        chromium = await find_chromium()
    except InputError as error:
        raise SandboxError(str(error), stops_run=True) from error

    # Playwright is an extra, and slow to import.
    await to_thread.run_sync(importlib.import_module, "pawbench_mcp.sandbox.browser.tools")
    from pawbench_mcp.sandbox.browser.tools import browser_toolset, open_browser

    apps = spec.task.apps
    resolution = apps.resolution if apps else RESOLUTION
    async with open_browser(chromium, context.apps, context.sites, resolution) as (browser, version):
        browsing.version = version
        toolset = browser_toolset(browser, blobs, sees_images=bool(spec.model and spec.model.sees_images))
        screens = _ScreenKeeper(context)
        actions, session = 0, 1

        async def call(name: str, arguments: Json) -> Result:
            nonlocal actions, session
            actions += 1
            if apps and actions > apps.step_limit:
                browsing.has_run_out.set()
                raise InputError("You have no actions left.")
            if apps and context.session > session:  # Each session is told that the inbox is open.
                session = context.session
                await browser.navigate(f"{APPS_ORIGIN}/mail")
            result = await toolset.call(name, arguments)
            if result.screen:
                screens.keep(name, result.screen)
            return result

        yield replace(toolset, call=call)


class _ScreenKeeper:
    """Notes which of the model's calls led to each screen. An MCP request does not say that."""

    def __init__(self, context: HarnessContext) -> None:
        self._context = context
        self._answered: list[ToolCall] = []

    def keep(self, tool: str, screen: Screen) -> None:
        """A harness may hide the tool behind one of its own, which can act several times. The last screen is kept."""
        screens, latest = self._context.screens, self._context.recorder.latest_calls()
        calls = [call for call in latest if matches(call.name, [mcp_tool_pattern(tool)])]
        calls = calls or [call for call in latest if tool in str(call.arguments)] or latest

        for call in calls:
            if not any(call is answered for answered in self._answered):
                self._answered.append(call)
                screens.append(screen.model_copy(update={"call_id": call.id}))
                return
        if calls and screens:
            earlier = screens.pop()
            both = {"call_id": earlier.call_id, "action": f"{earlier.action}; {screen.action}"}
            screen = screen.model_copy(update=both)
        screens.append(screen)
