"""A search engine over a task's sites, with SQLite's FTS5. It is a page, Tavily's protocol and a tool."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qs, quote

from anyio import to_thread

from pawbench_mcp.sandbox.runtime.http import Answer, Request, Response, json_response
from pawbench_mcp.sandbox.runtime.toolset import BadCallError, Result, Toolset, object_schema
from pawbench_mcp.tasks.common.json_values import Json, read_object, well_formed
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.web import INDEX, TAVILY_HOST, Web, is_page, media_type

USUAL_RESULTS = 5
MAX_RESULTS = 20
MAX_TERMS = 64
SNIPPET_WORDS = 40

# FTS5 splits words at spaces, which Chinese, Japanese, Korean and Thai lack. So each character is made a word.
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\u0e01-\u0e4e]"
_GAP = "\N{ZERO WIDTH SPACE}"
_SITE = re.compile(r"(?<!\S)site:(\S+)", re.IGNORECASE)
_TERM = re.compile(r'"[^"]+"|\w+(?:[-./]\w+)*')
_INLINE = ("a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u")

SEARCH_SERVER = "websearch"
SEARCH_TOOL: Json = {
    "name": "web_search",
    "description": "Search the web. Gives the title, the URL and an excerpt of each page that is found.",
    "inputSchema": object_schema({"query": {"type": "string"}}, ["query"]),
}


@dataclass(frozen=True)
class Hit:
    """Its fields have the names that Tavily gives them."""

    title: str
    url: str
    content: str
    score: float


class SearchEngine:
    def __init__(self, web: Web, blobs: Blobs) -> None:
        self._web, self._blobs = web, blobs

    async def answer(self, host: str, request: Request) -> Response | None:
        """Answer a request to one of the engine's two hosts, or return None if there is no such page."""
        if host == TAVILY_HOST and (request.method, request.path) == ("POST", "/search"):
            asked = well_formed(read_object(request.body))
            query, most = asked.get("query"), asked.get("max_results") or USUAL_RESULTS
            if not (isinstance(query, str) and isinstance(most, int) and most > 0):
                return json_response({"detail": {"error": "Give a query, and a count as max_results."}}, 400)
            hits = await to_thread.run_sync(self.search, query, min(most, MAX_RESULTS))
            return json_response({"query": query, "results": list(map(asdict, hits))})

        if host != TAVILY_HOST and request.path in ("/", "/search"):
            query = parse_qs(request.query).get("q", [""])[0]
            return Response(await to_thread.run_sync(self._page, query), 200, "text/html; charset=utf-8")
        return None

    def search(self, query: str, most: int) -> list[Hit]:
        """Find the pages that have any of the query's words, the best first. Does blocking I/O.

        `site:HOST` keeps to that site, and words in quotes count only together. FTS5's own syntax has no effect.
        """
        sites = [re.sub(r"^https?://|/.*", "", site.lower()) for site in _SITE.findall(query)]
        terms = _terms(_SITE.sub("", query)) or _terms(" ".join(sites))  # A URL's words count too.
        if not terms:
            return []

        hits: list[Hit] = []
        with closing(sqlite3.connect(":memory:")) as index:
            index.deserialize(self._index)
            rows = index.execute(
                "SELECT title, url, snippet(pages, 2, '', '', '…', ?), bm25(pages, 4, 2, 1) AS cost "
                "FROM pages WHERE pages MATCH ? ORDER BY cost, url",
                (SNIPPET_WORDS, " OR ".join(terms)),
            )
            for title, url, snippet, cost in rows:
                if len(hits) < most and _is_on_one_of(url, sites):
                    score = round(cost / (cost - 1), 4)  # A better page has a more negative cost.
                    hits.append(Hit(title.replace(_GAP, ""), url, snippet.replace(_GAP, ""), score))
        return hits

    def _page(self, query: str) -> bytes:
        from jinja2 import Template  # It is slow to import.

        template = Template(Path(__file__).with_name("search.html").read_text("utf-8"), autoescape=True)
        return template.render(query=query, hits=self.search(query, 10)).encode()

    @cached_property
    def _index(self) -> bytes:
        """The database, as bytes, so that each search has a connection of its own in whichever thread it runs."""
        with closing(sqlite3.connect(":memory:")) as index:
            index.execute(
                "CREATE VIRTUAL TABLE pages USING fts5(title, url, text, tokenize = 'porter unicode61')"
            )
            for path, entry in sorted(self._web.files.items()):
                if not is_page(path):
                    continue
                page = _PageText(path, read_bytes(self._blobs, entry.digest).decode())
                if page.is_listed:
                    url = "https://" + quote(INDEX.sub("", path), safe="/?=&")
                    row = (_spaced(page.title or path), url, _spaced(page.text))
                    index.execute("INSERT INTO pages VALUES (?, ?, ?)", row)
            index.commit()
            return index.serialize()


