"""Makes a remote MCP server look like one on standard streams. It runs in the sandbox, so it has the agent's network.

The arguments are the transport (streamable-http or sse), the URL, and the headers as a JSON object.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from typing import Any, Iterable, Iterator
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

INTERNAL_ERROR = -32603
LOOPBACK = ("localhost", "127.0.0.1", "::1")
FAILURES = (OSError, HTTPException, ValueError)

printing = threading.Lock()


def emit(message: object) -> None:
    with printing:
        print(json.dumps(message), flush=True)


def events(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Yield the name and the data of each server-sent event that has any data."""
    name = "message"
    data: list[str] = []
    for line in lines:
        text = line.decode(errors="replace").rstrip("\r\n")
        field, _, value = text.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.strip())
        elif not text:
            if any(data):
                yield name, "\n".join(data)
            name, data = "message", []


class SameHostRedirects(urllib.request.HTTPRedirectHandler):
    """Repeats a request at its new address, such as /mcp/ for /mcp. The headers are never sent to another host."""

    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Any:
        if urlsplit(newurl).hostname != urlsplit(str(req.full_url)).hostname:
            return None
        return urllib.request.Request(newurl, req.data, req.headers, method=req.get_method())

    http_error_308 = urllib.request.HTTPRedirectHandler.http_error_302


class Remote:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self.url = url
        self.headers = headers
        proxies = urllib.request.ProxyHandler({} if urlsplit(url).hostname in LOOPBACK else None)
        self.opener = urllib.request.build_opener(proxies, SameHostRedirects)

    def request(self, method: str, url: str, message: object = None) -> Any:
        headers = {"Accept": "application/json, text/event-stream", "User-Agent": "pawbench-mcp"}
        body = None
        if message is not None:
            headers["Content-Type"] = "application/json"
            body = json.dumps(message).encode()
        request = urllib.request.Request(url, body, {**headers, **self.headers}, method=method)
        return self.opener.open(request)

    def send(self, message: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class StreamableHttp(Remote):
    """Each message is a POST. A request is answered in its response, as JSON or as a stream of events."""

    def send(self, message: dict[str, Any]) -> None:
        with self.request("POST", self.url, message) as response:
            if session := response.headers.get("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = session
            if is_request(message):
                self.pass_on_replies(response, message)

    def pass_on_replies(self, response: Any, request: dict[str, Any]) -> None:
        if response.headers.get_content_type() == "text/event-stream":
            replies = (json.loads(data) for _, data in events(response))
        else:
            replies = [json.load(response)]

        for reply in replies:
            is_answer = "method" not in reply and reply.get("id") == request["id"]
            if is_answer and request["method"] == "initialize" and "result" in reply:
                self.headers["MCP-Protocol-Version"] = reply["result"].get("protocolVersion", "")
            emit(reply)
            if is_answer:
                return
        raise ValueError("the response ended without an answer")

    def close(self) -> None:
        if "Mcp-Session-Id" in self.headers:
            with suppress(*FAILURES):
                self.request("DELETE", self.url).close()


class Sse(Remote):
    """One stream of events carries all that the server says. Its first event says where to POST messages."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        super().__init__(url, headers)
        self.events = events(self.request("GET", url))
        address = next((data for name, data in self.events if name == "endpoint"), "")
        self.endpoint = urljoin(url, address)
        if not address or urlsplit(self.endpoint).hostname != urlsplit(url).hostname:
            raise ValueError("it named no address on its own host to send messages to")
        threading.Thread(target=self.pass_on_events, daemon=True).start()

    def pass_on_events(self) -> None:
        with suppress(*FAILURES):
            for name, data in self.events:
                if name == "message":
                    emit(json.loads(data))
        print("The server closed its stream of events.", file=sys.stderr, flush=True)
        os._exit(1)  # The client would otherwise wait for answers that cannot come.

    def send(self, message: dict[str, Any]) -> None:
        self.request("POST", self.endpoint, message).close()


def is_request(message: dict[str, Any]) -> bool:
    return "method" in message and "id" in message


def describe(url: str, error: Exception) -> str:
    """Name only the host, since the rest of a URL may hold a secret."""
    detail = error.read(300).decode(errors="replace") if isinstance(error, HTTPError) else ""
    return f"The request to {urlsplit(url).netloc.rpartition('@')[2]} failed: {error} {detail}".strip()


def forward(remote: Remote, message: dict[str, Any]) -> None:
    try:
        remote.send(message)
    except FAILURES as error:
        reason = describe(remote.url, error)
        if is_request(message):
            emit(
                {"jsonrpc": "2.0", "id": message["id"], "error": {"code": INTERNAL_ERROR, "message": reason}}
            )
        else:
            print(reason, file=sys.stderr, flush=True)


def main(transport: str, url: str, headers: str) -> None:
    try:
        remote = (Sse if transport == "sse" else StreamableHttp)(url, json.loads(headers))
    except FAILURES as error:
        sys.exit(describe(url, error))

    for line in sys.stdin.buffer:
        if not line.strip():
            continue
        message = json.loads(line)
        if is_request(message):  # Its answer may take long, or wait for a later message from the client.
            threading.Thread(target=forward, args=(remote, message), daemon=True).start()
        else:
            forward(remote, message)
    remote.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
