"""The browser of the variant `+browser`. It runs in the worker, and reaches a task's apps and sites.

This module finds Playwright and a Chromium for it to drive. Only the package's other modules import Playwright.
"""

import importlib
import importlib.util
import shutil
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.tasks.common.errors import InputError

PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


async def find_chromium() -> str:
    """Return the path of the system's Chromium, or else of Playwright's. Raises InputError, with the fix."""
    if not importlib.util.find_spec("playwright"):
        raise InputError(
            "The browser needs Playwright. In this project's folder, run: pip install '.[browser]'"
        )
    for name in PROGRAMS:
        if program := shutil.which(name):
            return program

    library = await to_thread.run_sync(importlib.import_module, "playwright.async_api")
    async with library.async_playwright() as playwright:
        downloaded: str = playwright.chromium.executable_path
    if Path(downloaded).exists():
        return downloaded
    raise InputError(
        "The browser needs Chromium or Chrome, and there is none on PATH. "
        "Install one (apt install chromium), or run: playwright install chromium"
    )
