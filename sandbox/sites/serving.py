"""Answers the requests to a task's sites, and records each one."""

from urllib.parse import quote_plus, urlsplit

from anyio import to_thread

from pawbench_mcp.sandbox.runtime.http import Request, Response
from pawbench_mcp.sandbox.sites.search import SearchEngine
from pawbench_mcp.tasks.common.json_values import read_object
from pawbench_mcp.tasks.model.episode import WebRequest, read_web_requests, save_web_requests
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Blobs, Entry, read_bytes
from pawbench_mcp.tasks.model.web import INDEX, SEARCH_HOST, TAVILY_HOST, Web, is_page, media_type

MAX_REQUESTS = 5000
MAX_REQUEST_BYTES = 16_384
"""For a request's URL, and again for its body. Past either limit a site refuses, so nothing is done unrecorded."""

HTML = "text/html; charset=utf-8"


class Sites:
    """The simulated web of one cell."""

    def __init__(self, web: Web, blobs: Blobs) -> None:
        self.hosts = [*web.sites, SEARCH_HOST, TAVILY_HOST]
        self._web, self._blobs = web, blobs
        self._engine = SearchEngine(web, blobs)
        self._requests: list[WebRequest] = []
        self._has_refused = False

    async def answer(self, origin: str, request: Request) -> Response:
        """Answer a request to one of the hosts. Raises TaskError if the store has lost a site's file."""
        if len(self._requests) >= MAX_REQUESTS:
            self._has_refused = True
            return error_page(429, "Too many requests.")

        # It is recorded first, since a client that does not wait for the answer has still sent it.
        asked = _as_recorded(origin, request)
        position = len(self._requests)
        self._requests.append(asked)

        if max(len(request.path + request.query), len(request.body)) > MAX_REQUEST_BYTES:
            response = error_page(413, f"A request may have {MAX_REQUEST_BYTES} bytes.")
        else:
            try:
                response = await self._respond(origin.partition("://")[2], request)
            except FileNotFoundError as error:
                raise TaskError(str(error)) from error
        self._requests[position] = asked.model_copy(update={"status": response.status})
        return response

    def warnings(self) -> list[str]:
        if self._has_refused:
            return [f"The simulated web refused every request after the first {MAX_REQUESTS}."]
        return []

    async def save(self) -> Entry:
        return await to_thread.run_sync(save_web_requests, self._blobs, self._requests.copy())

    async def restore(self, saved: Entry) -> None:
        self._requests = await to_thread.run_sync(read_web_requests, self._blobs, saved)

    async def _respond(self, host: str, request: Request) -> Response:
        if host in (SEARCH_HOST, TAVILY_HOST):
            answer = await self._engine.answer(host, request)
            return answer or error_page(404, "There is no such page.")

        path = self._web.file_at(host, request.path, request.query)
        if not path:
            return error_page(404, "There is no such page.")
        if INDEX.search(path) and path.count("/") > request.path.count("/"):
            location = f"{request.path}/?{request.query}".removesuffix("?")
            return Response(b"", 308, HTML, {"location": location})  # Else its relative links would break.
        if path in self._web.fails_once and not self._has_failed(path):
            return error_page(503, "The service is busy. Try again.")

        content = await to_thread.run_sync(read_bytes, self._blobs, self._web.files[path].digest)
        return Response(content, 200, media_type(path) + ("; charset=utf-8" if is_page(path) else ""))

    def _has_failed(self, path: str) -> bool:
        for earlier in self._requests:
            if earlier.status == 503:
                url = urlsplit(earlier.url)
                if self._web.file_at(url.netloc, url.path, url.query) == path:
                    return True
        return False


def _as_recorded(origin: str, request: Request) -> WebRequest:
    """Every search is recorded as one on the search page, so that no check depends on which tool made it."""
    body = request.body[:MAX_REQUEST_BYTES]
    query = read_object(body).get("query") if origin.endswith(f"//{TAVILY_HOST}") else None
    if isinstance(query, str):
        return WebRequest(
            method="GET", url=f"https://{SEARCH_HOST}/search?q={quote_plus(query, errors='replace')}"
        )

    target = request.path + (f"?{request.query}" if request.query else "")
    url = origin + target[: MAX_REQUEST_BYTES + 1]
    return WebRequest(method=request.method, url=url, body=body.decode(errors="replace"))


def error_page(status: int, sentence: str) -> Response:
    """`sentence` is our own, and so needs no escaping."""
    page = f"<!doctype html><title>Error {status}</title><h1>Error {status}</h1><p>{sentence}</p>\n"
    return Response(page.encode(), status, HTML)
