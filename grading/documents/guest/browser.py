"""Render an HTML page or an SVG drawing in Chromium, with its scripts, and read the text that it shows."""
# pyright: basic, reportMissingImports=false

from __future__ import annotations

import html
import shutil
from pathlib import Path
from typing import Any

from playwright.sync_api import TimeoutError as PageTimeoutError
from playwright.sync_api import sync_playwright

from .preview import MAX_PAGES, PAGE_PIXELS, CannotConvertError, Preview

WINDOW = {"width": 1280, "height": 800}
MAX_SIDE_PIXELS = 4000
LOAD_SECONDS = 20
SETTLE_SECONDS = 1.5
MAX_REPORTED = 5


def read(job: dict[str, Any], preview: Preview) -> None:
    with sync_playwright() as playwright:
        page = open_page(playwright, job)
        failed_urls: list[str] = []
        script_errors: list[str] = []
        page.on("requestfailed", lambda request: failed_urls.append(request.url[:200]))
        page.on("pageerror", lambda error: script_errors.append(error.message[:200]))

        try:
            page.goto(Path(job["path"]).as_uri())
            page.wait_for_timeout(SETTLE_SECONDS * 1000)
            if job["path"].lower().endswith(".svg"):
                capture_drawing(page, preview)
            else:
                capture_page(page, preview)
        except PageTimeoutError as error:
            raise CannotConvertError(f"the browser did not finish drawing it in {LOAD_SECONDS} s") from error

    preview.notes.insert(0, f"Rendered in Chromium with no network, {SETTLE_SECONDS} s after loading.")
    for url in first_distinct(failed_urls):
        if url.startswith("file:"):
            preview.notes.append(f"It refers to a file that could not be loaded: {url}")
        else:
            preview.missing_urls.append(url)
            preview.notes.append(f"cut: it could not load {url}, so the rendering may lack something.")
    for message in first_distinct(script_errors):
        preview.notes.append(f"A script failed: {message}")


def open_page(playwright: Any, job: dict[str, Any]) -> Any:
    program = next(filter(None, map(shutil.which, job["browsers"])), None)
    if not program:
        raise CannotConvertError(
            "there is no browser to render it",
            "With Docker, give the task `runtime: full`. With other sandboxes, install Chromium on this machine.",
        )

    add_fonts(job["fonts"])
    browser = playwright.chromium.launch(executable_path=program, args=["--allow-file-access-from-files"])
    page = browser.new_page(viewport=WINDOW, offline=True)
    page.set_default_timeout(LOAD_SECONDS * 1000)
    return page


def add_fonts(folders: list[str]) -> None:
    """Let Chromium use the toolkits' fonts, for symbols and Chinese, as well as the system's."""
    settings = Path.home() / ".config/fontconfig/fonts.conf"
    settings.parent.mkdir(parents=True, exist_ok=True)
    entries = "".join(f"<dir>{html.escape(folder)}</dir>" for folder in folders)
    settings.write_text(f"<fontconfig>{entries}</fontconfig>")


def capture_drawing(page: Any, preview: Preview) -> None:
    """Fit the window to the drawing. A full-page screenshot needs an HTML body, which an SVG file lacks."""
    box = page.locator(":root").bounding_box() or WINDOW
    size = {side: min(max(round(box[side]), 200), MAX_SIDE_PIXELS) for side in ("width", "height")}
    if max(box["width"], box["height"]) > MAX_SIDE_PIXELS:
        preview.notes.append(f"cut: only the first {MAX_SIDE_PIXELS} pixels of each side were rendered.")
    page.set_viewport_size(size)
    preview.pages.append(page.screenshot())


def capture_page(page: Any, preview: Preview) -> None:
    """Take the page from the top down, in parts that a model can read without scaling."""
    root = page.locator(":root")
    preview.add_text([root.inner_text()], "the page's text")
    full_width, full_height = root.evaluate("root => [root.scrollWidth, root.scrollHeight]")
    width = min(max(full_width, WINDOW["width"]), MAX_SIDE_PIXELS)
    height = min(max(full_height, WINDOW["height"]), MAX_PAGES * PAGE_PIXELS)
    if full_width > width or full_height > height:
        preview.notes.append(
            f"cut: only {width}x{height} of {full_width}x{full_height} pixels were rendered."
        )

    for top in range(0, height, PAGE_PIXELS):
        part = {"x": 0, "y": top, "width": width, "height": min(PAGE_PIXELS, height - top)}
        preview.pages.append(page.screenshot(clip=part, full_page=True))


def first_distinct(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))[:MAX_REPORTED]