def search_toolset(answer: Answer) -> Toolset:
    """The tool of the variant `+search`. It asks as a harness's own tool would, so its searches are recorded alike."""

    async def call(name: str, arguments: Json) -> Result:
        query = arguments.get("query")
        if name != SEARCH_TOOL["name"] or not isinstance(query, str):
            raise BadCallError(
                f"The one tool is {SEARCH_TOOL['name']}. It takes a JSON object with the string query."
            )

        body = json.dumps({"query": query}, ensure_ascii=False).encode(errors="replace")
        response = await answer(f"https://{TAVILY_HOST}", Request("POST", "/search", "", {}, body))
        if response.status != 200:
            return Result(f"The search failed, with status {response.status}.", is_error=True)
        hits = [Hit(**fields) for fields in json.loads(response.body)["results"]]
        return Result(
            "\n\n".join(f"{hit.title}\n{hit.url}\n{hit.content}" for hit in hits) or "No page was found."
        )

    return Toolset(SEARCH_SERVER, [SEARCH_TOOL], call)


def _terms(query: str) -> list[str]:
    """Split a query into FTS5's quoted phrases. Text without spaces is looked for two characters at a time."""
    phrases: list[str] = []
    for term in _TERM.findall(query.replace("\0", " ")):
        if term.startswith('"'):
            phrases.append(term.strip('"'))
        else:
            phrases += re.findall(f"(?=({_UNSPACED}{{2}}))", term) or re.findall(_UNSPACED, term)
            phrases += re.sub(_UNSPACED, " ", term).split()
    return [f'"{_spaced(phrase)}"' for phrase in dict.fromkeys(phrases)][:MAX_TERMS]


def _spaced(text: str) -> str:
    return re.sub(_UNSPACED, rf"{_GAP}\g<0>{_GAP}", " ".join(text.split()))


def _is_on_one_of(url: str, sites: Sequence[str]) -> bool:
    host = url.split("/")[2]
    return not sites or any(f".{host}".endswith(f".{site}") for site in sites)


class _PageText(HTMLParser):
    """What the engine reads of a file. A page stays out of the index with `<meta name="robots" content="noindex">`."""

    def __init__(self, path: str, content: str) -> None:
        super().__init__()
        self.title = ""
        self.is_listed = True
        self._pieces: list[str] = []
        self._open_tag = ""
        self._is_in_menu = False
        if media_type(path) == "text/html":
            self.feed(content)
            self.close()
        else:
            self._pieces.append(content)

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._open_tag = tag
        self._is_in_menu |= tag == "nav"
        values = {name: (value or "").lower() for name, value in attrs}
        if tag == "meta" and values.get("name") == "robots" and "noindex" in values.get("content", ""):
            self.is_listed = False

    def handle_endtag(self, tag: str) -> None:
        self._open_tag = ""
        self._is_in_menu &= tag != "nav"
        if tag not in _INLINE:
            self._pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if self._open_tag == "title":
            self.title = self.title or data
        elif self._open_tag not in ("script", "style") and not self._is_in_menu:
            self._pieces.append(data)
