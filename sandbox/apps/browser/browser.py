"""What an agent can do in the browser. An action that cannot be carried out raises InputError and does nothing."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from urllib.parse import urljoin

import anyio
from playwright.async_api import Error, Locator, Page

from pawbench_mcp.sandbox.apps.browser.chromium import ORIGIN, open_page
from pawbench_mcp.sandbox.apps.browser.outline import Outline
from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.runtime.http import Request, Response
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.failure import SandboxError

ACTION_SECONDS = 30
MAX_WAIT_SECONDS = 10
SNAPSHOT_CHARACTERS = 60_000
KEYS = (
    *("Enter", "Tab", "Shift+Tab", "Space", "Backspace", "Escape", "Home", "End"),
    *("ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"),
)

_FORMATS = {"date": ("%Y-%m-%d", "2026-01-31"), "time": ("%H:%M", "14:30, on the 24-hour clock")}
_FOCUSED = "input:focus, textarea:focus"


class Browser:
    """The agent's browser actions. Each returns the text for the agent, which includes any newly loaded page."""

    def __init__(self, page: Page, resolution: tuple[int, int]) -> None:
        self._page, self._resolution = page, resolution
        self._outline = Outline()
        self._is_new_page = False
        page.on("framenavigated", lambda _: self._on_navigation())
        page.set_default_timeout(ACTION_SECONDS * 1000)

    @property
    def url(self) -> str:
        return self._page.url

    def name_of(self, reference: str) -> str:
        return self._outline.names.get(reference, reference)

    async def navigate(self, url: str) -> str:
        try:
            address = urljoin(f"{ORIGIN}/", url.strip())
        except ValueError:
            address = ""
        if not f"{address}/".startswith(f"{ORIGIN}/"):
            raise InputError(
                f"This browser reaches only {ORIGIN}/mail and {ORIGIN}/calendar. Open one of those."
            )

        await self._page.goto(address)
        return await self.snapshot()

    async def click(self, reference: str) -> str:
        element = await self._element(reference)
        await element.click()
        return await self._outcome("Clicked.")

    async def click_at(self, x: float, y: float) -> str:
        width, height = self._resolution
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f"That is off the screen. x runs from 0 to {width - 1}, and y to {height - 1}.")

        # A locator's click, unlike the mouse's, waits for the page that it leads to.
        scrolled = await self._page.evaluate("scrollY")
        await self._page.locator("html").click(position={"x": x, "y": y + scrolled}, force=True)
        return await self._outcome("Clicked.")

    async def type(self, reference: str, text: str) -> str:
        """Replace the text in a field. Without a reference, it is the field that has the focus."""
        field = await self._element(reference) if reference else self._page.locator(_FOCUSED)
        kind = await field.evaluate("element => element.type") if await field.count() else ""
        if kind not in ("text", "search", "textarea", *_FORMATS):
            raise InputError("That is not a field to type in. Give the ref of a textbox or a searchbox.")

        if kind in _FORMATS:
            text = _in_format(kind, text)
        await field.fill(text)
        return f"The field now holds: {shorten(await field.input_value(), 500)}"

    async def press(self, key: str) -> str:
        if key not in KEYS:
            raise unknown("key", key, KEYS)
        target = self._page.locator(":focus")
        if not await target.count():
            target = self._page.locator("body")
        await target.press(key)
        return await self._outcome(f"Pressed {key}.")

    async def scroll(self, pixels: float) -> str:
        await self._page.evaluate("pixels => scrollBy(0, pixels)", pixels)
        top, height = await self._page.evaluate("[scrollY, document.documentElement.scrollHeight]")
        return f"The screen shows {top:.0f} to {top + self._resolution[1]:.0f} of the page's {height} pixels."

    async def wait(self, seconds: float) -> str:
        if not 0 <= seconds <= MAX_WAIT_SECONDS:
            raise InputError(f"Wait from 0 to {MAX_WAIT_SECONDS} seconds.")
        await anyio.sleep(seconds)
        return await self._outcome("The page has not changed.")

    async def snapshot(self) -> str:
        tree = await self._page.aria_snapshot(mode="ai")
        self._is_new_page = False
        outline = shorten(self._outline.write(tree), SNAPSHOT_CHARACTERS)
        return f"URL: {self.url}\nTitle: {await self._page.title()}\n\n{outline}"

    async def screenshot(self) -> bytes:
        return await self._page.screenshot(type="png")

    async def _element(self, reference: str) -> Locator:
        element = self._page.locator(self._outline.selector(reference))
        if not await element.is_visible():
            raise InputError(f"{reference} is no longer shown. Take a snapshot, and use a ref from it.")
        return element

    async def _outcome(self, if_unchanged: str) -> str:
        await self._page.wait_for_load_state()
        return await self.snapshot() if self._is_new_page else if_unchanged

    def _on_navigation(self) -> None:
        self._is_new_page = True
        self._outline.turn_page()


def _in_format(kind: str, text: str) -> str:
    """Validate and normalise a date or a time. Chromium would silently empty the field for an invalid one."""
    pattern, example = _FORMATS[kind]
    try:
        return datetime.strptime(text.strip(), pattern).strftime(pattern)
    except ValueError:
        raise InputError(f"This field does not take {text[:40]!r}. Type a {kind} as {example}.") from None


@asynccontextmanager
async def open_browser(
    program: str, apps: RunningApps, resolution: tuple[int, int]
) -> AsyncGenerator[Browser]:
    """Open a browser on the apps' pages.

    A Playwright error becomes a SandboxError. It is not the agent's fault, since its actions are validated first.
    """
    site = Site()

    async def serve(request: Request) -> Response:
        return await apps.use(partial(site.respond, request))

    async with open_page(program, serve, resolution) as (page, version):
        apps.browser = f"Chromium {version}, {resolution[0]}x{resolution[1]}"
        try:
            yield Browser(page, resolution)
        except Error as error:
            raise SandboxError(f"The browser failed: {error.message[:500]}") from error
