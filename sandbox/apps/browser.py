"""The browser in which an agent uses the apps: its actions, the outline of a page, and the Chromium behind it.

Chromium is offline and can resolve no name or address. Each request is paused before it would reach the network,
and answered from this process, so no port is opened either.
"""

import base64
import logging
import os
import re
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import anyio
from playwright.async_api import Error, Locator, Page, async_playwright

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.apps.web.site import Site
from pawbench_mcp.sandbox.runtime.http import Handler, Request, Response
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.failure import SandboxError

ORIGIN = "http://apps.test"
ACTION_SECONDS = 30
CLOSE_SECONDS = 20
MAX_WAIT_SECONDS = 10
SNAPSHOT_CHARACTERS = 60_000
KEYS = (
    "Enter",
    "Tab",
    "Shift+Tab",
    "Space",
    "Backspace",
    "Escape",
    "Home",
    "End",
    "ArrowUp",
    "ArrowDown",
    "ArrowLeft",
    "ArrowRight",
)
CONTROLS = ("link", "button", "textbox", "searchbox", "checkbox")

_SWITCHES = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic", "--disable-gpu"]

# The worker's other variables include the providers' keys.
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")

_FORMATS = {"date": ("%Y-%m-%d", "2026-01-31"), "time": ("%H:%M", "14:30, on the 24-hour clock")}
_FOCUSED = "input:focus, textarea:focus"

# A name is a JSON string, so that a mail's subject cannot pass for the marks that follow it.
_NODE = re.compile(
    r"""(?P<indent> *)- (?P<quote>'?)(?P<role>[\w/]+)(?P<name> "(?:[^"\\]|\\.)*")?"""
    r"(?P<marks>(?: \[[^\]]*\])*)(?P=quote)(?::(?P<text>.*))?"
)
_REFERENCE = re.compile(r" \[ref=(\w+)\]")
_NOISE = re.compile(r" \[(ref=\w+|cursor=pointer|active|level=\d)\]")
_NAMED_BY_CONTENT = ("link", "button", "img")
_WRAPPERS = ("generic", "listitem", "paragraph", "text")

logger = logging.getLogger(__name__)


class Browser:
    """The agent's browser actions. Each returns the text for the agent, which includes any newly loaded page.

    An action that cannot be carried out raises InputError and does nothing.
    """

    def __init__(self, page: Page, resolution: tuple[int, int]) -> None:
        self._page, self._resolution = page, resolution
        self._outline = _Outline()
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
        self._outline.forget_references()


@asynccontextmanager
async def open_browser(
    program: str, apps: RunningApps, resolution: tuple[int, int]
) -> AsyncGenerator[Browser]:
    """Open a browser on the apps' pages.

    A Playwright error becomes a SandboxError. It is not the agent's fault, since its actions are validated first.
    """
    logger.info("Starting Chromium")
    site = Site()

    async def serve(request: Request) -> Response:
        return await apps.use(partial(site.respond, request))

    async with open_page(program, serve, resolution) as (page, version):
        apps.browser = f"Chromium {version}, {resolution[0]}x{resolution[1]}"
        try:
            yield Browser(page, resolution)
        except Error as error:
            raise SandboxError(f"The browser failed: {error.message[:500]}") from error


@asynccontextmanager
async def open_page(
    program: str, handler: Handler, resolution: tuple[int, int]
) -> AsyncGenerator[tuple[Page, str]]:
    """Yield a blank page whose requests to ORIGIN go to `handler`, and Chromium's version. Raises SandboxError."""
    closing = AsyncExitStack()
    opened = None
    try:
        with anyio.CancelScope(shield=True):  # A start that was cut off half way could not be closed.
            opened = await _start(closing, program, handler, resolution)
        assert opened
        yield opened
    finally:
        with anyio.move_on_after(CLOSE_SECONDS, shield=True), suppress(Error):
            await closing.aclose()


async def _start(
    closing: AsyncExitStack, program: str, handler: Handler, resolution: tuple[int, int]
) -> tuple[Page, str]:
    try:
        playwright = await closing.enter_async_context(async_playwright())
        chromium = await playwright.chromium.launch(
            executable_path=program,
            args=_SWITCHES,
            env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        )
        closing.push_async_callback(chromium.close)

        context = await chromium.new_context(
            viewport={"width": resolution[0], "height": resolution[1]},
            locale="en-US",
            offline=True,
            accept_downloads=False,
        )
        page = await context.new_page()
        await _answer_requests(await context.new_cdp_session(page), handler)
    except Error as error:
        raise SandboxError(f"Chromium did not start: {error.message[:1000]}") from error
    return page, chromium.version


