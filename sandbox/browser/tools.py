"""The browser's actions as tools. Each keeps a screenshot, whether or not the model looks."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
from anyio import to_thread
from playwright.async_api import Error
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.browser.actions import KEYS, MAX_WAIT_SECONDS, Browser
from pawbench_mcp.sandbox.browser.chromium import open_page
from pawbench_mcp.sandbox.runtime.http import Request, Response
from pawbench_mcp.sandbox.runtime.toolset import BadCallError, Result, Toolset, object_schema
from pawbench_mcp.sandbox.sites.serving import Sites, error_page
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.pictures import data_url
from pawbench_mcp.tasks.model.files import Blobs, put_bytes
from pawbench_mcp.tasks.model.task import APPS_ORIGIN
from pawbench_mcp.tasks.model.trace import Picture, Screen

ACTION_CHARACTERS = 300

_KINDS: dict[str, TypeAdapter[Any]] = {
    "string": TypeAdapter(str, config={"coerce_numbers_to_str": True}),
    "number": TypeAdapter(FiniteFloat),
}

logger = logging.getLogger(__name__)


class _Action(NamedTuple):
    description: str
    act: Callable[..., Awaitable[str]]
    kinds: dict[str, str]
    """Each parameter's JSON type. All are required."""


@asynccontextmanager
async def open_browser(
    program: str, apps: RunningApps | None, sites: Sites | None, resolution: tuple[int, int]
) -> AsyncGenerator[tuple[Browser, str]]:
    """Yield a browser that shows the inbox, if there is one, and its version. Raises SandboxError."""
    logger.info("Starting Chromium")
    apps_site, apps_host = Site(), urlsplit(APPS_ORIGIN).netloc
    hosts = [apps_host] if apps else []
    refusal = f"This browser reaches only the pages of {APPS_ORIGIN}, such as {APPS_ORIGIN}/mail."
    if sites:
        hosts += sites.hosts
        refusal = "That site cannot be reached. Check its address."

    async def answer(origin: str, request: Request) -> Response:
        host = urlsplit(origin).netloc
        if host not in hosts or request.path == "/favicon.ico":
            return error_page(502, refusal)
        if apps and host == apps_host:
            return await apps.use(partial(apps_site.respond, request))
        assert sites
        return await sites.answer(origin, request)

    async with open_page(program, answer, resolution) as (page, version):
        browser = Browser(page, resolution, hosts, refusal)
        if apps:
            await browser.navigate(f"{APPS_ORIGIN}/mail")
        yield browser, f"Chromium {version}, {resolution[0]}x{resolution[1]}"


def browser_toolset(browser: Browser, blobs: Blobs, *, sees_images: bool) -> Toolset:
    actions = _actions(browser, sees_images=sees_images)
    one_at_a_time = anyio.Lock()

    async def call(name: str, arguments: Json) -> Result:
        if name not in actions:
            raise BadCallError(f"There is no tool {name!r}. The tools are: {', '.join(actions)}.")
        async with one_at_a_time:
            return await _act(browser, blobs, name, actions[name], arguments)

    tools: list[Json] = []
    for name, action in actions.items():
        schema = object_schema(
            {key: {"type": kind} for key, kind in action.kinds.items()}, list(action.kinds)
        )
        tools.append({"name": name, "description": action.description, "inputSchema": schema})
    return Toolset("chromium", tools, call)


def _actions(browser: Browser, *, sees_images: bool) -> dict[str, _Action]:
    async def announce_picture() -> str:
        return "The screenshot follows."

    def action(description: str, act: Callable[..., Awaitable[str]], **kinds: str) -> _Action:
        return _Action(description, act, kinds)

    typing = (
        "Replace the text of a field, or choose an option of a combobox. Type a date as 2026-01-31 and a time as "
        "14:30. An empty ref means the field that has the focus."
    )
    actions = {
        "navigate": action("Open a URL.", browser.navigate, url="string"),
        "click": action(
            "Click the element with this ref in the latest snapshot.", browser.click, ref="string"
        ),
        "type": action(typing, browser.type, ref="string", text="string"),
        "press": action(f"Press one of these keys: {', '.join(KEYS)}.", browser.press, key="string"),
        "scroll": action(
            "Scroll down by so many pixels, or up if negative.", browser.scroll, pixels="number"
        ),
        "wait": action(f"Wait for up to {MAX_WAIT_SECONDS} seconds.", browser.wait, seconds="number"),
        "snapshot": action("Read the whole page as text, with a ref for each control.", browser.snapshot),
    }
    if sees_images:
        actions["screenshot"] = action("Look at the screen.", announce_picture)
        clicking = "Click a point of the screenshot, in pixels."
        actions["click_at"] = action(clicking, browser.click_at, x="number", y="number")
    return actions


async def _act(browser: Browser, blobs: Blobs, name: str, action: _Action, arguments: Json) -> Result:
    try:
        values = [_KINDS[kind].validate_python(arguments.get(key)) for key, kind in action.kinds.items()]
    except ValidationError:
        wanted = ", ".join(f"{key} ({kind})" for key, kind in action.kinds.items())
        raise BadCallError(f"{name} takes a JSON object with: {wanted}.") from None

    words = [name]
    for key in action.kinds:  # A ref would say nothing to a reader of the trace.
        words.append(browser.name_of(str(arguments[key])) if key == "ref" else repr(arguments[key]))
    described = " ".join(filter(None, words))[:ACTION_CHARACTERS]

    try:
        text = await action.act(*values)
    except InputError as error:
        text = str(error)
    except Error as error:
        # A page can refuse an action, as with a covered button. If Chromium has failed, so does the screenshot.
        text = f"That did not work. {error.message.splitlines()[0][:300]}"

    screenshot = await browser.screenshot()
    digest = await to_thread.run_sync(put_bytes, blobs, screenshot)
    screen = Screen(action=described, url=browser.url, picture=Picture(digest=digest, media_type="image/png"))
    return Result(text, data_url(screenshot, "image/png") if name == "screenshot" else "", screen)
