"""Start a Chromium that can reach only the apps.

It is offline and can resolve no name or address. Each request is paused before it would reach the network, and
answered from this process, so no port is opened either.
"""

import base64
import os
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
from playwright.async_api import Error, Page, async_playwright

from pawbench_mcp.sandbox.runtime.http import Handler, Request
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.failure import SandboxError

ORIGIN = "http://apps.test"
CLOSE_SECONDS = 20

_SWITCHES = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic", "--disable-gpu"]

# The worker's other variables include the providers' keys.
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")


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
        reply: Json = {"requestId": paused["requestId"]}
        if paused["request"]["url"].startswith(f"{ORIGIN}/") and paused["resourceType"] == "Document":
            method = "Fetch.fulfillRequest"
            reply |= await _fulfilment(paused["request"], handler)
        else:
            method = "Fetch.failRequest"
            reply["errorReason"] = "BlockedByClient"
        with suppress(Error):  # The page has moved on, or has closed.
            await session.send(method, reply)

    session.on("Fetch.requestPaused", answer)
    await session.send("Fetch.enable")


async def _fulfilment(asked: Json, handler: Handler) -> Json:
    url = urlsplit(str(asked["url"]))
    body = b"".join(base64.b64decode(part.get("bytes", "")) for part in asked.get("postDataEntries", []))
    response = await handler(Request(asked["method"], url.path, url.query, {}, body))
    assert isinstance(response.body, bytes)

    headers = {"content-type": response.content_type, **response.headers}
    return {
        "responseCode": response.status,
        "responseHeaders": [{"name": name, "value": value} for name, value in headers.items()],
        "body": base64.b64encode(response.body).decode(),
    }