async def _answer_requests(session: Any, handler: Handler) -> None:
    """Intercept requests through DevTools, since Playwright's routes miss the request that follows a redirect."""

    async def answer(paused: Json) -> None:
        asked: Json = paused["request"]
        reply: Json = {"requestId": paused["requestId"]}
        if asked["url"].startswith(f"{ORIGIN}/") and paused["resourceType"] == "Document":
            url = urlsplit(str(asked["url"]))
            parts = [base64.b64decode(part.get("bytes", "")) for part in asked.get("postDataEntries", [])]
            response = await handler(Request(asked["method"], url.path, url.query, {}, b"".join(parts)))
            headers = {"content-type": response.content_type, **response.headers}
            method = "Fetch.fulfillRequest"
            reply["responseCode"] = response.status
            reply["responseHeaders"] = [{"name": name, "value": value} for name, value in headers.items()]
            reply["body"] = base64.b64encode(response.body).decode()
        else:
            method = "Fetch.failRequest"
            reply["errorReason"] = "BlockedByClient"
        with suppress(Error):  # The page has moved on, or has closed.
            await session.send(method, reply)

    session.on("Fetch.requestPaused", answer)
    await session.send("Fetch.enable")


def _in_format(kind: str, text: str) -> str:
    """Validate and normalise a date or a time. Chromium would silently empty the field for an invalid one."""
    pattern, example = _FORMATS[kind]
    try:
        return datetime.strptime(text.strip(), pattern).strftime(pattern)
    except ValueError:
        raise InputError(f"This field does not take {text[:40]!r}. Type a {kind} as {example}.") from None


class _Ancestor(NamedTuple):
    depth: int
    is_shown: bool
    is_named_by_content: bool


class _Outline:
    """Turns Playwright's accessibility tree into a short outline of the page, for an agent to read.

    Each control has a reference that is never reused. Playwright's own references restart on each page, so a stale
    one could point at a different element.
    """

    def __init__(self) -> None:
        self._references: dict[str, str] = {}
        self.names: dict[str, str] = {}
        """The role and name of every element that has had a reference."""

    def forget_references(self) -> None:
        """Note that another page has been loaded, which makes every reference stale."""
        self._references = {}

    def selector(self, reference: str) -> str:
        """Return Playwright's selector for a reference. Raises InputError if it is unknown or stale."""
        wanted = reference.strip(" []").removeprefix("ref=")
        for playwright_reference, our_reference in self._references.items():
            if our_reference == wanted:
                return f"aria-ref={playwright_reference}"
        raise InputError(
            f"There is no element {wanted[:40]!r} on this page. A ref is stale once the page has changed. "
            "Take a snapshot, and use a ref from it."
        )

    def write(self, tree: str) -> str:
        lines: list[str] = []
        ancestors: list[_Ancestor] = []

        for node in filter(None, map(_NODE.fullmatch, tree.split("\n"))):
            depth = len(node["indent"])
            ancestors = [ancestor for ancestor in ancestors if ancestor.depth < depth]
            is_covered = any(ancestor.is_named_by_content for ancestor in ancestors)
            line = "" if is_covered or node["role"].startswith("/") else self._line(node)
            if line:
                lines.append("  " * sum(ancestor.is_shown for ancestor in ancestors) + line)

            covers = bool(node["name"]) and node["role"] in _NAMED_BY_CONTENT
            ancestors.append(_Ancestor(depth, bool(line), covers))
        return "\n".join(lines)

    def _line(self, node: re.Match[str]) -> str:
        role, name, text = node["role"], node["name"] or "", (node["text"] or "").strip()
        if role in _WRAPPERS and not name:
            return text

        marks = _NOISE.sub("", node["marks"])
        if node["quote"]:  # YAML doubles a quote inside a quoted string.
            name = name.replace("''", "'")
        found = _REFERENCE.search(node["marks"])
        if found and role in CONTROLS:
            reference = self._references.setdefault(found[1], f"e{len(self.names) + 1}")
            self.names[reference] = role + name
            marks += f" [ref={reference}]"

        line = f"{role}{name}{marks}"
        name_repeats_text = bool(name) and role in _NAMED_BY_CONTENT
        if text and not name_repeats_text:
            line += f": {text}"
        return line
