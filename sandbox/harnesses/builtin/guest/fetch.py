"""Print the text of the web page at the URL given. It runs in the sandbox, so a closed task reaches nothing."""

from __future__ import annotations

import sys
import urllib.request
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

MAX_BYTES = 5_000_000


class PageText(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.pieces: list[str] = []
        self.is_code = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.is_code = tag in ("script", "style")
        link = dict(attrs).get("href") or ""
        if tag == "a" and link and not link.startswith("#"):
            with suppress(ValueError):
                self.pieces.append(f"<{urljoin(self.url, link)}>")

    def handle_endtag(self, tag: str) -> None:
        self.is_code = False

    def handle_data(self, data: str) -> None:
        if data.strip() and not self.is_code:
            self.pieces.append(data.strip())


def fetch(url: str) -> str:
    request = urllib.request.Request(url, headers={"User-Agent": "Mozilla/5.0 (compatible; pawbench-mcp)"})
    with urllib.request.urlopen(request, timeout=30) as response:
        text = response.read(MAX_BYTES).decode(
            response.headers.get_content_charset("utf-8"), errors="replace"
        )
        if response.headers.get_content_type() != "text/html":
            return text

    page = PageText(response.url)
    page.feed(text)
    return "\n".join(page.pieces)


if __name__ == "__main__":
    try:
        print(fetch(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(f"Could not fetch it: {error}")
