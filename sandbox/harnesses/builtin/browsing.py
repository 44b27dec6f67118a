"""The agent with a browser and nothing else. Importing this imports Playwright."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from anyio import to_thread
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from pawbench_mcp.sandbox.apps.browser import KEYS, MAX_WAIT_SECONDS, ORIGIN, Browser, open_browser
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.builtin.agent import Agent, connect_to_servers
from pawbench_mcp.sandbox.harnesses.builtin.briefing import added_skills_in_full, role
from pawbench_mcp.sandbox.harnesses.builtin.tools import BadCallError, Result, Tool, object_schema
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.pictures import data_url
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import put_bytes
from pawbench_mcp.tasks.model.trace import Picture, Screen

ACTION_CHARACTERS = 300

_KINDS: dict[str, TypeAdapter[Any]] = {
    "string": TypeAdapter(str, config={"coerce_numbers_to_str": True}),
    "number": TypeAdapter(FiniteFloat),
}


@asynccontextmanager
async def open_browser_agent(context: HarnessContext, chromium: str) -> AsyncGenerator[Agent]:
    """Open a browser at the inbox for one conversation. The task's limit on actions covers all its sessions."""
    apps = context.task.apps
    if not (apps and context.apps):
        raise TaskError("The task has no apps for a browser to open. Run it without +browser.")

    actions = max(1, apps.step_limit - len(context.screens))
    paragraphs = [role(context.task)]
    if "no-context" not in context.variants:
        paragraphs.append(
            f"You work in a web browser, with the user's mail at {ORIGIN}/mail and calendar at {ORIGIN}/calendar. "
            f"The inbox is open. The top of each page gives the date and time. You have {actions} actions."
        )
        paragraphs += await added_skills_in_full(context)

    async with (
        open_browser(chromium, context.apps, apps.resolution) as browser,
        connect_to_servers(context) as servers,
    ):
        await browser.navigate("/mail")
        tools = _tools(browser, sees_images=context.gateway.model.sees_images)
        yield Agent(context, "\n\n".join(paragraphs), tools, servers, must_verify=False, most_calls=actions)


def _tools(browser: Browser, *, sees_images: bool) -> list[Tool]:
    tool = partial(_browser_tool, browser)

    async def announce_picture() -> str:
        return "The screenshot follows."

    typing = (
        "Replace the text of a field. Type a date as 2026-01-31 and a time as 14:30. "
        "An empty ref means the field that has the focus."
    )
    tools = [
        tool("navigate", "Open a URL.", browser.navigate, url="string"),
        tool("click", "Click the element with this ref in the latest snapshot.", browser.click, ref="string"),
        tool("type", typing, browser.type, ref="string", text="string"),
        tool("press", f"Press one of these keys: {', '.join(KEYS)}.", browser.press, key="string"),
        tool("scroll", "Scroll down by so many pixels, or up if negative.", browser.scroll, pixels="number"),
        tool("wait", f"Wait for up to {MAX_WAIT_SECONDS} seconds.", browser.wait, seconds="number"),
        tool("snapshot", "Read the whole page as text, with a ref for each control.", browser.snapshot),
    ]
    if sees_images:
        clicking = "Click a point of the screenshot, in pixels."
        tools.append(tool("screenshot", "Look at the screen.", announce_picture))
        tools.append(tool("click_at", clicking, browser.click_at, x="number", y="number"))
    return tools


def _browser_tool(
    browser: Browser, name: str, description: str, action: Callable[..., Awaitable[str]], **kinds: str
) -> Tool:
    """Make a tool that acts, and then keeps a screenshot. `kinds` has each parameter's JSON type. All are required."""

    async def use(context: HarnessContext, arguments: Json) -> Result:
        try:
            values = [_KINDS[kind].validate_python(arguments.get(key)) for key, kind in kinds.items()]
        except ValidationError:
            wanted = ", ".join(f"{key} ({kind})" for key, kind in kinds.items())
            raise BadCallError(f"{name} takes a JSON object with: {wanted}.") from None

        words = [name]
        for key in kinds:  # A ref would say nothing to a reader of the trace.
            words.append(browser.name_of(str(arguments[key])) if key == "ref" else repr(arguments[key]))
        described = " ".join(filter(None, words))[:ACTION_CHARACTERS]
        try:
            text = await action(*values)
        except InputError as error:
            text = str(error)

        assert context.apps
        screenshot = await browser.screenshot()
        digest = await to_thread.run_sync(put_bytes, context.apps.blobs, screenshot)
        screen = Screen(
            action=described, url=browser.url, picture=Picture(digest=digest, media_type="image/png")
        )
        return Result(text, data_url(screenshot, "image/png") if name == "screenshot" else "", screen)

    properties = {key: {"type": kind} for key, kind in kinds.items()}
    return Tool(name, description, object_schema(properties, list(kinds)), use)
