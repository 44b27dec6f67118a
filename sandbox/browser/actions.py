"""What an agent can do in the browser, and the outline in which it reads a page."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import anyio
from playwright.async_api import Frame, Locator, Page

from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.text import shorten

ACTION_SECONDS = 30
SNAPSHOT_SECONDS = 180
MAX_WAIT_SECONDS = 10
PART_CHARACTERS = 30_000
"""A longer outline is read in parts, since harnesses cut a tool's result at about 40,000."""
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
CONTROLS = ("link", "button", "textbox", "searchbox", "spinbutton", "checkbox", "radio", "combobox")

_FORMATS = {"date": ("%Y-%m-%d", "2026-01-31"), "time": ("%H:%M", "14:30, on the 24-hour clock")}
_TEXT_FIELDS = ("text", "search", "textarea", "email", "tel", "url", "password", "number")
_FOCUSED = "input:focus, textarea:focus, select:focus"

# A name is a JSON string, so that a mail's subject cannot pass for the marks that follow it.
_NODE = re.compile(
    r"""(?P<indent> *)- (?P<quote>'?)(?P<role>[\w/]+)(?P<name> "(?:[^"\\]|\\.)*")?"""
    r"(?P<marks>(?: \[[^\]]*\])*)(?P=quote)(?::(?P<text>.*))?"
)
_REFERENCE = re.compile(r" \[ref=(\w+)\]")
_NOISE = re.compile(r" \[(ref=\w+|cursor=pointer|active|level=\d)\]")
_NAMED_BY_CONTENT = ("link", "button", "img")
_WRAPPERS = ("generic", "listitem", "paragraph", "text")


class Browser:
    """The agent's browser actions. Each returns the text for the agent, which includes any newly loaded page.

    An action that cannot be carried out raises InputError and does nothing.
    """

    def __init__(self, page: Page, resolution: tuple[int, int], hosts: Collection[str], refusal: str) -> None:
        """`refusal` is what the agent is told of an address that is on none of the hosts."""
        self._page, self._resolution = page, resolution
        self._hosts, self._refusal = hosts, refusal
        self._next_part = 0
        self._outline = _Outline()
        self._is_new_page = False
        page.on("framenavigated", self._on_navigation)
        page.set_default_timeout(ACTION_SECONDS * 1000)

    @property
    def url(self) -> str:
        return self._page.url

    def name_of(self, reference: str) -> str:
        return self._outline.names.get(reference, reference)

    async def navigate(self, url: str) -> str:
        """An address without a scheme is a site's name, or a path on the open site."""
        address = url.strip()
        if re.split("[/?]", address)[0].lower() in self._hosts:
            address = f"https://{address}"
        try:
            parts = urlsplit(urljoin(self.url, address))
        except ValueError:
            raise InputError(self._refusal) from None
        if parts.scheme not in ("http", "https") or parts.netloc.lower() not in self._hosts:
            raise InputError(self._refusal)

        await self._page.goto(parts.geturl())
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
        if kind == "select-one":
            return await _choose_option(field, text)
        if kind not in (*_TEXT_FIELDS, *_FORMATS):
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
        """Return the page's outline. If that is long, each call returns its next part."""
        tree = await self._page.aria_snapshot(mode="ai", timeout=SNAPSHOT_SECONDS * 1000)
        parts = _in_parts(self._outline.write(tree))
        self._is_new_page = False
        number = self._next_part % len(parts) + 1
        self._next_part = number

        outline = parts[number - 1]
        if len(parts) > 1:
            following = "the next" if number < len(parts) else "the first"
            outline += f"\n\n[This is part {number} of {len(parts)}. Take a snapshot to read {following}.]"
        return f"URL: {self.url}\nTitle: {await self._page.title()}\n\n{outline}"

    async def screenshot(self) -> bytes:
        return await self._page.screenshot(type="png")

    async def _element(self, reference: str) -> Locator:
        element = self._page.locator(self._outline.selector(reference))
        if not await element.is_visible():
            raise InputError(f"{reference} is no longer shown. Take a snapshot, and use a ref from it.")
        if not await element.is_enabled():
            raise InputError(f"{reference} is disabled.")
        return element

    async def _outcome(self, if_unchanged: str) -> str:
        await self._page.wait_for_load_state()
        return await self.snapshot() if self._is_new_page else if_unchanged

    def _on_navigation(self, _frame: Frame) -> None:
        self._is_new_page = True
        self._next_part = 0
        self._outline.forget_references()


async def _choose_option(field: Locator, text: str) -> str:
    labels: list[str] = await field.evaluate(
        "list => [...list.options].filter(option => !option.disabled).map(option => option.label)"
    )
    for label in labels:
        if label.casefold() == text.strip().casefold():
            await field.select_option(label=label)
            return f"The field now holds: {label}"
    raise unknown("option", text, labels)


def _in_parts(outline: str) -> list[str]:
    """Split an outline between lines. Only a line that is longer than a part is split itself."""
    parts = [""]
    for line in outline.splitlines(keepends=True):
        for start in range(0, len(line), PART_CHARACTERS):
            piece = line[start : start + PART_CHARACTERS]
            if len(parts[-1]) + len(piece) > PART_CHARACTERS:
                parts.append("")
            parts[-1] += piece
    return parts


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
