"""Starts Chromium, and answers its requests.

Chromium is offline and can resolve no name or address. Each request is paused before it would reach the network,
and answered from this process, so no port is opened either.
"""

import base64
import os
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
from playwright.async_api import Error, Page, async_playwright

from pawbench_mcp.sandbox.runtime.http import Answer, Request, Response
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.failure import SandboxError

CLOSE_SECONDS = 20

_SWITCHES = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-gpu",
    "--disable-site-isolation-trials",  # Else the requests of a frame from another site are not paused.
]

# The worker's other variables include the providers' keys.
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")

# This Chromium runs outside every sandbox, so a task's pages get no scripts, plug-ins, fonts or media.
_POLICY = "default-src 'none'; img-src * data:; style-src * 'unsafe-inline'; frame-src *"

_SHOWN_AS_IT_IS = ("text/html", "image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")


@asynccontextmanager
async def open_page(
    program: str, answer: Answer, resolution: tuple[int, int]
) -> AsyncGenerator[tuple[Page, str]]:
    """Yield a blank page whose requests go to `answer`, and Chromium's version. Raises SandboxError."""
    closing = AsyncExitStack()
    try:
        async with background() as requests:
            opened = None
            with anyio.CancelScope(shield=True):  # A start that was cut off half way could not be closed.
                opened = await _start(closing, program, resolution)
            assert opened
            page, version = opened
            session: Any = await page.context.new_cdp_session(page)

            def on_request(paused: Json) -> None:
                if not requests.cancel_scope.cancel_called:
                    requests.start_soon(_fulfil, session, paused, answer)

            # Through DevTools, since Playwright's routes miss the request that follows a redirect.
            session.on("Fetch.requestPaused", on_request)
            await session.send("Fetch.enable")
            yield page, version
    except Error as error:
        raise SandboxError(f"The browser failed: {error.message[:1000]}") from error
    finally:
        with anyio.move_on_after(CLOSE_SECONDS, shield=True), suppress(Error):
            await closing.aclose()


async def _start(closing: AsyncExitStack, program: str, resolution: tuple[int, int]) -> tuple[Page, str]:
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
    await context.add_init_script(path=Path(__file__).with_name("prepare_page.js"))
    page = await context.new_page()
    return page, chromium.version


async def _fulfil(session: Any, paused: Json, answer: Answer) -> None:
    asked: Json = paused["request"]
    url = urlsplit(str(asked["url"]))
    parts = [base64.b64decode(part.get("bytes", "")) for part in asked.get("postDataEntries", [])]
    request = Request(asked["method"], url.path, url.query, {}, b"".join(parts))
    response = await answer(f"{url.scheme}://{url.netloc}", request)
    if paused["resourceType"] == "Document":
        response = _as_page(response)

    headers = {"content-type": response.content_type, "content-security-policy": _POLICY}
    headers |= response.headers
    reply = {
        "requestId": paused["requestId"],
        "responseCode": response.status,
        "responseHeaders": [{"name": name, "value": value} for name, value in headers.items()],
        "body": base64.b64encode(response.body).decode(),
    }
    with suppress(Error):  # The page has moved on, or has closed.
        await session.send("Fetch.fulfillRequest", reply)


def _as_page(response: Response) -> Response:
    """Show a file that Chromium would download, since the agent could not reach a download."""
    media_type, _, charset = response.content_type.partition(";")
    if media_type in _SHOWN_AS_IT_IS or not response.body:
        return response
    if not charset:
        response = replace(
            response, body=f"This browser cannot show a file of the type {media_type}.".encode()
        )
    return replace(response, content_type="text/plain; charset=utf-8")
